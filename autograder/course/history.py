"""All that a course knows of one student's work on one assignment. These records are stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from autograder.course.attempts import Attempt
from autograder.errors import InputError
from autograder.results import SubmissionResult

WHOLE = ""
"""In place of a task's id, for an ordinary assignment, which is always graded as a whole."""


@dataclass(frozen=True)
class Grading:
    """One result of one attempt, and what it depends on. It never changes once stored."""

    result: SubmissionResult
    keys: Mapping[str, str] | None
    """By task, its plan's key. None for a result of the first release, which stands."""
    limits: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By task, each limit that it ran into: raising that limit may change its result."""
    reason: str = ""
    """Why the attempt was graded again."""


@dataclass(frozen=True)
class Received:
    """An attempt as the course has stored it. It never changes."""

    number: int
    attempt: Attempt
    found_at: datetime
    """When the command began that first found it. Attempts found together share this."""
    origin: str = ""
    """What that command was given."""
    passed_over: tuple[str, ...] = ()
    """From the first release, which kept one attempt: the files of the others."""
    doubt: str = ""
    """From the first release: why the choice of this attempt needs a review."""
    receipt: str = ""
    """What the hand-in server gave the student. Empty for an attempt that came another way."""

    def is_before(self, other: "Received") -> bool:
        """By the order that a system recorded, or else by the order in which they were found."""
        if other.attempt.is_before(self.attempt):
            return False
        return self.attempt.is_before(other.attempt) or self.found_at < other.found_at


@dataclass(frozen=True)
class Pick:
    attempt: int
    among_those_until: datetime
    """An attempt that is found later competes with this one in the usual way."""


@dataclass(frozen=True)
class Decisions:
    """The instructor's. Manual grades are in the gradebook."""

    pick: Pick | None = None
    settled: Mapping[int, Mapping[str, float]] = field(default_factory=dict)
    """By attempt and task: the score given to a task that needed a review."""
    extension: timedelta | None = None
    """Granted on the server's pages. Zero once it has been taken back."""
    times: Mapping[int, datetime] = field(default_factory=dict)
    """By attempt, from a table. A `History`'s attempts show them as their own."""


@dataclass(frozen=True)
class History:
    student: str
    assignment: str
    attempts: tuple[Received, ...] = ()
    gradings: Mapping[int, tuple[Grading, ...]] = field(default_factory=dict)
    """By attempt, oldest first."""
    decisions: Decisions = field(default_factory=Decisions)

    def grading(self, number: int) -> Grading | None:
        """The one in force."""
        return self.gradings[number][-1] if self.gradings.get(number) else None

    def find(self, number: int) -> Received:
        return {received.number: received for received in self.attempts}[number]

    def number_of(self, text: str) -> int:
        """Of the attempt that `text` names, by its number or by the end of its file's path."""
        by_number = [r for r in self.attempts if str(r.number) == text]
        by_file = [r for r in self.attempts if f"/{r.attempt.file}".endswith(f"/{text}")]
        if len(found := by_number or by_file) != 1:
            listed = "; ".join(f"{r.number}: {r.attempt.file}" for r in self.attempts)
            raise InputError(f"{text!r} doesn't name one attempt. Give its number. {listed}.")
        return found[0].number

    @property
    def name(self) -> str:
        return next((r.attempt.name for r in reversed(self.attempts) if r.attempt.name), "")

    @property
    def lms_id(self) -> str:
        """A file from another assignment's download bears that one's number in Moodle."""
        attempts = (received.attempt for received in reversed(self.attempts))
        return next(filter(None, (a.canvas_user if a.slot else a.lms_id for a in attempts)), "")


@dataclass(frozen=True)
class Shown:
    """What was last put into the gradebook and told to the instructor. It is only a note."""

    attempt: int = 0
    grading: int = 0
    """How many results that attempt had."""
    score: float | None = None
    """The last settled final score, even if it is held back now."""
    held: bool = False
    by_hand: float = 0.0
    penalty: float = 0.0
    scored_from: tuple[int, int] = (0, 0)
    """The attempt and the grading that gave `score`."""
