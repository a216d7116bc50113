"""`autograder doctor`: is this machine fit to grade, and if not, what is the fix?"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from autograder.assignments.catalog import Catalog
from autograder.assignments.plans import TaskPlan, plan_assignment
from autograder.assignments.template import write_template
from autograder.errors import InputError, cause_of
from autograder.frameworks import FRAMEWORKS
from autograder.runners.calibrate import against_itself
from autograder.runners.devices import Device, DeviceChoice, cpu, find_devices, other_users
from autograder.runners.slot import Slot
from autograder.timing.calibration import is_quiet


@dataclass(frozen=True)
class Checked:
    subject: str
    fit: bool
    text: str
    """Where `fit` is false, it ends with the fix."""


def _try_containment(device: Device, framework: str) -> tuple[Slot, Checked]:
    slot = Slot(device, framework, contained=True)
    try:
        return slot, Checked("containment", True, ", ".join(slot.runner.protection))
    except InputError as error:
        slot.close()
        return Slot(device, framework, contained=False), Checked("containment", False, str(error))


def _examine_device(device: Device, plan: TaskPlan) -> Iterator[Checked]:
    device = device if plan.task.adapter.uses_gpu else cpu()
    if others := other_users(device):
        pids = ", ".join(map(str, others))
        yield Checked("device", False, f"Process {pids} is using {device.name}. Stop it.")
    else:
        yield Checked("device", True, f"{device.kind.upper()}: {device.name}")
    slot, containment = _try_containment(device, plan.task.framework)
    with closing(slot):
        yield containment
        try:
            timed = against_itself(plan, slot.baselines)
        except Exception as error:
            fix = "Reinstall the package" + (" with its `gpu` extra." if device.card else ".")
            yield Checked("training", False, f"{cause_of(error)} {fix}")
            return
    text = f"The baseline against itself: {timed}."
    if not is_quiet(timed):
        text += (
            f" That is too noisy to judge close cases (load average {os.getloadavg()[0]:.1f}). "
            "Stop other work, or use a machine with dedicated cores."
        )
    yield Checked("noise", is_quiet(timed), text)


def _sample_task(framework: str) -> TaskPlan:
    """The task that `autograder new` writes."""
    with tempfile.TemporaryDirectory() as solutions:
        write_template(Path(solutions), "doctor", framework)
        return plan_assignment(Catalog.read(Path(solutions)).find("doctor")).tasks[0]


def examine(choice: DeviceChoice, catalog: Catalog) -> Iterator[Checked]:
    """Versions for the assignments whose framework is installed, and a timing with the first."""
    names = ("tensorflow", "jax", "torch", "numpy")
    installed = [name for name in names if all(FRAMEWORKS[name].versions().values())]
    subject = "versions"
    try:
        for assignment in (folder.assignment for folder in catalog.folders.values()):
            if all(all(task.adapter.versions().values()) for task in assignment.tasks):
                assignment.require_packages()
        versions = {p: v for name in installed for p, v in FRAMEWORKS[name].versions().items()}
        yield Checked(subject, True, ", ".join(map(" ".join, versions.items())))
        subject = "device"
        for device in find_devices(choice):
            yield from _examine_device(device, _sample_task(installed[0]))
    except InputError as error:
        yield Checked(subject, False, str(error))
