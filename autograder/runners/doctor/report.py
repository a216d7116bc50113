"""The doctor's findings with the facts of the host, as a file to attach to a bug report."""

import os
import platform
from contextlib import suppress
from datetime import UTC, datetime
from glob import glob
from importlib import metadata
from textwrap import indent

from autograder.runners.devices import cores, cpu
from autograder.runners.doctor.examination import Checked
from autograder.runners.nvml import survey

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


def report_text(checks: list[Checked], seconds: float) -> str:
    facts = [f"{name}: {value}" for name, value in _facts().items()]
    findings = [f"{checked}\n{indent(checked.detail, '       ')}".strip() for checked in checks]
    return "\n".join([f"autograder doctor, in {seconds:.0f} s", "", *facts, "", *findings, ""])
