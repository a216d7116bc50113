"""From what happened to an answer to its points and its message."""

from dataclasses import replace

from autograder.results import SpeedResult, TaskResult, Verdict
from autograder.tasks.catalog import find_task
from autograder.tasks.spec import Task
from autograder.timing.calibration import Goal
from autograder.timing.interval import MIN_SAMPLES
from autograder.timing.pairing import Comparison

_UNTOUCHED = "This is still the starter code, which earns no points."


def speed_result(task: Task, goal: Goal, timed: Comparison | None = None) -> SpeedResult:
    """`not_run` without `timed`."""
    assert task.speed
    untimed = SpeedResult(
        Verdict.NOT_RUN,
        goal.target,
        published_target=task.speed.target,
        stretch=goal.stretch,
        note=goal.note,
    )
    if timed is None:
        return untimed
    if goal.waived:
        return replace(untimed, verdict=Verdict.WAIVED)
    assert len(timed.pairs) >= MIN_SAMPLES
    return replace(
        untimed,
        verdict=timed.verdict(goal.target),
        speedup=timed.speedup,
        low=timed.low,
        high=timed.high,
        stretch_verdict=timed.verdict(goal.stretch) if goal.stretch else None,
        round_size=goal.size,
        warm_up=timed.warm_up,
        pairs=timed.pairs,
    )


def _nothing(task: Task, goal: Goal | None, message: str) -> TaskResult:
    goal = goal or (Goal(task.speed.target, task.speed.stretch) if task.speed else None)
    speed = speed_result(task, goal) if goal else None
    chapter = find_task(task.id)[0].chapter
    return TaskResult(task.id, False, 0.0, task.max_score, message, speed, task.title, chapter)


def lost(
    task: Task, goal: Goal | None, failure: str, message: str, private_detail: str = ""
) -> TaskResult:
    return replace(_nothing(task, goal, message), failure=failure, private_detail=private_detail)


def fault(task: Task, cause: str) -> TaskResult:
    message = "The grader failed on this task. That isn't your doing; your instructor will look."
    return replace(lost(task, None, "grader", message, cause), needs_review=True)


def earned(task: Task, speed: SpeedResult | None) -> TaskResult:
    """For a correct answer."""
    right = replace(_nothing(task, None, "Right."), correct=True, score=task.max_score, speed=speed)
    if speed is None:
        return right
    if speed.verdict is Verdict.WAIVED:
        return replace(right, message="Right. The speed target is waived on this hardware.")
    against = f"{speed.speedup:.3g}x against a {speed.target:g}x target"
    if speed.verdict is Verdict.MET:
        stretch = " That meets the stretch target too." * (speed.stretch_verdict is Verdict.MET)
        return replace(right, message=f"Right, and {against}.{stretch}")
    right = replace(right, score=float(task.points))
    if speed.verdict is Verdict.MISSED:
        return replace(right, message=f"Right, but {against}.", failure="too slow")
    message = f"Right, but {against} is too close to call, so the speed points are undecided."
    return replace(right, message=message, needs_review=True)


def as_untouched(result: TaskResult) -> TaskResult:
    """The starter earns nothing, however it happens to time, and even under a waived target."""
    message = f"{_UNTOUCHED} {'It is right: make it faster.' if result.correct else result.message}"
    return replace(result, score=0.0, message=message, failure="untouched", needs_review=False)


def untimed_starter(task: Task, goal: Goal) -> TaskResult:
    """For a speed task, whose starter calibration has just shown to be right."""
    return as_untouched(replace(_nothing(task, goal, ""), correct=True))
