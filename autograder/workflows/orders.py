"""What the instructor asked for."""

from dataclasses import dataclass, field
from pathlib import Path

from autograder.runners.options import RunnerOptions


@dataclass(frozen=True)
class Order:
    submissions: Path | None
    """None for what the course has already stored."""
    course: Path
    solutions: Path
    assignment: str | None = None
    student: str | None = None
    """With `submissions`, whose they all are. Without, whose stored work to grade."""
    force: bool = False
    runners: RunnerOptions = field(default_factory=RunnerOptions)
    times: Path | None = None
    """A table that says when `submissions` were handed in."""
