"""Whose attempt is graded next. Students take turns, however many attempts each has waiting."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count

from autograder.course.history import Received


@dataclass
class Ticket:
    """One attempt that waits, or is being graded. The attempt itself is on the disk."""

    student: str
    assignment: str
    attempt: str
    """As `name_of` gives it."""
    since: datetime = field(compare=False)
    is_regrade: bool = field(default=False, compare=False)
    """It has a result already, so it waits for all that have none."""
    forced: bool = field(default=False, compare=False)
    tasks: list[str] | None = field(default=None, compare=False)
    """Those that have been started. None while it waits."""
    failures: int = field(default=0, compare=False)


def name_of(received: Received) -> str:
    """An upload has a receipt before it has a number."""
    return received.receipt or str(received.number)


class Queue:
    def __init__(self) -> None:
        self._lock, self._turns = threading.RLock(), count(1)
        self._tickets: list[Ticket] = []
        self._last_turn: dict[str, int] = {}
        self.changed = threading.Event()

    def add(self, ticket: Ticket) -> None:
        with self._lock:
            if ticket not in self._tickets:
                self._tickets.append(ticket)
        self.changed.set()

    def running(self) -> list[Ticket]:
        with self._lock:
            return [ticket for ticket in self._tickets if ticket.tasks is not None]

    def waiting(self) -> list[Ticket]:
        """Each student's first, then each one's second. Whoever had a turn longest ago leads."""
        with self._lock:
            ahead = Counter(ticket.student for ticket in self.running())
            ranked = []
            for ticket in sorted(self._tickets, key=lambda own: (own.is_regrade, own.since)):
                if ticket.tasks is None:
                    turn = ahead[ticket.student], self._last_turn.get(ticket.student, 0)
                    ranked.append(((ticket.is_regrade, turn), ticket))
                    ahead[ticket.student] += 1
            return [ticket for _, ticket in sorted(ranked, key=lambda pair: pair[0])]

    def take(self) -> Ticket | None:
        """One student has one runner at most."""
        with self._lock:
            busy = {ticket.student for ticket in self.running()}
            if ticket := next((own for own in self.waiting() if own.student not in busy), None):
                ticket.tasks, self._last_turn[ticket.student] = [], next(self._turns)
            return ticket

    def put_back(self, ticket: Ticket) -> None:
        with self._lock:
            ticket.tasks, self._last_turn[ticket.student] = None, 0

    def finish(self, ticket: Ticket) -> None:
        with self._lock:
            self._tickets.remove(ticket)

    def find(self, student: str, assignment: str, attempt: str) -> tuple[Ticket | None, int]:
        """With its place: 1 for the next, and 0 once it runs."""
        with self._lock:
            places = [*((own, 0) for own in self.running()), *zip(self.waiting(), count(1))]
        wanted = student, assignment, attempt
        found = (p for p in places if (p[0].student, p[0].assignment, p[0].attempt) == wanted)
        return next(found, (None, 0))
