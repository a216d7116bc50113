import itertools
import random
from dataclasses import replace

from autograder.course.final import Final
from autograder.results import (
    AccuracyResult,
    Pair,
    Runner,
    SpeedResult,
    Status,
    SubmissionResult,
    TaskResult,
    Verdict,
)
from autograder.server.leaderboard import (
    Leaderboard,
    LeaderboardRow,
    leaderboards,
    pseudonym,
    ranked,
)


def test_overlapping_intervals_tie_and_a_better_rank_is_clearly_faster():
    rng, several = random.Random(0), 0
    for _ in range(200):
        spans = [(rng.uniform(2, 20), rng.uniform(0, 1.5)) for _ in range(rng.randint(1, 8))]
        entries = ranked(
            LeaderboardRow(str(mid), mid, mid - half, mid + half) for mid, half in spans
        )
        for better, worse in itertools.combinations(entries, 2):
            assert better.rank == worse.rank or better.low > worse.high
        assert all(own.rank == 1 + sum(e.rank < own.rank for e in entries) for own in entries)
        several += len({own.rank for own in entries}) > 1
    assert several > 100


def test_only_right_answers_on_like_hardware_are_ranked_together():
    right = TaskResult("t", True, 1, 1, "", SpeedResult(Verdict.MET, 2, 3, 2.5, 3.5))

    def result(student, hardware, task=right):
        runner = Runner(host=student, hardware=hardware)
        graded = SubmissionResult(student, "a", Status.GRADED, "", (), 1, 1, runner=runner)
        return Final("a", student, 1, result=graded, tasks=(task,))

    wrong = result("dee", "A100", replace(right, correct=False))
    found = leaderboards([result("ann", "A100"), result("bob", "T4"), result("cy", "A100"), wrong])
    assert {b.hardware: [e.student for e in b.rows] for b in found} == {
        "A100": ["ann", "cy"],
        "T4": ["bob"],
    }


def test_a_speedruns_entry_has_its_median_time_and_its_accuracy():
    pairs = tuple(Pair(5, seconds, True) for seconds in (0.1, 0.2, 0.9))
    speed = SpeedResult(Verdict.MET, 2, 25, 20, 30, pairs=pairs)
    accuracy = AccuracyResult(Verdict.MET, 0.87, 0.9, 0.88, 0.92, ())
    task = TaskResult("t", True, 1, 1, "", speed, accuracy=accuracy)
    (board,) = leaderboards([Final("a", "ann", 1, tasks=(task,))])
    assert board.rows == [LeaderboardRow("ann", 25, 20, 30, 1, accuracy=0.9, seconds=0.2)]


def test_a_long_table_is_cut_but_keeps_ones_own_row():
    board = Leaderboard("t", "", ranked(LeaderboardRow(str(n), n, n, n) for n in range(300)))
    assert [row.rank for row in board.seen_by("7")] == [*range(1, 51), 293]
    assert len(board.seen_by("299")) == 50


def test_a_pseudonym_needs_the_courses_secret_and_differs_between_assignments():
    assert len({pseudonym(salt, "ann", week) for salt in "ab" for week in "12"}) == 4
