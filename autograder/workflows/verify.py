"""`autograder verify`: trying an assignment's sample answers in the real grader's workers."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from autograder.errors import cause_of
from autograder.notebooks.program import Cell, Program
from autograder.runners.baselines import ContainedVenue
from autograder.runners.pool import LocalRunners
from autograder.sandbox.watch import Limits
from autograder.tasks.build import mistakes
from autograder.tasks.catalog import Folder
from autograder.tasks.judge import judge
from autograder.tasks.plans import TaskPlan, plan_assignment
from autograder.tasks.run_all import RunAll
from autograder.tasks.scoring import published_goal
from autograder.tasks.solutions import SampleAnswer, sample_answers
from autograder.tasks.trial import Wrong, new_seed
from autograder.workflows import soundness
from autograder.workflows.soundness import Evidence, Remark


def sample_program(plan: TaskPlan, answer: SampleAnswer) -> Program:
    """The reference and the starter run in their notebook. Other answers run on their own."""
    if answer.name in ("reference", "starter"):
        return plan.reference if answer.name == "reference" else plan.starter
    return Program((Cell(1, answer.source),), {plan.id: plan.task.defines})


def _try(runners: LocalRunners, plan: TaskPlan, answer: SampleAnswer) -> tuple[Evidence, Remark]:
    task, slot, limits = plan.task, runners.slot(plan.task.runs_on), Limits()
    program = sample_program(plan, answer)
    run = RunAll(program, lambda task: slot.kernel(plan.code, limits, {}), limits.seconds, task)
    venue = ContainedVenue(slot.baselines, plan, lambda: run.kernel(task))
    try:
        with closing(run):
            try:
                with venue.sides(fresh=False) as sides:
                    largest = answer.expect == "right"
                    evidence = soundness.gather(task, plan.hidden, sides, new_seed(), largest)
            except Wrong as wrong:
                evidence = Evidence(wrong)
            remark = soundness.on_outcome(answer, task, evidence)
            if remark.sound and task.starts_right and not evidence.wrong:
                # Against the published targets: a calibration would hide one that is too high.
                timed = judge(task, published_goal(task), (), venue, new_seed())
                remark = soundness.on_target(answer, timed)
    except Exception as error:
        slot.baselines.discard()
        return Evidence(), Remark(
            False, f"can't be tried. The task's own code fails: {cause_of(error)}"
        )
    return evidence, remark


def verify(folder: Folder, runners: LocalRunners) -> Iterator[Remark]:
    yield from (Remark(False, mistake) for mistake in mistakes(folder, {}))
    folder.assignment.require_packages()
    answers = sample_answers(folder)
    for plan in plan_assignment(folder).tasks:
        assert runners.slot(plan.task.runs_on).runner
        own, tried = [answer for answer in answers if answer.task == plan.id], []
        with ThreadPoolExecutor(runners.capacity() // len(runners.devices)) as threads:
            outcomes = threads.map(partial(_try, runners, plan), own)
            for answer, (evidence, remark) in zip(own, outcomes, strict=True):
                tried.append((answer, evidence))
                yield Remark(remark.sound, f"{plan.id}: {answer.name} {remark.text.rstrip('. ')}.")
        for remark in soundness.on_tolerances(plan.task, tried):
            yield Remark(remark.sound, f"{plan.id}: {remark.text}.")
