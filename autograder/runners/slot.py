"""One device with its fork server, warm baselines and calibrations: where jobs are graded."""

import traceback
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from autograder.engine import scoring
from autograder.engine.judge import judge
from autograder.errors import InputError
from autograder.intake.records import Program
from autograder.results import Runner, TaskResult
from autograder.runners import ordinary
from autograder.runners.calibrate import Calibrations, calibration_folder
from autograder.runners.contained import Baselines, ContainedVenue
from autograder.runners.devices import Device, cores, describe
from autograder.runners.jobs import Graded, Job, TaskPlan, code_digest
from autograder.runners.turns import Turns
from autograder.sandbox.launcher import ForkServer, ServerLost, Setting
from autograder.sandbox.watch import Limits
from autograder.sandbox.worker import Worker
from autograder.tasks.catalog import find_task
from autograder.timing.calibration import Goal

_MAX_LANES = 4


def cause_of(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


class Slot:
    def __init__(self, device: Device, contained: bool, private: tuple[Path, ...] = ()) -> None:
        self.device, self._description = device, describe(device)
        self.lanes = 1 if device.card else min(cores(), _MAX_LANES)
        """How many jobs may be under way at once. Their timings still take turns."""
        private += (calibration_folder(),)
        self.server = ForkServer(
            Setting(device.card, self._description.threads, contained, private)
        )
        self.turns = Turns(device.card or "cpu")
        self.baselines = Baselines(self.server, self.turns)
        self.calibrations = Calibrations(self._description.fingerprint, self.baselines)

    @cached_property
    def runner(self) -> Runner:
        """Starts a worker to see. Raises InputError if this host can't give what was asked."""
        try:
            with self.turns.shared(), Worker(self.server, Limits(memory_mb=16384)) as worker:
                return replace(self._description, protection=worker.protection)
        except ServerLost as error:
            raise InputError(f"This runner can't grade. {error}") from None

    def grade(self, job: Job) -> Graded:
        runner = self.runner
        try:
            executed = {
                name: ordinary.execute(notebook, job.files, self.server, self.turns, job.limits)
                for name, notebook in job.notebooks.items()
            }
        except Exception as error:
            return Graded(runner, fault=cause_of(error))
        tasks = tuple(self._grade_task(plan, program, job) for plan, program in job.answers)
        return Graded(runner, tasks, executed)

    def goal(self, plan: TaskPlan) -> Goal | None:
        if plan.code != code_digest(find_task(plan.id)[0].id):
            raise RuntimeError("This runner's copy of the tasks differs from the coordinator's.")
        speed = plan.task.speed
        return self.calibrations.of(plan).goal(speed.target, speed.stretch) if speed else None

    def _grade_task(self, plan: TaskPlan, program: Program, job: Job) -> TaskResult:
        task = plan.task
        if program.problem:
            return scoring.lost(task, None, "can't run", program.problem)
        try:
            goal = self.goal(plan)
            if program.untouched and goal:  # It earns nothing at any speed, so it isn't timed.
                return scoring.untimed_starter(task, goal)
            result = self._judge(plan, goal, program, job)
        except Exception as error:
            self.baselines.discard()
            return scoring.fault(task, cause_of(error))
        return scoring.as_untouched(result) if program.untouched else result

    def _judge(self, plan: TaskPlan, goal: Goal | None, program: Program, job: Job) -> TaskResult:
        venue = ContainedVenue(self.baselines, plan.task, program, job.limits)
        with suppress(Exception):
            result = judge(plan.task, goal, plan.hidden, venue, job.seed)
            if result.failure == "crash":  # The system may have dealt it, so it gets another try.
                result = judge(plan.task, goal, plan.hidden, venue, job.seed)
            if not self._short_of_memory(result):
                return result
        # A fault of ours, or a full card: once more, alone, and without the warm baselines.
        self.baselines.discard()
        with self.turns.alone():
            return judge(plan.task, goal, plan.hidden, venue, job.seed)

    def _short_of_memory(self, result: TaskResult) -> bool:
        return bool(self.device.card) and result.failure == "memory"

    def close(self) -> None:
        self.server.close()
        self.baselines.discard()
