"""Grading one answer to one task many times over, with the real grader."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from autograder import bundled
from autograder.authoring.solutions import sample_answers
from autograder.engine.trial import new_seed
from autograder.intake.records import Program, Statement
from autograder.results import TaskResult
from autograder.runners.devices import DeviceChoice
from autograder.runners.jobs import Job, TaskPlan
from autograder.runners.pool import LocalRunners, local_runners
from autograder.sandbox.watch import Limits
from autograder.tasks.catalog import find_task


@contextmanager
def this_machine() -> Iterator[LocalRunners]:
    with local_runners(DeviceChoice.AUTO, True, (), lambda text: print(text, file=sys.stderr)) as r:
        print(f"{r.slots[0].runner.hardware}\n")
        yield r


def gradings(runners: LocalRunners, plan: TaskPlan, names: list[str]) -> list[TaskResult]:
    """One for each name of a sample answer, each in a fresh worker with a fresh seed."""
    answers = sample_answers(find_task(plan.id)[0], bundled.SOLUTIONS)
    programs = {a.name: Program((Statement(a.source, 1, 1),)) for a in answers if a.task == plan.id}
    jobs = [Job(new_seed(), Limits(), ((plan, programs[name]),)) for name in names]
    return [future.result().tasks[0] for future in [runners.submit(job) for job in jobs]]


def verdict(result: TaskResult) -> str:
    return result.speed.verdict if result.correct and result.speed else f"failed: {result.failure}"
