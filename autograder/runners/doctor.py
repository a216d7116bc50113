"""`autograder doctor`: is this machine fit to grade, and if not, what is the fix?"""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from autograder.errors import InputError
from autograder.grading.versions import REQUIRED, require_versions
from autograder.runners.calibrate import against_itself
from autograder.runners.devices import Device, DeviceChoice, find_devices, other_users
from autograder.runners.slot import Slot, cause_of
from autograder.tasks.catalog import find_task
from autograder.timing.calibration import is_quiet

_SAMPLE_TASK = "fast_steps"


@dataclass(frozen=True)
class Finding:
    subject: str
    fit: bool
    text: str
    """Where `fit` is false, it ends with the fix."""


def _try_containment(device: Device) -> tuple[Slot, Finding]:
    slot = Slot(device, contained=True)
    try:
        return slot, Finding("containment", True, ", ".join(slot.runner.protection))
    except InputError as error:
        slot.close()
        return Slot(device, contained=False), Finding("containment", False, str(error))


def _examine_device(device: Device) -> Iterator[Finding]:
    if others := other_users(device):
        pids = ", ".join(map(str, others))
        yield Finding("device", False, f"Process {pids} is using {device.name}. Stop it.")
    else:
        yield Finding("device", True, f"{device.kind.upper()}: {device.name}")
    slot, containment = _try_containment(device)
    with closing(slot):
        yield containment
        try:
            timed = against_itself(find_task(_SAMPLE_TASK)[1], slot.baselines)
        except Exception as error:
            fix = "Reinstall the package" + (" with its `gpu` extra." if device.card else ".")
            yield Finding("training", False, f"{cause_of(error)} {fix}")
            return
    text = f"The baseline against itself: {timed}."
    if not is_quiet(timed):
        text += (
            f" That is too noisy to judge close cases (load average {os.getloadavg()[0]:.1f}). "
            "Stop other work, or use a machine with dedicated cores."
        )
    yield Finding("noise", is_quiet(timed), text)


def examine(choice: DeviceChoice) -> Iterator[Finding]:
    subject = "versions"
    try:
        require_versions()
        yield Finding(subject, True, ", ".join(map(" ".join, REQUIRED.items())))
        subject = "device"
        for device in find_devices(choice):
            yield from _examine_device(device)
    except InputError as error:
        yield Finding(subject, False, str(error))
