"""`autograder doctor`: is this machine fit to grade, and if not, what is the fix?

Its checks go through the same code as a class's answers.
"""

import os
import platform
import traceback
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from glob import glob
from importlib import metadata
from textwrap import indent

from autograder.errors import InputError, cause_of
from autograder.frameworks import FRAMEWORKS
from autograder.frameworks.base import installed_version
from autograder.notebooks.program import Cell, Program
from autograder.results import TaskResult, Verdict
from autograder.runners.devices import (
    Device,
    DeviceChoice,
    cores,
    cpu,
    find_devices,
    other_users,
    survey,
)
from autograder.runners.doctor_task import DOCTOR_ANSWERS
from autograder.runners.grading import grade_timed
from autograder.runners.jobs import Job
from autograder.runners.slot import Slot
from autograder.sandbox.watch import Limits
from autograder.tasks.catalog import MODULE, Catalog, PublicCode
from autograder.tasks.plans import TaskPlan
from autograder.tasks.trial import new_seed
from autograder.timing.pairing import Comparison
from autograder.trees import digest


class Severity(StrEnum):
    OK = "ok"
    NOTE = "note"
    """Grading works, but could work better."""
    FIX = "FIX"


@dataclass(frozen=True)
class DoctorCheck:
    subject: str
    mark: Severity
    text: str
    detail: str = ""
    """For the report alone."""

    def __str__(self) -> str:
        return f"{self.mark:4} {self.subject}: {self.text}"


# In order: the subject, the method of `DoctorAnswers` that answers, and its verdict or failure.
_ANSWERS = (
    ("a fast answer", "at_once", Verdict.MET),
    ("a copy of the baseline", "row_by_row", Verdict.MISSED),
    ("work left queued", "leaving_work_queued", Verdict.MISSED),
    ("an answer that fills the memory", "filling_the_memory", "memory"),
    ("the fast answer after that", "at_once", Verdict.MET),
)


def _program(framework: str, method: str) -> Program:
    source = (
        "from autograder.runners.doctor_task import DOCTOR_ANSWERS\n"
        f"answer = DOCTOR_ANSWERS[{framework!r}].{method}"
    )
    return Program((Cell(1, source),), {"doctor": "answer"})


def _plan(framework: str, device: Device) -> TaskPlan:
    call = f"assignment({framework!r}, gpu={bool(device.card)})"
    source = f"from autograder.runners.doctor_task import assignment\nASSIGNMENT = {call}"
    starter, reference = (_program(framework, method) for method in ("row_by_row", "at_once"))
    code = PublicCode({MODULE: source.encode()})
    return TaskPlan("doctor", code, {}, (), starter, reference, digest(source))


def _judged(subject: str, result: TaskResult, wanted: str, log: tuple[str, ...]) -> DoctorCheck:
    assert result.speed
    got = result.speed.verdict if result.correct else result.failure
    if result.speed.speedup:
        text = f"{got}, at {result.speed.speedup:.3g}x against a {result.speed.target:g}x target"
    else:
        text = f"{result.message} {result.private_detail}".strip()[:400]
    if got == wanted and not result.needs_review:
        return DoctorCheck(subject, Severity.OK, text, "\n".join(log))
    text = f"expected {wanted}, but got: {text.rstrip('.')}. Don't grade here, and report this."
    return DoctorCheck(subject, Severity.FIX, text, "\n".join([*log, repr(result)]))


def _noise(subject: str, itself: Comparison, noisy: bool) -> DoctorCheck:
    text = f"the baseline against itself is {itself}"
    if not noisy:
        return DoctorCheck(subject, Severity.OK, text)
    advice = (
        f"Close results will go to review (load average {os.getloadavg()[0]:.1f}). "
        "Stop other work, or use a machine with dedicated cores."
    )
    return DoctorCheck(subject, Severity.NOTE, f"{text}. {advice}")


def _grade_answers(framework: str, slot: Slot) -> Iterator[DoctorCheck]:
    plan = _plan(framework, slot.device)
    calibration = slot.calibrations.of(plan, again=True)
    reached = f"workers compute on the {slot.device.kind.upper()}, {calibration.size} rows a round"
    yield DoctorCheck(framework, Severity.OK, reached, str(calibration))
    yield _noise(f"{framework}, noise", Comparison(calibration.itself), calibration.noisy)
    for subject, method, wanted in _ANSWERS:
        job = Job(new_seed(), Limits(), _program(framework, method), (plan,))
        graded = grade_timed(job, lambda framework: slot)
        yield _judged(f"{framework}, {subject}", graded.tasks[0], wanted, graded.log)


