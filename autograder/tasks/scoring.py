"""The results that a task with any target can have: right, wrong, untouched, or our fault."""

from dataclasses import replace

from autograder.results import TaskResult
from autograder.tasks.spec import Task
from autograder.tasks.targets import published_goal, speed_result, unmeasured_memory
from autograder.timing.calibration import Goal

HIDDEN_CASE = "hidden case"
"""The `failure` of an answer that is wrong once it has seen a hidden case."""

_HIDDEN = (
    "Your answer passes the public cases, but fails on a hidden case. Check that it works for "
    "every input that the task allows."
)
_UNTOUCHED = "This is still the starter code, which earns no points."


def _nothing(task: Task, goal: Goal | None, message: str) -> TaskResult:
    goal = goal or published_goal(task)
    speed = speed_result(task, goal) if goal else None
    result = TaskResult(
        task.id,
        False,
        0.0,
        task.max_score,
        message,
        speed,
        task.title,
        memory=unmeasured_memory(task),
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


def earned(task: Task) -> TaskResult:
    """Gives a correct answer full marks, from which a missed target may then take some."""
    return replace(_nothing(task, None, "Right."), correct=True, score=task.max_score, speed=None)


def lost_in_secret(task: Task, goal: Goal | None, failure: str, detail: str) -> TaskResult:
    """Gives the one result that a student sees for every failure after a hidden case.

    An answer can choose its line, its exception, its exit status, the limit that it passes and the
    check that it fails, and could spell the case with any of them. Only the instructor gets those.
    """
    return replace(lost(task, goal, HIDDEN_CASE, _HIDDEN, detail), private_failure=failure)


def as_untouched(result: TaskResult) -> TaskResult:
    """Takes all points from the starter, however it timed, and even under a waived target."""
    aim = "use less memory" if result.memory else "faster"
    advice = f"Its results are right. Now make it {aim}." if result.correct else result.message
    message = f"{_UNTOUCHED} {advice}"
    return replace(result, score=0.0, message=message, failure="untouched", needs_review=False)


def untimed_starter(task: Task, goal: Goal) -> TaskResult:
    """Gives the result of a speed task's starter, which calibration has shown to be right."""
    return as_untouched(replace(_nothing(task, goal, ""), correct=True))
