"""What is found in a download: each student's attempts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from autograder.notebooks.sameness import WorkDigests
from autograder.trees import digest

TIMESTAMP = "timestamp.txt"
NO_TIME = "Lateness is unknown, as"
"""How each warning about a missing time begins."""
SECRET = "submission_secret.txt"
"""nbgrader's exchange adds it to each attempt, and delivers feedback to whoever has its content."""


@dataclass(frozen=True)
class Attempt:
    """What is known of one handing-in. A course stores it under these field names."""

    file: str
    """As the instructor would find it in what they passed."""
    content: str = ""
    """A digest of the notebooks' bytes."""
    files: str = ""
    """A digest of the files beside them."""
    work: str = ""
    """A digest of those files and of all code and text, whatever its comments and layout."""
    answers: str = ""
    """A digest of the answers, without scratch work. Empty for a blank handout."""
    refusal: str = ""
    """Why there is nothing to grade."""
    may_be_final: bool = False
    """A damaged file that looks like the assignment's notebook."""
    warnings: tuple[str, ...] = ()
    name: str = ""
    lms_id: str = ""
    upload: int = 0
    """Canvas's number for the file, which grows with each upload."""
    submitted_at: datetime | None = None
    marked_late: bool = False
    slot: str = ""
    """It was handed in for this other assignment."""
    slot_is_sure: bool = True
    """False where only the other files in the folder suggest `slot`."""
    holds: str = ""
    """A refused file is the notebook of this other assignment."""

    @property
    def canvas_user(self) -> str:
        """Canvas's number for the student, which is the same in all assignments."""
        is_canvas = self.upload or self.file.endswith(("_text.html", "_link.html"))
        return self.lms_id if is_canvas else ""

    @property
    def moodle_number(self) -> str:
        """Of the participant in this one assignment, or of the team. The name doesn't say which."""
        return "" if self.canvas_user else self.lms_id

    def at(self, time: datetime | None) -> "Attempt":
        """With a time that was learned later, if there is one."""
        if time is None:
            return self
        warnings = tuple(warning for warning in self.warnings if not warning.startswith(NO_TIME))
        return replace(self, submitted_at=time, warnings=warnings)

    def with_work(self, content: str, work: Sequence[WorkDigests], files: str) -> "Attempt":
        answers = [own.answers for own in work]
        return replace(
            self,
            content=content,
            files=files,
            work=digest([own.everything for own in work], files),
            answers=digest(answers) if any(answers) else "",
        )

    def is_before(self, other: "Attempt") -> bool:
        """Only where a system recorded the order. A file's own date changes with every copy."""
        if self.submitted_at and other.submitted_at:
            return self.submitted_at < other.submitted_at
        return 0 < self.upload < other.upload


@dataclass(frozen=True)
class Submission:
    """One attempt, with its owner and its files. It holds paths, so that a class stays small."""

    student: str
    """Safe as one component of a path."""
    assignment: str
    """Empty where a refused file could not be matched to any."""
    attempt: Attempt
    files: Mapping[str, Path] = field(default_factory=dict)
    """As handed in, with each notebook under the handout's name for it."""
    notebooks: tuple[str, ...] = ()
    """The handout's names, without `.ipynb`, for those of the files that are its notebooks."""


@dataclass(frozen=True)
class Found:
    submissions: list[Submission]
    """By student and assignment. Of attempts in no known order, the likeliest final one is last."""
    skipped: list[str]
    """Messages about files that belong to nobody."""