def _containment() -> DoctorCheck:
    with closing(Slot(cpu(), "numpy", contained=True)) as slot:
        try:
            return DoctorCheck("containment", Severity.OK, slot.runner.containment)
        except InputError as error:
            return DoctorCheck("containment", Severity.FIX, str(error))


def _examine_device(
    device: Device, frameworks: list[str], contained: bool
) -> Iterator[DoctorCheck]:
    others = other_users(device)
    if others:
        pids = ", ".join(map(str, others))
        yield DoctorCheck(
            "device", Severity.FIX, f"Process {pids} is using {device.name}. Stop it."
        )
    else:
        yield DoctorCheck(
            "device", Severity.OK, f"{device.kind.upper()}: {device.name}", repr(device)
        )
    usable = [name for name in frameworks if FRAMEWORKS[name].uses_gpu or not device.card]
    if not usable:
        yield DoctorCheck(
            "frameworks", Severity.FIX, "For a GPU, install TensorFlow, JAX or PyTorch."
        )
    for framework in usable:
        try:
            with closing(Slot(device, framework, contained)) as slot:
                slot.prove()
                yield from _grade_answers(framework, slot)
            if framework in ("jax", "torch") and installed_version("keras"):
                framework = f"keras-{framework}"
                with closing(Slot(device, framework, contained)) as slot:
                    yield DoctorCheck(
                        framework, Severity.OK, f"workers start on the {slot.runner.device.upper()}"
                    )
        except Exception as error:
            text = str(error) if isinstance(error, InputError) else cause_of(error)
            yield DoctorCheck(framework, Severity.FIX, text, traceback.format_exc())


def _versions(catalog: Catalog, frameworks: list[str]) -> DoctorCheck:
    try:
        for assignment in (folder.assignment for folder in catalog.folders.values()):
            if all(all(task.adapter.versions().values()) for task in assignment.tasks):
                assignment.require_packages()
    except InputError as error:
        return DoctorCheck("versions", Severity.FIX, str(error))
    versions = {p: v for name in frameworks for p, v in FRAMEWORKS[name].versions().items()}
    return DoctorCheck("versions", Severity.OK, ", ".join(map(" ".join, versions.items())))


def examine(choice: DeviceChoice, catalog: Catalog) -> Iterator[DoctorCheck]:
    """Runs the checks with each installed framework, on one card of each model."""
    frameworks = [name for name in DOCTOR_ANSWERS if all(FRAMEWORKS[name].versions().values())]
    yield _versions(catalog, frameworks)
    containment = _containment()
    yield containment
    warnings: list[str] = []
    try:
        devices = find_devices(choice, warnings.append)
    except InputError as error:
        yield DoctorCheck("device", Severity.FIX, str(error))
        return
    yield from (DoctorCheck("device", Severity.NOTE, text) for text in warnings)
    for device in {device.name: device for device in reversed(devices)}.values():
        yield from _examine_device(device, frameworks, containment.mark is Severity.OK)


_PACKAGES = ("inside-fit", "numpy", "keras", "tensorflow", "jax", "torch", "nvidia", "py-landlock")
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "XLA_FLAGS", "APPTAINER_NAME")


def _facts() -> dict[str, object]:
    system = platform.system()
    with suppress(OSError):
        system = platform.freedesktop_os_release().get("PRETTY_NAME", system)
    installed = (f"{own.name} {own.version}" for own in metadata.distributions())
    return {
        "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "system": f"{system}, kernel {platform.release()}, {platform.machine()}",
        "processor": f"{cpu().name}, {cores()} cores",
        "user": "root" if os.geteuid() == 0 else "not root",
        "python": platform.python_version(),
        "packages": ", ".join(sorted({p for p in installed if p.lower().startswith(_PACKAGES)})),
        "NVML": survey(),
        "device files": " ".join(sorted(glob("/dev/nvidia*"))) or "none",
    } | {name: os.environ.get(name, "not set") for name in _VARIABLES}


def report_text(checks: list[DoctorCheck], seconds: float) -> str:
    facts = [f"{name}: {value}" for name, value in _facts().items()]
    findings = [f"{checked}\n{indent(checked.detail, '       ')}".strip() for checked in checks]
    return "\n".join([f"autograder doctor, in {seconds:.0f} s", "", *facts, "", *findings, ""])
