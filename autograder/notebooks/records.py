"""A notebook, and the forms of an assignment that submissions are compared with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Notebook = Any
"""An nbformat version 4 notebook."""

CHECK_PREFIX = "check_"
"""Before a task's id, it makes the grade_id of that task's test cell."""


@dataclass(frozen=True)
class Handout:
    """An assignment as students received it, against which submissions are recognised."""

    assignment: str
    notebooks: Mapping[str, Notebook]
    """By name, without the extension. A timed assignment has one; an ordinary one may have more."""
    defines: Mapping[str, str] = field(default_factory=dict)
    """Task id -> the name that its answer defines. Empty for an ordinary nbgrader assignment."""

    @property
    def other_language(self) -> str:
        """Its language, if that is one that this grader can't run. Empty for Python."""
        kernels = (own.metadata.get("kernelspec", {}) for own in self.notebooks.values())
        languages = (kernel.get("language") or "python" for kernel in kernels)
        return next((language for language in languages if language.lower() != "python"), "")


@dataclass(frozen=True)
class Master:
    """The two forms that nbgrader derives from a source notebook."""

    full: Notebook
    """Without solutions, with hidden tests: what the gradebook knows and submissions run with."""
    release: Notebook
    """What students get. It has the same cells in the same order."""


def _marks(cell: Any) -> Mapping[str, Any]:
    return cell.get("metadata", {}).get("nbgrader", {})


def grade_id(cell: Any) -> str:
    return str(_marks(cell).get("grade_id", ""))


def is_answer(cell: Any) -> bool:
    """Tell whether students write in this cell: nbgrader's "solution"."""
    return bool(_marks(cell).get("solution"))


def is_graded(cell: Any) -> bool:
    """Tell whether this cell carries points: a test, or an answer that a person reads."""
    return bool(_marks(cell).get("grade"))


def is_locked(cell: Any) -> bool:
    """Tell whether this cell is read-only. A test always is, and an answer never."""
    return not is_answer(cell) and (is_graded(cell) or bool(_marks(cell).get("locked")))


def is_manual_task(cell: Any) -> bool:
    """Tell whether this cell describes work that a person grades: nbgrader's "task"."""
    return bool(_marks(cell).get("task"))


def is_setup(cell: Any) -> bool:
    return grade_id(cell) == "setup" or grade_id(cell).startswith("setup_")
