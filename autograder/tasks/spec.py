"""What a task declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autograder.tasks.checks import Check, Data

Case = Mapping[str, Any]
"""One set-up to try an answer on, as JSON data. `size` is the size of its rounds."""


class BrokenContract(Exception):
    """Raised by a player, to tell the student which part of the task's contract was broken."""


@dataclass(frozen=True)
class Player:
    """An answer, or the baseline, set up for one case."""

    play: Callable[[Data], Mapping[str, Any]]
    """One round, inside the clock. Returns numbers, strings, arrays or tensors, by name."""
    reset: Callable[[int], None] = lambda seed: None
    """Before each round, outside the clock. Both sides get the same seed."""


@dataclass(frozen=True)
class SpeedTarget:
    target: float
    points: float
    sizes: tuple[int, ...]
    """Round sizes, ascending. The first at which the baseline's round is long enough is timed."""
    stretch: float | None = None
    case: Case | None = None
    """What is timed, if not the first public case."""
    check_size: int | None = None
    """The round size in a student's own check, where the grader's would keep them waiting."""


@dataclass(frozen=True, kw_only=True)
class Task:
    id: str
    title: str
    defines: str
    """The function or class that the student writes."""
    points: float
    """For a correct answer. Speed points come on top."""
    cases: tuple[Case, ...]
    draw: Callable[[Case, int, np.random.Generator], Mapping[str, Any]]
    """One round's inputs for a case and a size. It runs in the grader, so NumPy only."""
    drive: Callable[[Any, Case], Player]
    """Sets up an answer, or the baseline, for a case. It runs in the worker."""
    baseline: Any = None
    """Driven like an answer. None where every check is a property of the answer alone."""
    checks: tuple[Check, ...]
    speed: SpeedTarget | None = None
    hints: tuple[str, ...]
    """Graded: a nudge first, nearly the idea last."""

    @property
    def max_score(self) -> float:
        return float(self.points + (self.speed.points if self.speed else 0))

    @property
    def timed_case(self) -> Case:
        return (self.speed and self.speed.case) or self.cases[0]

    def adjusted(
        self,
        points: float | None = None,
        speed_points: float | None = None,
        target: float | None = None,
        stretch: float | None = None,
    ) -> "Task":
        """This task with one course's points and targets. None keeps the published value."""
        given = {"points": speed_points, "target": target, "stretch": stretch}
        changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        if changes and self.speed is None:
            raise ValueError(f"{self.id} has no speed target, so only its points can be changed")
        speed = self.speed and replace(self.speed, **changes)
        if speed and speed.stretch is not None and speed.stretch <= speed.target:
            if stretch is not None:
                raise ValueError(f"the stretch target of {self.id} must be above its target")
            speed = replace(speed, stretch=None)
        return replace(self, points=self.points if points is None else points, speed=speed)


@dataclass(frozen=True)
class Assignment:
    id: str
    title: str
    chapter: int
    tasks: tuple[Task, ...]
