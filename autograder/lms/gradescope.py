"""The ZIP file from which Gradescope builds an autograder for one assignment."""

import io
import json
import shlex
import stat
import zipfile
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from autograder.course.directory import Course
from autograder.course.settings import SETTINGS_FILE
from autograder.errors import InputError
from autograder.files import write_atomically
from autograder.tasks.catalog import Folder
from autograder.trees import files_in, read_files


def gradescope_zip(
    course: Course,
    folder: Folder,
    package: Mapping[str, bytes],
    out: Path,
    containment: bool = True,
) -> Path:
    """`package` is an installable copy of this package. The ZIP is private: it has the solution."""
    private = read_files(files_in(folder.private_file("")))
    scripts = resources.files(__package__)
    run = (scripts / "run_autograder").read_text().replace("@ASSIGNMENT@", shlex.quote(folder.id))
    executables = {
        "setup.sh": (scripts / "setup.sh").read_text(),
        "run_autograder": run.replace("@OPTIONS@", "" if containment else " --no-containment"),
    }
    files = {
        SETTINGS_FILE: _task_settings(course, folder.id).encode(),
        **{f"package/{name}": content for name, content in package.items()},
        **{f"solutions/{folder.id}/{name}": content for name, content in private.items()},
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, script in executables.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, (stat.S_IFREG | 0o755) << 16
            archive.writestr(entry, script)
        for name, data in files.items():
            archive.writestr(name, data)
    try:
        write_atomically(out, content.getvalue())
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error}.") from error
    return out


def _task_settings(course: Course, assignment: str) -> str:
    """The course's points and targets for one assignment. Dates are Gradescope's own business."""
    lines = [
        f"assignments.{json.dumps(assignment)}.tasks.{json.dumps(task)}.{key} = {json.dumps(value)}"
        for task, changes in course.settings.of(assignment).task_changes().items()
        for key, value in changes.items()
    ]
    return "\n".join(["# Written by `autograder export`.", *lines, ""])
