"""The commands for a machine that grades."""

from contextlib import closing

import typer

from autograder.cli import shared
from autograder.cli.shared import say, solutions_folder
from autograder.errors import InputError, cause_of
from autograder.runners.devices import DeviceChoice


def doctor(device: shared.Device = DeviceChoice.AUTO) -> None:
    """Check this machine's versions, device, containment and noise, and name each fix."""
    from autograder.assignments.catalog import Catalog
    from autograder.runners.doctor import examine

    fit = True
    for checked in examine(device, Catalog.read(solutions_folder(None))):
        print(f"{'ok ' if checked.fit else 'FIX'} {checked.subject}: {checked.text}", flush=True)
        fit &= checked.fit
    raise typer.Exit(0 if fit else 1)


def calibrate(
    device: shared.Device = DeviceChoice.AUTO,
    assignment: shared.Assignment = None,
    solutions: shared.Solutions = None,
    no_containment: shared.NoContainment = False,
) -> None:
    """Measure what each speed target is worth on this hardware, and store that for grading."""
    from autograder.assignments.catalog import Catalog, private_folders
    from autograder.assignments.plans import plan_assignment
    from autograder.runners.calibrate import calibration_folder
    from autograder.runners.pool import LocalRunners

    private, fit = solutions_folder(solutions).resolve(), True
    ids = [assignment] if assignment else [folder.name for folder in private_folders(private)]
    assignments = map(plan_assignment, map(Catalog.read(private).find, ids))
    plans = [plan for own in assignments for plan in own.tasks if plan.task.speed]
    if not plans:
        raise InputError(f"{private} has no solution with a speed target. See --solutions.")
    with closing(LocalRunners(device, not no_containment, (private,), say)) as runners:
        for each, plan in ((each, plan) for each in runners.devices for plan in plans):
            slot = runners.slot(plan.task.framework, each)
            if plan is plans[0]:
                print(f"{slot.runner.hardware} (fingerprint {slot.runner.fingerprint})")
            try:
                calibration = slot.calibrations.of(plan, again=True)
            except Exception as error:
                print(f"{plan.id}: {cause_of(error)}", flush=True)
                fit = False
                continue
            goal = slot.goal(plan)
            assert goal
            stands = " ".join(f"The {target:g}x target stands." for target in goal.targets)
            print(f"{plan.id}: {calibration}. {goal.note or stands}", flush=True)
            fit &= not calibration.noisy
    say(f"Stored in {calibration_folder()}.")
    raise typer.Exit(0 if fit else 1)


def worker(
    address: str,
    device: shared.Device = DeviceChoice.AUTO,
    no_containment: shared.NoContainment = False,
    tls_ca: shared.TlsCa = None,
    tls_cert: shared.TlsCert = None,
    tls_key: shared.TlsKey = None,
) -> None:
    """Join the Dask scheduler at ADDRESS as a runner, with one timing slot per device."""
    from autograder.runners.cluster import Tls, join
    from autograder.runners.pool import LocalRunners

    tls = Tls(tls_ca, tls_cert, tls_key)
    with closing(LocalRunners(device, not no_containment, tls.files(), say)) as runners:
        join(address, tls, runners, not no_containment, say)
