"""What intake is given and what it hands on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

Notebook = Any
"""An nbformat version 4 notebook."""


@dataclass(frozen=True)
class Handout:
    """An assignment as students received it, against which submissions are recognised."""

    assignment: str
    notebooks: Mapping[str, Notebook]
    """By name, without the extension. Ours have one; an ordinary assignment may have several."""
    defines: Mapping[str, str] = field(default_factory=dict)
    """Task id -> the name that its answer defines. Empty for an ordinary nbgrader assignment."""


@dataclass(frozen=True)
class Submission:
    """One student's chosen attempt at one assignment. It holds paths, so a class stays small."""

    student: str
    """Safe as one component of a path."""
    assignment: str
    """Empty where a refused file could not be matched to any."""
    notebooks: Mapping[str, Path] = field(default_factory=dict)
    """Handout notebook name -> the file that `read_notebook` opens. Empty if refused."""
    extra_files: Mapping[str, Path] = field(default_factory=dict)
    """Relative name -> file, for what was handed in beside an ordinary assignment's notebooks."""
    refusal: str = ""
    """Why there is nothing to grade."""
    doubt: str = ""
    """Why the instructor should confirm the choice of attempt. It is graded all the same."""
    warnings: tuple[str, ...] = ()
    file: str = ""
    """The chosen attempt, as the instructor would find it in what they passed."""
    attempts: tuple[str, ...] = ()
    name: str = ""
    lms_id: str = ""
    submitted_at: datetime | None = None
    """With a time zone."""
    marked_late: bool = False


@dataclass(frozen=True)
class Found:
    submissions: list[Submission]
    """By student, then by assignment."""
    skipped: list[str]
    """Messages about files that belong to nobody."""


@dataclass(frozen=True)
class Statement:
    """One top-level statement of a notebook, as plain Python."""

    source: str
    cell: int
    """Counted from 1 over all cells of the submitted notebook; 0 for the handout's own set-up."""
    line: int
    """The line of that cell on which `source` starts, from 1."""
    needed: bool = True
    """False where the answer is not known to depend on it: an exception there costs nothing."""


@dataclass(frozen=True)
class Program:
    """The statements that leave one task's answer defined as Run All would, in order."""

    statements: tuple[Statement, ...]
    problem: str = ""
    """Why there is no answer to run, such as a syntax error, with its cell and line."""
    untouched: bool = False
    """The answer is still the handout's starter, apart from comments, layout and local names."""


@dataclass(frozen=True)
class TaskSettings:
    """One course's changes to a task. None keeps the published value."""

    points: float | None = None
    speed_points: float | None = None
    target: float | None = None
    stretch: float | None = None


@dataclass(frozen=True)
class AssignmentSettings:
    due: datetime | None = None
    late_penalty_per_day: float = 0.0
    """The share of the score that each started day of lateness costs, from 0 to 1."""
    extensions: Mapping[str, timedelta] = field(default_factory=dict)
    """By student."""
    tasks: Mapping[str, TaskSettings] = field(default_factory=dict)
