"""The files of one submission in nbgrader's submitted/ and autograded/ folders."""

import json
import shutil
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path, PurePosixPath

from nbgrader import utils

from autograder.course import replaced
from autograder.course.layout import Layout
from autograder.files import write_atomically
from autograder.intake.records import Notebook, Submission

_TIMESTAMP = "timestamp.txt"


def support_files(layout: Layout, submission: Submission) -> dict[str, Path]:
    source = layout.source(submission.assignment)
    found = utils.find_all_files(str(source), [*layout.nbgrader.ignore, "*.ipynb"])
    instructors = {Path(file).relative_to(source).as_posix(): Path(file) for file in found}
    editable = layout.config.Autograde.get("exclude_overwriting", {})
    students = {
        name: path for name, path in _extra_files(submission).items() if not name.endswith(".ipynb")
    }
    for name in editable.get(submission.assignment, ()):
        if name in students:
            instructors.pop(name, None)
    # A student's file can't stand where the source has a folder, nor the other way round.
    folders = {str(parent) for name in instructors for parent in PurePosixPath(name).parents}
    return {
        name: path
        for name, path in students.items()
        if name not in folders
        and not any(str(parent) in instructors for parent in PurePosixPath(name).parents)
    } | instructors


def write_submitted(layout: Layout, submission: Submission, submitted_at: datetime | None) -> None:
    """The files are copied byte for byte, unless this is where they were handed in."""
    folder = layout.submitted(submission.student, submission.assignment)
    files = _extra_files(submission)
    files |= {f"{name}.ipynb": path for name, path in submission.notebooks.items()}
    if not any(path.resolve().is_relative_to(folder.resolve()) for path in files.values()):
        # Deepest first, so that a folder is empty by the time it is reached.
        for old in sorted(folder.rglob("*"), reverse=True):
            if old.is_dir() and not old.is_symlink():
                if not any(old.iterdir()):
                    old.rmdir()
            elif old.relative_to(folder).as_posix() not in (*files, _TIMESTAMP):
                replaced.remove(layout.root, old)
        for name, path in files.items():
            replaced.replace(layout.root, folder / name, path.read_bytes())
    moment = utils.parse_utc(submitted_at)
    if moment and _as_nbgrader_reads(folder / _TIMESTAMP) != moment:
        replaced.replace(layout.root, folder / _TIMESTAMP, _stamp(moment))


def write_autograded(
    layout: Layout, submission: Submission, notebooks: Mapping[str, Notebook], time: datetime | None
) -> None:
    folder = layout.autograded(submission.student, submission.assignment)
    remove_autograded(layout, submission.student, submission.assignment)
    for name, notebook in notebooks.items():
        write_atomically(folder / f"{name}.ipynb", json.dumps(notebook, indent=1))
    for name, path in support_files(layout, submission).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
    if time:
        write_atomically(folder / _TIMESTAMP, _stamp(time))


def remove_autograded(layout: Layout, student: str, assignment: str) -> None:
    if (folder := layout.autograded(student, assignment)).exists():
        shutil.rmtree(folder)


def _extra_files(submission: Submission) -> dict[str, Path]:
    return {name: path for name, path in submission.extra_files.items() if name != _TIMESTAMP}


def _stamp(utc: datetime) -> bytes:
    return f"{utc.isoformat(' ')} UTC".encode()


def _as_nbgrader_reads(path: Path) -> datetime | None:
    try:
        return utils.parse_utc(path.read_text().strip())
    except (FileNotFoundError, ValueError, OverflowError):
        return None
