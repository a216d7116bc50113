"""The commands for a machine that grades."""

import typer

from autograder.cli import shared
from autograder.cli.shared import say, solutions_folder
from autograder.errors import InputError
from autograder.runners.devices import DeviceChoice


def doctor(device: shared.Device = DeviceChoice.AUTO) -> None:
    """Check this machine's versions, device, containment and noise, and name each fix."""
    from autograder.runners.doctor import examine

    fit = True
    for finding in examine(device):
        print(f"{'ok ' if finding.fit else 'FIX'} {finding.subject}: {finding.text}", flush=True)
        fit &= finding.fit
    raise typer.Exit(0 if fit else 1)


def calibrate(
    device: shared.Device = DeviceChoice.AUTO,
    assignment: shared.Assignment = None,
    solutions: shared.Solutions = None,
    no_containment: shared.NoContainment = False,
) -> None:
    """Measure what each speed target is worth on this hardware, and store that for grading."""
    from autograder.grading.plans import timed_tasks
    from autograder.runners.pool import local_runners
    from autograder.runners.slot import cause_of

    folder, fit = solutions_folder(solutions).resolve(), True
    plans = timed_tasks(folder, assignment)
    if not plans:
        raise InputError(f"{folder} has no solution with a speed target. See --solutions.")
    with local_runners(device, not no_containment, (folder,), say) as runners:
        for slot in runners.slots:
            print(f"{slot.runner.hardware} (fingerprint {slot.runner.fingerprint})")
            for plan in plans:
                try:
                    calibration = slot.calibrations.of(plan, again=True)
                except Exception as error:
                    print(f"{plan.id}: {cause_of(error)}", flush=True)
                    fit = False
                    continue
                goal = slot.goal(plan)
                assert goal
                verdict = goal.note or f"The {goal.target:g}x target stands."
                print(f"{plan.id}: {calibration}. {verdict}", flush=True)
                fit &= not calibration.noisy
            say(f"Stored in {slot.calibrations.path(plans[0]).parent}.")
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
    from autograder.runners.pool import local_runners

    tls = Tls(tls_ca, tls_cert, tls_key)
    with local_runners(device, not no_containment, tls.files(), say) as runners:
        join(address, tls, runners, not no_containment, say)
