"""Checking a person's decisions before they enter the record, and putting entries into words."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from autograder.course.entries import (
    WHOLE,
    Comment,
    Decision,
    Dismissal,
    Extension,
    ExtraCredit,
    Grading,
    HandedIn,
    Pick,
    Points,
    Received,
)
from autograder.course.final import Final
from autograder.course.history import History
from autograder.course.marks import Mark, points_in_force
from autograder.course.record import Entry
from autograder.course.scoring import Rules
from autograder.errors import InputError


class Outdated(InputError):
    """A decision's author had not seen the newest state."""

    def __init__(self, news: Sequence[Entry]) -> None:
        told = "; ".join(f"{entry.who} {in_words(entry.item)}" for entry in news[-5:])
        super().__init__(f"This work has changed since you opened it{': ' if told else ''}{told}.")


def completed(decision: Decision, history: History, final: Final, rules: Rules) -> Decision:
    """Adds what its author saw. Raises InputError if it can't apply."""
    numbers = [received.number for received in history.attempts]
    named = getattr(decision, "attempt", None)
    if named and named not in numbers:
        raise InputError(f"{final.label} has no attempt {named}.")
    match decision:
        case HandedIn(attempt=0):
            raise InputError(f"{final.label} has no attempt to give a time to.")
        case Pick():
            if decision.attempt in history.dismissed:
                raise InputError(f"Attempt {decision.attempt} is dismissed. Take that back first.")
            until = max((received.found_at for received in history.attempts), default=None)
            despite = tuple(what for what, damage in history.damage.items() if damage.holds)
            return replace(decision, among_those_until=until, despite=despite)
        case Points(attempt=None):
            _check_points(decision, final, rules)
            mark = next((mark for mark in final.marks.cells if mark.id == decision.cell), None)
            # Every attempt's automatic points are in sight, but only some written answers.
            seen = {final.attempt, *mark.unseen} if mark and mark.by_hand else history.gradings
            return with_context(decision, history, final.marks.cells, final.attempt, seen)
    return decision


def _check_points(given: Points, final: Final, rules: Rules) -> None:
    if not final.assignment:
        raise InputError("This file matched no assignment, so it can only be dismissed.")
    if not (final.attempt or final.marks.is_stock):
        raise InputError(f"{final.label} has no attempt to give points to.")
    has_cells = any(mark.cell for mark in final.marks.cells) and not final.is_waiting
    if given.cell == WHOLE and given.points is not None and has_cells:
        names = ", ".join(mark.task or mark.cell for mark in final.marks.cells)
        raise InputError(f"This attempt was graded, so give points to one of its cells: {names}.")
    most = {cell.id: cell.max_score for cell in rules.facts.description.cells}
    if given.cell != WHOLE and given.cell not in {mark.id for mark in final.marks.cells}:
        raise InputError(f"The attempt that counts has no graded cell {given.cell}.")
    limit = most.get(given.cell, final.max_score)
    if given.points is not None and not (
        math.isfinite(given.points) and 0 <= given.points <= limit
    ):
        name = given.cell.partition("/")[2] or "The assignment"
        raise InputError(f"{name} has only {limit:g} points. Give a number from 0 to {limit:g}.")


def with_context(
    given: Points, history: History, marks: Sequence[Mark], attempt: int, seen: Collection[int]
) -> Points:
    """Points for a task under review belong to that attempt. Others stay for later attempts."""
    mark = next((mark for mark in marks if mark.id == given.cell), None)
    is_own = given.cell == WHOLE or bool(mark and mark.under_review)
    if given.points is None and (old := points_in_force(history, given.cell, attempt)):
        is_own = old.only_this_attempt
    out_of = mark.max_score if mark else None
    return Points(given.cell, given.points, attempt, tuple(sorted(seen)), is_own, out_of)


def refuse_to_drop(history: History, cells: Collection[str]) -> None:
    for cell in cells:
        given = history.points.get(cell)
        is_marked = bool(given and given[-1].points is not None) or history.extra_credit.get(cell)
        if is_marked or history.comments.get(cell):
            raise InputError(
                f"The cell {cell!r} is no longer in {history.assignment}, but {history.student} "
                "has a manual grade or comment on it. Put the cell back, or clear those first."
            )


def in_words(item: Any) -> str:
    """Completes a sentence that begins with the entry's author."""
    cell = getattr(item, "cell", "").partition("/")[2] or "the whole assignment"
    match item:
        case Received():
            return f"added attempt {item.number}"
        case Grading():
            return f"graded attempt {item.attempt}"
        case Points(points=None):
            return f"cleared the points for {cell}"
        case Points():
            return f"gave {item.points:g} for {cell}"
        case ExtraCredit():
            return f"gave {item.points:g} as extra credit for {cell}"
        case Comment():
            return (
                f"wrote {item.text!r} on {cell}" if item.text else f"cleared the comment on {cell}"
            )
        case Pick():
            return f"picked attempt {item.attempt}" if item.attempt else "took the pick back"
        case Dismissal():
            return f"{'dismissed' if item.is_dismissed else 'brought back'} attempt {item.attempt}"
        case Extension():
            return (
                f"gave {item.length / timedelta(days=1):g} more days"
                if item.length
                else "removed the extension"
            )
        case HandedIn():
            return f"set the time of attempt {item.attempt} to {item.time:%Y-%m-%d %H:%M %Z}"
    return "changed the automatic scores"
