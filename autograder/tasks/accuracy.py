"""The verdict on an accuracy that a timed answer must reach, over rounds with different seeds."""

from collections.abc import Sequence
from dataclasses import replace

from autograder.results import AccuracyResult, TaskResult, Verdict
from autograder.tasks.spec import AccuracyTarget
from autograder.timing.interval import MIN_SAMPLES, median_interval


def verdict(target: AccuracyTarget, scores: Sequence[float]) -> Verdict:
    """Like the speedup, it is a median. So no answer wins by being quick in some rounds and
    accurate in the others: each needs more than half of the rounds."""
    if len(scores) < MIN_SAMPLES:
        return Verdict.INCONCLUSIVE
    interval = median_interval(scores)
    if interval.low >= target.least:
        return Verdict.MET
    return Verdict.MISSED if interval.high < target.least else Verdict.INCONCLUSIVE


def scored(timed: TaskResult, target: AccuracyTarget, scores: Sequence[float]) -> TaskResult:
    """`timed` is what the answer earns if it is accurate enough."""
    interval, found = median_interval(scores), verdict(target, scores)
    accuracy = AccuracyResult(
        found, target.least, interval.median, interval.low, interval.high, tuple(scores)
    )
    result = replace(timed, accuracy=accuracy)
    if found is Verdict.MET:
        return result
    # The timing stays in the result, for the student to read. It earns nothing and has no rank.
    result = replace(result, correct=False, score=0.0)
    own, wanted = f"Your accuracy of {interval.median:.1%}", f"the target of {target.least:.1%}"
    if found is Verdict.MISSED:
        message = f"{own} is below {wanted}, so the speed earns no points."
        return replace(result, message=message, failure="accuracy", needs_review=False)
    message = f"{own} is too close to {wanted} to decide."
    return replace(result, message=message, failure="", needs_review=True)
