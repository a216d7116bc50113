"""nbgrader's submitted/ folder, which shows the attempt that counts."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from nbgrader import utils

from autograder.course import replaced
from autograder.course.final import Final
from autograder.course.history import History, Received
from autograder.course.layout import Layout
from autograder.lms.downloads.layouts import TIMESTAMP

IN_PLACE = "submitted/"
"""The origin of an attempt that was handed in there. That folder is then left as it is."""


def write_submitted(
    layout: Layout, history: History, chosen: Received, files: Mapping[str, Path], final: Final
) -> None:
    folder = layout.submitted(history.student, history.assignment)
    if chosen.origin != IN_PLACE:
        # Deepest first, so that a folder is empty by the time it is reached.
        for old in sorted(folder.rglob("*"), reverse=True):
            if old.is_dir() and not old.is_symlink():
                if not any(old.iterdir()):
                    old.rmdir()
            elif old.relative_to(folder).as_posix() not in files:
                replaced.remove(layout.root, old)
        for name, path in files.items():
            replaced.replace(layout.root, folder / name, path.read_bytes())
    elif chosen is not history.attempts[-1] or not folder.is_dir():
        return
    moment = utils.parse_utc(final.lateness.submitted_at)
    if moment and _as_nbgrader_reads(folder / TIMESTAMP) != moment:
        replaced.replace(layout.root, folder / TIMESTAMP, stamp(moment))


def redate(layout: Layout, history: History, number: int, time: datetime, shown: int) -> None:
    """Call before attempt `number` gets this time. A timestamp that isn't ours is left alone."""
    path = layout.submitted(history.student, history.assignment) / TIMESTAMP
    before = utils.parse_utc(history.find(number).attempt.submitted_at)
    if path.parent.is_dir() and (before or number == shown) and _as_nbgrader_reads(path) == before:
        replaced.replace(layout.root, path, stamp(utils.parse_utc(time)))


def stamp(utc: datetime) -> bytes:
    return f"{utc.isoformat(' ')} UTC".encode()


def _as_nbgrader_reads(path: Path) -> datetime | None:
    try:
        return utils.parse_utc(path.read_text().strip())
    except (FileNotFoundError, ValueError, OverflowError):
        return None
