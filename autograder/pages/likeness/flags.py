"""One assignment's flagged pairs, and their page. This only reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC

from autograder.course.history import History
from autograder.pages.likeness.gathering import Gathered, gather, read_code
from autograder.pages.likeness.given import book_code
from autograder.pages.likeness.marking import side_by_side
from autograder.pages.likeness.pairs import RULES, Pair, find_pairs, given_runs
from autograder.pages.rendering import render

__all__ = ["Flags", "Gathered", "alike_page", "find_flags", "gather"]

PAIRS_SHOWN = 100
"""Side by side. A ring of 30 students is 435 pairs, and the others are only listed."""


@dataclass(frozen=True)
class Flags:
    assignment: str
    histories: Mapping[str, History]
    """Of the students who were compared."""
    pairs: list[Pair]
    cut: list[str]
    """Students with an attempt that was too long to compare in full."""

    def label(self, student: str) -> str:
        name = self.histories[student].name
        return f"{name} ({student})" if name and name != student else student

    def handed_in(self, student: str, number: int) -> str:
        time = self.histories[student].find(number).attempt.submitted_at
        when = f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if time else "time not known"
        return f"attempt {number}, {when}"

    def first(self, pair: Pair) -> str | None:
        """Who handed the code in first, where a system recorded the order."""
        students = [side.code.student for side in pair.sides]
        a, b = (
            self.histories[s].find(n).attempt for s, n in zip(students, pair.since, strict=True)
        )
        return students[0] if a.is_before(b) else students[1] if b.is_before(a) else None

    def page(self) -> str:
        shown = [(pair, side_by_side(pair)) for pair in self.pairs[:PAIRS_SHOWN]]
        return render("alike.html", flags=self, shown=shown, rules=RULES)


def find_flags(gathered: Gathered) -> Flags:
    histories = {s: gathered.store.history(s, gathered.assignment) for s in gathered.students}
    read = [found for history in histories.values() for found in read_code(gathered, history)]
    pairs = find_pairs([code for code, _ in read], given_runs([*gathered.given, *book_code()]))
    compared = {code.student: histories[code.student] for code, _ in read}
    cut = sorted({code.student for code, is_cut in read if is_cut})
    return Flags(gathered.assignment, compared, pairs, cut)


def alike_page(gathered: Gathered) -> str:
    """One self-contained page for the instructor. The course need not be open."""
    return find_flags(gathered).page()
