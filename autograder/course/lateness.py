"""How late an attempt is, and what that costs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from autograder.course.history import History, Received


@dataclass(frozen=True)
class Lateness:
    submitted_at: datetime | None = None
    """The attempt's own time, or else that of the attempt before it."""
    seconds: float = 0.0
    days: int = 0
    """Started days, after any extension."""
    only_marked: bool = False
    """The LMS says that it is late, but not by how much."""
    borrowed: bool = False
    """The attempt has no time of its own."""


@dataclass(frozen=True)
class Deadline:
    """One student's, for one assignment."""

    due: datetime | None = None
    extension: timedelta | None = None
    share_per_day: float = 0.0
    stock_penalty: Callable[[float, float], float | None] = lambda score, seconds: None
    """nbgrader's own plugin, for a course that sets no penalty in course.toml."""

    @property
    def own_due(self) -> datetime | None:
        return self.due and self.due + (self.extension or timedelta())

    def lateness(self, submitted_at: datetime | None, marked_late: bool = False) -> Lateness:
        if submitted_at and self.own_due:
            seconds = max(0.0, (submitted_at - self.own_due).total_seconds())
            return Lateness(submitted_at, seconds, math.ceil(seconds / 86400))
        # All that is known is that it missed the original date, which an extension excuses.
        days = 1 if marked_late and not self.extension else 0
        return Lateness(submitted_at, days=days, only_marked=marked_late)

    def lateness_of(self, received: Received, history: History) -> Lateness:
        """An attempt of which no system says when it came is as late as those before it."""
        own = received.attempt
        if own.submitted_at:
            return self.lateness(own.submitted_at, own.marked_late)
        earlier = [other.attempt for other in history.attempts if other.is_before(received)]
        if own.upload:  # Canvas's own mark says more than the order in which we found the work.
            earlier = [other for other in earlier if other.is_before(own)]
        time = max((a.submitted_at for a in earlier if a.submitted_at), default=None)
        marked = own.marked_late or (not own.upload and any(a.marked_late for a in earlier))
        # A late mark from another assignment's download is about that one's due date.
        marked = marked or bool(own.slot and own.slot_is_sure)
        by_time, by_mark = self.lateness(time), self.lateness(None, marked)
        days = max(by_time.days, by_mark.days)
        return Lateness(time, by_time.seconds, days, marked, borrowed=bool(time and self.due))

    def penalty(self, score: float, lateness: Lateness) -> float | None:
        penalty = None
        if lateness.days and self.share_per_day:
            penalty = score * lateness.days * self.share_per_day
        elif lateness.seconds:
            penalty = self.stock_penalty(score, lateness.seconds)
        return penalty and min(max(round(penalty, 6), 0.0), score)
