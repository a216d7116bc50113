"""Where things lie in a course directory, as its nbgrader configuration has it."""

import contextlib
import logging
from pathlib import Path

from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config, PyFileConfigLoader

from autograder.errors import InputError

CONFIG_FILE = "nbgrader_config.py"
CONFIG_TEMPLATE = """\
# nbgrader's settings for this course. Edit freely: the autograder never rewrites your changes.
# Due dates, late penalties, points and targets are in course.toml.
import os

c = get_config()  # noqa: F821

c.CourseDirectory.root = os.path.dirname(os.path.abspath(__file__))
c.CourseDirectory.course_id = "inside-fit"

# Seconds per cell. A test cell compiles, and times many rounds.
c.Execute.timeout = 300

# The stock columns, with late penalties up to date and no zero for a score that isn't known.
c.ExportApp.plugin_class = "autograder.gradebook.plugins.Export"

# A feedback page is written anew each time, with the late penalty of the latest manual grades.
c.GenerateFeedback.force = True
c.GenerateFeedback.preprocessors = [
    "autograder.gradebook.plugins.Refresh",
    "nbgrader.preprocessors.GetGrades",
    "nbconvert.preprocessors.CSSHTMLHeaderPreprocessor",
]

# The stock steps, except that an answer cell of a timed assignment keeps its starter code and
# gets no stub. Ordinary assignments get the usual stub.
c.GenerateAssignment.preprocessors = [
    "nbgrader.preprocessors.IncludeHeaderFooter",
    "nbgrader.preprocessors.InstantiateTests",
    "nbgrader.preprocessors.LockCells",
    "autograder.gradebook.masters.KeepStarters",
    "nbgrader.preprocessors.ClearOutput",
    "nbgrader.preprocessors.CheckCellMetadata",
    "nbgrader.preprocessors.ComputeChecksums",
    "nbgrader.preprocessors.SaveCells",
    "nbgrader.preprocessors.ClearHiddenTests",
    "nbgrader.preprocessors.ClearMarkScheme",
    "nbgrader.preprocessors.ComputeChecksums",
    "nbgrader.preprocessors.CheckCellMetadata",
]
"""

UNMATCHED = "_unmatched"
"""Stands in for the assignment of a refused file that matched none."""

QUIET = logging.Logger("nbgrader")
"""For nbgrader's classes, whose warnings are about things that are reported here in other ways."""
QUIET.addHandler(logging.NullHandler())


class Layout:
    def __init__(self, root: Path, config: Config) -> None:
        self.root = root
        self.config = config
        self.nbgrader = CourseDirectory(config=config, log=QUIET)
        self.nbgrader.root = str(root)
        self.bookkeeping = root / ".autograder"
        # A file for each assignment, by which a running server notices that it has changed.
        self.installed, self.released = (self.bookkeeping / n for n in ("installed", "released"))

    @classmethod
    def read(cls, root: Path) -> "Layout":
        """Runs the course's own configuration file from its folder, as nbgrader does."""
        path = root / CONFIG_FILE
        try:
            with contextlib.chdir(root):
                config = PyFileConfigLoader(str(path), log=QUIET).load_config()
                configured = Path(config.CourseDirectory.get("root", root)).resolve()
            layout = cls(root, config)
        except Exception as error:
            raise InputError(f"{path} cannot be used: {type(error).__name__}: {error}") from error
        if configured != root:
            raise InputError(
                f"{path} sets CourseDirectory.root to {configured}, so nbgrader would not see "
                f"grades stored in {root}. Correct or remove that setting."
            )
        return layout

    def source(self, assignment: str) -> Path:
        return self._folder(self.nbgrader.source_directory, ".", assignment)

    def release(self, assignment: str) -> Path:
        return self._folder(self.nbgrader.release_directory, ".", assignment)

    def submitted(self, student: str, assignment: str) -> Path:
        return self._folder(self.nbgrader.submitted_directory, _component(student), assignment)

    @property
    def all_submitted(self) -> Path:
        return self.root / self.nbgrader.submitted_directory

    def autograded(self, student: str, assignment: str) -> Path:
        return self._folder(self.nbgrader.autograded_directory, _component(student), assignment)

    def feedback(self, student: str, assignment: str) -> Path:
        return self._folder(self.nbgrader.feedback_directory, _component(student), assignment)

    def attempts(self, student: str, assignment: str) -> Path:
        return _own(self.root / "attempts", student, assignment, "")

    def result(self, student: str, assignment: str) -> Path:
        return _own(self.root / "results", student, assignment, ".json")

    def report(self, student: str, assignment: str) -> Path:
        return _own(self.root / "reports", student, assignment, ".html")

    def class_report(self, anonymous: bool = False) -> Path:
        return self.root / "reports" / ("class-anonymous.html" if anonymous else "class.html")

    def memo(self, student: str, assignment: str, kind: str) -> Path:
        return _own(self.bookkeeping / kind, student, assignment, ".json")

    def source_assignments(self) -> list[str]:
        before, after = str(self.source("*")).rsplit("*", 1)
        names = (entry.name for entry in Path(before).glob("[!.]*"))
        return sorted(name for name in names if any(Path(before + name + after).glob("*.ipynb")))

    def _folder(self, step: str, student: str, assignment: str) -> Path:
        return Path(self.nbgrader.format_path(step, student, _component(assignment)))


def _own(folder: Path, student: str, assignment: str, suffix: str) -> Path:
    return folder / _component(assignment or UNMATCHED) / f"{_component(student)}{suffix}"


def _component(name: str) -> str:
    if name in ("", ".", "..") or any(character in name for character in "/\\\0"):
        raise InputError(f"{name!r} cannot be the name of a student's or an assignment's folder.")
    return name
