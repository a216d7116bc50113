"""Grading one attempt at a timed assignment, task by task, in contained workers."""

import traceback
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from autograder.assignments.plans import TaskPlan
from autograder.engine import scoring
from autograder.engine.judge import judge
from autograder.engine.run_all import RunAll
from autograder.errors import InputError, cause_of
from autograder.results import TaskResult
from autograder.runners.baselines import ContainedVenue
from autograder.runners.contained import Contained
from autograder.runners.jobs import Graded, Job
from autograder.runners.slot import Slot
from autograder.timing.calibration import Goal


def grade_timed(job: Job, slot_for: Callable[[str], Slot]) -> Graded:
    """`slot_for` gives the slot of a framework."""
    assert job.program
    last = job.tasks[-1]
    last.code.load().require_packages()
    runners = [slot_for(plan.task.framework).runner for plan in job.tasks]
    run: RunAll[Contained] = RunAll(
        job.program,
        lambda task: slot_for(task.framework).kernel(last.code, job.limits, job.files),
        job.limits.seconds,
        last.task,
    )
    log: list[str] = []
    with closing(run):
        # Last first: the worker that has run the whole notebook can then serve that task.
        tasks = [
            _Grading(plan, slot_for(plan.task.framework), run, job.seed, log).result()
            for plan in reversed(job.tasks)
        ]
    versions = {name: version for runner in runners for name, version in runner.versions.items()}
    return Graded(
        replace(runners[0], versions=versions),
        tuple(reversed(tasks)),
        {"": run.outputs},
        tuple(run.warnings()),
        frozenset(run.limits_reached),
        log=tuple(log),
    )


class _Grading:
    def __init__(
        self, plan: TaskPlan, slot: Slot, run: RunAll[Contained], seed: str, log: list[str]
    ) -> None:
        self._plan, self._task, self._slot = plan, plan.task, slot
        self._run, self._seed, self._log = run, seed, log

    def result(self) -> TaskResult:
        try:
            goal = self._slot.goal(self._plan)
            if result := self._first_try(goal):
                return result
            # A fault of ours, or a full card: once more, alone, and without the warm baselines.
            self._slot.baselines.discard()
            with self._slot.turns.alone():
                return self._try(goal)
        except InputError:
            raise
        except Exception as error:
            self._log.append(traceback.format_exc())
            self._slot.baselines.discard()
            return scoring.fault(self._task, cause_of(error))

    def _first_try(self, goal: Goal | None) -> TaskResult | None:
        try:
            result = self._try(goal)
            if result.failure == "crash":  # The machine may have caused it.
                result = self._try(goal)
        except Exception:
            self._log.append(traceback.format_exc())
            return None
        return None if self._slot.device.card and result.failure == "memory" else result

    def _try(self, goal: Goal | None) -> TaskResult:
        task, run = self._task, self._run
        untouched = run.is_untouched(task)

        def once(whole: bool) -> TaskResult:
            if untouched and goal:  # It earns nothing at any speed, so it isn't timed.
                return scoring.untimed_starter(task, goal)
            venue = ContainedVenue(
                self._slot.baselines, self._plan, lambda: run.kernel(task, whole)
            )
            result = judge(task, goal, self._plan.hidden, venue, self._seed)
            return scoring.as_untouched(result) if untouched else result

        return run.judged(task, once)
