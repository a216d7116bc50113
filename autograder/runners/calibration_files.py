"""Calibrations as files: one folder for each fingerprint, and in it one file for each task."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from autograder.files import write_atomically
from autograder.tasks.plans import TaskPlan
from autograder.timing.calibration import Calibration
from autograder.timing.interval import MIN_SAMPLES

FORMAT_VERSION = 1
_FIRST_NAMES = Path(__file__).with_name("first_names.json")
"""The first release named a file by a digest of the code's text. By today's digest, that one."""


@dataclass(frozen=True)
class Stored:
    schema_version: int
    calibration: Calibration
    hardware: str = ""


_STORED = TypeAdapter(Stored)


def calibration_folder() -> Path:
    if folder := os.environ.get("AUTOGRADER_CALIBRATIONS"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "inside-fit")


def file_name(plan: TaskPlan) -> str:
    name = plan.behaviour[:16]
    return f"{plan.id}-{json.loads(_FIRST_NAMES.read_bytes()).get(name, name)}.json"


def store(path: Path, calibration: Calibration, hardware: str = "") -> None:
    write_atomically(path, _STORED.dump_json(Stored(FORMAT_VERSION, calibration, hardware)))


def read(path: Path) -> Stored | None:
    """None for a file that is missing or damaged, since measuring again loses nothing."""
    try:
        file = _STORED.validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None
    series = (file.calibration.itself, file.calibration.starter, file.calibration.reference)
    whole = all(len(pairs) >= MIN_SAMPLES for pairs in series) and all(
        pair.baseline > 0 and pair.answer > 0 for pairs in series for pair in pairs
    )
    return file if file.schema_version == FORMAT_VERSION and whole else None


def on_all_hardware(plan: TaskPlan) -> dict[str, Calibration]:
    """The newest for each kind of hardware. A cluster's nodes share their home folder."""
    paths = (folder / file_name(plan) for folder in calibration_folder().glob("*/"))
    files = map(read, sorted(filter(os.path.isfile, paths), key=os.path.getmtime))
    return {file.hardware: file.calibration for file in files if file}
