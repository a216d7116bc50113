"""From what happened to an answer to its points and its message."""

from dataclasses import replace

from autograder.results import SpeedResult, StepResult, TaskResult, Verdict
from autograder.tasks.memory import unmeasured
from autograder.tasks.spec import Task
from autograder.timing.calibration import Goal
from autograder.timing.interval import MIN_SAMPLES
from autograder.timing.pairing import Comparison

_UNTOUCHED = "This is still the starter code, which earns no points."
_WAIVED = "Right. This machine can't judge the speed target fairly, so you get the speed points."


def published_goal(task: Task) -> Goal | None:
    """The task's targets without any calibration."""
    if task.speed is None:
        return None
    first, *higher = (Goal(step.target, task.speed.stretch) for step in task.speed.all_steps)
    return replace(first, higher=tuple(higher))


def speed_result(task: Task, goal: Goal, timed: Comparison | None = None) -> SpeedResult:
    """`not_run` without `timed`."""
    assert task.speed

    def verdict(step: Goal) -> Verdict:
        if timed is None:
            return Verdict.NOT_RUN
        return Verdict.WAIVED if step.waived else timed.verdict(step.target)

    steps = tuple(
        StepResult(step.target, published.target, published.points, verdict(step))
        for step, published in zip(goal.steps, task.speed.all_steps, strict=True)
    )
    untimed = SpeedResult(
        verdict(goal),
        goal.target,
        published_target=task.speed.target,
        stretch=goal.stretch,
        note=goal.note,
        steps=steps,
    )
    if timed is None or not goal.targets:
        return untimed
    assert len(timed.pairs) >= MIN_SAMPLES
    return replace(
        untimed,
        speedup=timed.speedup,
        low=timed.low,
        high=timed.high,
        stretch_verdict=timed.verdict(goal.stretch) if goal.stretch else None,
        round_size=goal.size,
        warm_up=timed.warm_up,
        pairs=timed.pairs,
    )


def _nothing(task: Task, goal: Goal | None, message: str) -> TaskResult:
    goal = goal or published_goal(task)
    speed = speed_result(task, goal) if goal else None
    result = TaskResult(
        task.id, False, 0.0, task.max_score, message, speed, task.title, memory=unmeasured(task)
    )
    if isinstance(task.chapter, str):
        return replace(result, reading=task.chapter)
    return replace(result, chapter=task.chapter)


def lost(
    task: Task, goal: Goal | None, failure: str, message: str, private_detail: str = ""
) -> TaskResult:
    return replace(_nothing(task, goal, message), failure=failure, private_detail=private_detail)


def fault(task: Task, cause: str) -> TaskResult:
    message = "The grader failed on this task. It is not your fault. Your instructor will check it."
    return replace(lost(task, None, "grader", message, cause), needs_review=True)


def earned(task: Task, speed: SpeedResult | None) -> TaskResult:
    """For a correct answer."""
    right = replace(_nothing(task, None, "Right."), correct=True, score=task.max_score, speed=speed)
    if speed is None:
        return right
    if speed.speedup is None:
        return replace(right, message=_WAIVED)
    short = [step for step in speed.steps if step.verdict not in (Verdict.MET, Verdict.WAIVED)]
    speedup = f"your speedup of {speed.speedup:.3g}x"
    target = f"the {(short or speed.steps[-1:])[0].target:g}x target"
    if not short:
        is_met = speed.steps[-1].verdict is Verdict.MET
        message = f"Right, and {speedup} meets {target}." if is_met else _WAIVED
        if speed.stretch_verdict is Verdict.MET:
            message += " That meets the stretch target too."
        return replace(right, message=message)
    right = replace(right, score=task.max_score - sum(step.points for step in short))
    if all(step.verdict is Verdict.MISSED for step in short):
        message = f"Right, but {speedup} is below {target}."
        return replace(right, message=message, failure="too slow")
    message = f"Right, but {speedup} is too close to {target} to decide."
    return replace(right, message=message, needs_review=True)


def as_untouched(result: TaskResult) -> TaskResult:
    """The starter earns nothing, however it happens to time, and even under a waived target."""
    aim = "use less memory" if result.memory else "faster"
    advice = f"Its results are right. Now make it {aim}." if result.correct else result.message
    message = f"{_UNTOUCHED} {advice}"
    return replace(result, score=0.0, message=message, failure="untouched", needs_review=False)


def untimed_starter(task: Task, goal: Goal) -> TaskResult:
    """For a speed task, whose starter calibration has just shown to be right."""
    return as_untouched(replace(_nothing(task, goal, ""), correct=True))
