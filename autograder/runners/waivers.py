"""Telling an instructor, before release, which speed targets the hardware won't uphold."""

from collections.abc import Iterable, Iterator

from autograder.runners.calibrate import goal_of
from autograder.runners.calibration_files import on_all_hardware
from autograder.tasks.plans import TaskPlan
from autograder.timing.calibration import Goal


def free_points(plan: TaskPlan, goal: Goal) -> str:
    """Empty unless a step is waived."""
    assert plan.task.speed
    steps = zip(goal.steps, plan.task.speed.all_steps, strict=True)
    if not (points := sum(step.points for own, step in steps if own.waived)):
        return ""
    return (
        f"Every right answer gets those speed points ({points:g}), however slow it is. "
        "To avoid that, set its speed_points to 0 in course.toml, or grade on other hardware."
    )


def warnings_before_release(plans: Iterable[TaskPlan]) -> Iterator[str]:
    unknown = []
    for plan in (plan for plan in plans if plan.task.speed and plan.task.speed.points):
        if not (calibrations := on_all_hardware(plan)):
            unknown.append(plan.id)
        for hardware, calibration in calibrations.items():
            goal = goal_of(plan, calibration)
            if goal.note:
                where = f"{plan.id} on {hardware}" if hardware else plan.id
                yield f"Warning: {where}: {goal.note} {free_points(plan, goal)}".strip()
    if unknown:
        yield (
            f"Not calibrated yet: {', '.join(unknown)}. A target that can't be judged fairly is "
            "waived, and then every right answer gets its points. To see that before you release, "
            "run `autograder calibrate` on the machine that will grade."
        )
