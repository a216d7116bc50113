"""The ZIP file from which Gradescope builds an autograder for one assignment."""

import io
import shlex
import stat
import zipfile
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from autograder.course.settings import SETTINGS_FILE, SETTINGS_TEMPLATE, read_settings
from autograder.errors import InputError
from autograder.files import write_atomically


def gradescope_zip(
    course_path: Path,
    assignment: str,
    solutions: Path,
    out: Path,
    package: Path,
    containment: bool = True,
) -> Path:
    """`package` is an installable copy of this package. The ZIP is private: it has the solution."""
    private = solutions / assignment
    if Path(assignment).name != assignment or not (private / f"{assignment}.py").is_file():
        raise InputError(
            f"{private} does not hold the solution of {assignment}. "
            "Give the course's private folder with --solutions."
        )
    if not (package / "pyproject.toml").is_file():
        raise InputError(f"{package} is not an installable copy of the package.")
    settings = course_path / SETTINGS_FILE
    read_settings(course_path)  # A mistake should show now, not at each student's upload.
    scripts = resources.files(__package__)
    run = (scripts / "run_autograder").read_text().replace("@ASSIGNMENT@", shlex.quote(assignment))
    executables = {
        "setup.sh": (scripts / "setup.sh").read_text(),
        "run_autograder": run.replace("@OPTIONS@", "" if containment else " --no-containment"),
    }
    content = io.BytesIO()
    try:
        with zipfile.ZipFile(
            content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
        ) as archive:
            for name, script in executables.items():
                entry = zipfile.ZipInfo(name)
                entry.create_system, entry.external_attr = 3, (stat.S_IFREG | 0o755) << 16
                archive.writestr(entry, script)
            if settings.exists():
                archive.write(settings, SETTINGS_FILE)
            else:
                archive.writestr(SETTINGS_FILE, SETTINGS_TEMPLATE)
            for prefix, folder in (("package", package), (f"solutions/{assignment}", private)):
                for path in _files(folder):
                    archive.write(folder / path, f"{prefix}/{path.as_posix()}")
        write_atomically(out, content.getvalue())
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error}.") from error
    return out


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        if path.is_file() and not any(p == "__pycache__" or p[0] == "." for p in inside.parts):
            yield inside
