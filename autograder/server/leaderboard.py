"""Speedups under pseudonyms, from the attempts that count."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from autograder.course.directory import Course
from autograder.course.entries import WHOLE, Key
from autograder.course.final import Final
from autograder.timing.pairing import Comparison

_ROWS_SHOWN = 50
_FIRST = "Amber Blue Brave Bright Calm Clever Eager Gentle Golden Green Happy Kind Quick Red"
_SECOND = "Badger Bear Crane Deer Eagle Falcon Fox Hare Heron Lynx Otter Owl Seal Swan Tiger Wolf"


@dataclass(frozen=True)
class LeaderboardRow:
    student: str
    speedup: float
    low: float
    high: float
    rank: int = 0
    accuracy: float | None = None
    """Only in a speedrun, as are `seconds`."""
    seconds: float | None = None


@dataclass(frozen=True)
class Leaderboard:
    task: str
    hardware: str
    rows: list[LeaderboardRow]

    def seen_by(self, student: str) -> list[LeaderboardRow]:
        """Gives the top of the table, and the student's own row."""
        own = (row for row in self.rows[_ROWS_SHOWN:] if row.student == student)
        return [*self.rows[:_ROWS_SHOWN], *own]


def pseudonym(salt: str, student: str, assignment: str) -> str:
    """Makes up a name. It differs by assignment, so one lucky guess doesn't reveal a term."""
    first, second, *rest = hashlib.sha256(repr((salt, student, assignment)).encode()).digest()
    number = 1000 + int.from_bytes(rest) % 9000
    return f"{_FIRST.split()[first % 14]} {_SECOND.split()[second % 16]} {number}"


def ranked(rows: Iterable[LeaderboardRow]) -> list[LeaderboardRow]:
    """Ranks them. A new rank begins where every interval above is clear of every one below."""
    found: list[LeaderboardRow] = []
    rank, lowest = 0, math.inf
    for row in sorted(rows, key=lambda row: -row.high):
        if row.high < lowest:
            rank = len(found) + 1
        lowest = min(lowest, row.low)
        found.append(replace(row, rank=rank))
    return sorted(found, key=lambda row: (row.rank, -row.speedup))


def leaderboards(finals: Iterable[Final]) -> list[Leaderboard]:
    """Makes one for each task and kind of machine, of the right answers that have an interval."""
    groups = defaultdict(list)
    for final in finals:
        runner = final.result.runner if final.result else None
        machine = (runner.hardware, runner.threads) if runner else ("", 0)
        lowered = _lowered_by_hand(final)
        for number, task in enumerate(final.tasks):
            speed, is_overruled = task.speed, task.id in lowered or WHOLE in lowered
            if is_overruled or not (task.own_speedup and speed and speed.low and speed.high):
                continue
            row = LeaderboardRow(final.student, task.own_speedup, speed.low, speed.high)
            if task.accuracy:
                seconds = Comparison(speed.pairs).answer_seconds
                row = replace(row, accuracy=task.accuracy.accuracy, seconds=seconds)
            groups[number, task.title or task.id, machine].append(row)
    return [
        Leaderboard(task, machine[0], ranked(rows))
        for (_, task, machine), rows in sorted(groups.items())
    ]


def _lowered_by_hand(final: Final) -> set[str]:
    """Finds the tasks whose points an instructor has taken away, in whole or in part."""
    return {
        mark.task
        for mark in final.marks.cells
        if mark.manual is not None and (mark.task or mark.id == WHOLE)
        if mark.manual == 0 or mark.manual < (mark.auto or 0)
    }


def leaderboards_of(course: Course, assignment: str) -> list[Leaderboard]:
    summaries = course.summaries(assignment).values()
    return _cached(course, tuple((summary.key, summary.stamp) for summary in summaries))


@lru_cache(32)
def _cached(course: Course, stamps: tuple[tuple[Key, str], ...]) -> list[Leaderboard]:
    return leaderboards(course.finals([key for key, _ in stamps]))
