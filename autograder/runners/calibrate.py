"""Measuring a task's calibration on one device, and keeping it under that device's fingerprint."""

import threading
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

from autograder.notebooks.program import Program
from autograder.results import Runner
from autograder.runners.baselines import TRUSTED_LIMITS, Baselines, ContainedVenue
from autograder.runners.calibration_files import calibration_folder, file_name, read, store
from autograder.runners.contained import Contained
from autograder.sandbox.failures import SideFailed
from autograder.tasks.plans import TaskPlan
from autograder.tasks.run_all import RunAll
from autograder.tasks.trial import Draws, Trial, Wrong, new_seed, round_size, sizes_above
from autograder.timing.calibration import MARGIN, Calibration, Goal, is_quiet
from autograder.timing.interval import MIN_SAMPLES
from autograder.timing.pairing import Budget, Comparison, Enough, sample_until

_PAIRS = 30
"""At most, for the reference."""
_LONGEST_ROUND = 0.5
"""Seconds. A baseline round that is longer than this grows no further."""
_WORTH_GROWING = 1.15


class _Measuring:
    def __init__(self, plan: TaskPlan, baselines: Baselines) -> None:
        self._plan, self._baselines = plan, baselines
        self._draws = Draws(plan.task, new_seed())
        self.largest = 0
        """Of the sizes that were timed."""

    def first_size(self) -> int:
        with self._baselines.warm(self._plan) as baseline, self._baselines.turns.alone():
            return round_size(self._plan.task, baseline, self._draws)

    def reference(self, size: int) -> Comparison:
        plan, clear = self._plan, _clear_of(self._plan)
        return self._answer("reference", plan.reference, size, _PAIRS, lambda t: t.low > clear)

    def grown(self, size: int) -> tuple[int, Comparison]:
        """The size to time, and the reference at that size.

        Launches and transfers cost both sides alike, and so hide a speedup. So while the reference
        is short of its targets, rounds grow for as long as that helps it.
        """
        best = self.reference(size)
        for larger in sizes_above(self._plan.task, size, self._draws):
            if best.speedup > _clear_of(self._plan) or best.baseline_seconds > _LONGEST_ROUND:
                break
            if (timed := self.reference(larger)).speedup < _WORTH_GROWING * best.speedup:
                break
            size, best = larger, timed
        return size, best

    def calibration(self, size: int, reference: Comparison) -> Calibration:
        plan = self._plan
        venue = ContainedVenue(self._baselines, plan, None)
        itself = self._timed("baseline", venue, size, 60, is_quiet)
        starter = self._answer("starter", plan.starter, size, MIN_SAMPLES, lambda timed: False)
        return Calibration(size, itself.pairs, starter.pairs, reference.pairs)

    def _answer(
        self, name: str, program: Program, size: int, pairs: int, enough: Enough
    ) -> Comparison:
        plan, pool = self._plan, self._baselines
        run = RunAll(
            program,
            lambda task: Contained(pool.server, pool.turns, plan.code, TRUSTED_LIMITS),
            TRUSTED_LIMITS.seconds,
            plan.task,
        )
        with closing(run):
            venue = ContainedVenue(pool, plan, lambda: run.kernel(plan.task))
            return self._timed(name, venue, size, pairs, enough)

    def _timed(
        self, name: str, venue: ContainedVenue, size: int, pairs: int, enough: Enough
    ) -> Comparison:
        task, budget = self._plan.task, Budget(pairs, seconds=60)
        self.largest = max(self.largest, size)
        try:
            with venue.sides(fresh=False) as sides:
                trial = Trial(task, *sides, self._draws)
                trial.pair(task.timed_case, size)
                with venue.alone():
                    return Comparison(sample_until(trial.pairs(size), budget, enough))
        except Wrong as wrong:
            raise RuntimeError(f"The {name} of {task.id} fails on this device. {wrong}") from None


def _clear_of(plan: TaskPlan) -> float:
    """The speedup above which the reference leaves every step standing."""
    speeds = filter(None, (plan.published.speed, plan.task.speed))
    return MARGIN * max(speed.all_steps[-1].target for speed in speeds)


def measure(plan: TaskPlan, baselines: Baselines) -> Calibration:
    assert plan.task.speed
    measuring, last = _Measuring(plan, baselines), plan.task.speed.sizes[-1]
    size = measuring.first_size()
    try:
        return measuring.calibration(*measuring.grown(size))
    except (RuntimeError, SideFailed):
        if measuring.largest <= last:
            raise
    # A doubled size was more than the task's tolerances, or the memory, allow.
    baselines.discard()
    return measuring.calibration(last, measuring.reference(last))


def goal_of(plan: TaskPlan, calibration: Calibration) -> Goal:
    speed = plan.task.speed
    assert speed
    higher = [step.target for step in speed.all_steps[1:]]
    return calibration.goal(speed.target, speed.stretch, higher)


def _stopped_too_early(calibration: Calibration, plan: TaskPlan) -> bool:
    """It was measured for lower targets than a course has since set, and can't judge those."""
    reference = Comparison(calibration.reference)
    budget = Budget(_PAIRS, seconds=60)
    return reference.low <= _clear_of(plan) < reference.high and not budget.spent_by(
        reference.pairs
    )


class Calibrations:
    def __init__(self, runner: Runner, baselines: Baselines) -> None:
        self._folder, self._baselines = calibration_folder() / runner.fingerprint, baselines
        self._hardware = runner.hardware
        self._known: dict[Path, Calibration] = {}
        self._locks: dict[Path, threading.Lock] = defaultdict(threading.Lock)

    def path(self, plan: TaskPlan) -> Path:
        return self._folder / file_name(plan)

    def of(self, plan: TaskPlan, again: bool = False) -> Calibration:
        """Measured on first use. One from a noisy moment serves only the run that made it."""
        path = self.path(plan)
        with self._locks[path]:
            if again or path not in self._known:
                stored = None if again else read(path)
                calibration = stored.calibration if stored else None
                if not calibration or calibration.noisy or _stopped_too_early(calibration, plan):
                    calibration = measure(plan, self._baselines)
                    with suppress(OSError):  # A read-only home only costs the next run time.
                        store(path, calibration, self._hardware)
                self._known[path] = calibration
            return self._known[path]
