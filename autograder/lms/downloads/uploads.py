"""A file that has been looked at. It keeps nothing of the notebook, so that a class stays small."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from autograder.lms.downloads.layouts import HandIn
from autograder.notebooks.recognition import Match
from autograder.notebooks.work import Work


@dataclass(frozen=True)
class Upload:
    hand_in: HandIn
    match: Match | None = None
    problem: str = ""
    """Why it cannot be graded, as a sentence."""
    damaged: bool = False
    """It may have been meant as the notebook, and cannot be read."""
    traces_of: frozenset[str] = frozenset()
    """The assignments that a damaged file's content points to."""
    submitted_at: datetime | None = None
    time_is_unreadable: bool = False
    warnings: tuple[str, ...] = ()
    work: Work = Work("", "", 0)  # noqa: RUF009
    read: Path | None = None
    """The notebook as it was read, so that the student's file is parsed only once."""
    slot: str = ""
    slot_is_sure: bool = True
    holds: str = ""
    """These three are as in `Attempt`."""

    @property
    def shown(self) -> str:
        return self.hand_in.file.shown
