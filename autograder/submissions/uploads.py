"""Choosing among one student's attempts at one notebook."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from autograder.intake.programs import programs
from autograder.intake.records import Handout, Notebook
from autograder.notebooks.reading import grade_id, read_notebook
from autograder.notebooks.recognition import Match
from autograder.submissions.layouts import HandIn
from autograder.submissions.naming import copy_number, stem


@dataclass(frozen=True)
class Attempt:
    """A file that has been looked at. It keeps nothing of the notebook, so a class stays small."""

    hand_in: HandIn
    match: Match | None = None
    problem: str = ""
    """Why it cannot be graded, as a sentence."""
    damaged: bool = False
    """It may have been meant as the notebook, and cannot be read."""
    traces_of: frozenset[str] = frozenset()
    """The assignments that a damaged file's content points to."""
    submitted_at: datetime | None = None
    warnings: tuple[str, ...] = ()

    @property
    def shown(self) -> str:
        return self.hand_in.entry.shown

    def is_before(self, other: "Attempt") -> bool:
        """Only where a system recorded the order. A file's own date changes with every copy."""
        if self.submitted_at and other.submitted_at:
            return self.submitted_at < other.submitted_at
        return 0 < self.hand_in.label.upload < other.hand_in.label.upload


@dataclass(frozen=True)
class Choice:
    attempt: Attempt
    note: str = ""
    doubt: str = ""


@dataclass(frozen=True)
class _Work:
    digest: str
    answers: int
    """How many differ from the handout."""


def choose(attempts: Sequence[Attempt], handout: Handout, notebook: str) -> Choice:
    if len(attempts) == 1:
        return Choice(attempts[0])
    work = {attempt: _work(attempt, handout, notebook) for attempt in attempts}
    worked = [attempt for attempt in attempts if work[attempt].answers] or attempts
    latest = [a for a in worked if not any(a.is_before(other) for other in worked)] or worked

    def preference(attempt: Attempt) -> tuple[int, bool, int, int, str]:
        inner = attempt.hand_in.inner
        return (
            work[attempt].answers,
            stem(inner[-1]) == notebook,
            -len(inner),
            copy_number(inner[-1]),
            attempt.shown,
        )

    chosen = max(latest, key=preference)
    rivals = [attempt for attempt in latest if work[attempt].digest != work[chosen].digest]
    if rivals:
        return Choice(
            chosen,
            doubt=f"Graded {chosen.shown}, but {listed(rivals)} has different answers and nothing "
            "shows which is final. To grade another attempt, remove the rest and run again.",
        )
    if all(work[attempt].digest == work[chosen].digest for attempt in worked):
        # The same answers handed in twice were there from the first time.
        chosen = max((a for a in worked if not any(b.is_before(a) for b in worked)), key=preference)
        reason = "the same answers or none"
        return Choice(chosen, f"Graded {chosen.shown}; the other attempts have {reason}.")
    return Choice(chosen, f"Graded {chosen.shown}, the latest attempt that has answers.")


def is_blank(attempt: Attempt, handout: Handout, notebook: str) -> bool:
    return not _work(attempt, handout, notebook).answers


def listed(attempts: Sequence[Attempt]) -> str:
    more = f" and {len(attempts) - 5} more" if len(attempts) > 5 else ""
    return ", ".join(attempt.shown for attempt in attempts[:5]) + more


def _work(attempt: Attempt, handout: Handout, name: str) -> _Work:
    assert attempt.hand_in.entry.path is not None
    notebook, original = read_notebook(attempt.hand_in.entry.path)[0], handout.notebooks[name]
    given = {cell.source.strip() for cell in original.cells}
    answers: list[object] = []
    if handout.defines:
        for task, program in programs(notebook, handout)[0].items():
            if not program.untouched:
                answers.append((task, program.problem, [s.source for s in program.statements]))
        answers += [text for text in _written_answers(notebook, handout) if text not in given]
    else:
        sources = (cell.source.strip() for cell in notebook.cells)
        answers += [source for source in sources if source and source not in given]
    return _Work(hashlib.sha256(repr(answers).encode()).hexdigest(), len(answers))


def _written_answers(notebook: Notebook, handout: Handout) -> list[str]:
    return [
        cell.source.strip()
        for cell in notebook.cells
        if cell.metadata.get("nbgrader", {}).get("solution")
        and grade_id(cell) not in handout.defines
    ]
