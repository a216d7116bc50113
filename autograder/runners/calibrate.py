"""Measuring a task's calibration on one device, and keeping it under that device's fingerprint."""

import json
import os
import threading
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from autograder.assignments.plans import TaskPlan
from autograder.engine.run_all import RunAll
from autograder.engine.trial import Draws, Trial, Wrong, new_seed, round_size
from autograder.files import write_atomically
from autograder.notebooks.program import Program
from autograder.results import Pair
from autograder.runners.baselines import Baselines, ContainedVenue
from autograder.runners.contained import Contained
from autograder.sandbox.watch import Limits
from autograder.timing.calibration import MARGIN, Calibration, is_quiet
from autograder.timing.interval import MIN_SAMPLES
from autograder.timing.pairing import Budget, Comparison, Enough, sample_until

FORMAT_VERSION = 1
_LIMITS = Limits(seconds=120)
_REFERENCE_PAIRS = 30
_FIRST_NAMES = Path(__file__).with_name("first_names.json")
"""The first release named a file by a digest of the code's text. By today's digest, that one."""


@dataclass(frozen=True)
class _Stored:
    schema_version: int
    calibration: Calibration


_STORED = TypeAdapter(_Stored)


def calibration_folder() -> Path:
    if folder := os.environ.get("AUTOGRADER_CALIBRATIONS"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "inside-fit")


class _Measuring:
    def __init__(self, plan: TaskPlan, baselines: Baselines) -> None:
        self._plan, self._baselines = plan, baselines
        self._draws = Draws(plan.task, new_seed())
        with baselines.warm(plan) as baseline, baselines.turns.alone():
            self.size = round_size(plan.task, baseline, self._draws)

    def itself(self) -> tuple[Pair, ...]:
        return self._timed(
            "baseline", ContainedVenue(self._baselines, self._plan, None), 60, is_quiet
        )

    def answer(self, name: str, program: Program, pairs: int, enough: Enough) -> tuple[Pair, ...]:
        plan, pool = self._plan, self._baselines
        run = RunAll(
            program,
            lambda task: Contained(pool.server, pool.turns, plan.code, _LIMITS),
            _LIMITS.seconds,
            plan.task,
        )
        with closing(run):
            venue = ContainedVenue(pool, plan, lambda: run.kernel(plan.task))
            return self._timed(name, venue, pairs, enough)

    def _timed(
        self, name: str, venue: ContainedVenue, pairs: int, enough: Enough
    ) -> tuple[Pair, ...]:
        task = self._plan.task
        try:
            with venue.sides(fresh=False) as sides:
                trial = Trial(task, *sides, self._draws)
                trial.pair(task.timed_case, self.size)
                with venue.alone():
                    return sample_until(trial.pairs(self.size), Budget(pairs, seconds=60), enough)
        except Wrong as wrong:
            raise RuntimeError(f"The {name} of {task.id} fails on this device. {wrong}") from None


def against_itself(plan: TaskPlan, baselines: Baselines) -> Comparison:
    return Comparison(_Measuring(plan, baselines).itself())


def _clear_of(plan: TaskPlan) -> float:
    """The speedup above which the reference leaves every step standing."""
    speeds = filter(None, (plan.published.speed, plan.task.speed))
    return MARGIN * max(speed.all_steps[-1].target for speed in speeds)


def measure(plan: TaskPlan, baselines: Baselines) -> Calibration:
    measuring, clear = _Measuring(plan, baselines), _clear_of(plan)
    return Calibration(
        measuring.size,
        itself=measuring.itself(),
        starter=measuring.answer("starter", plan.starter, MIN_SAMPLES, lambda timed: False),
        reference=measuring.answer(
            "reference", plan.reference, _REFERENCE_PAIRS, lambda timed: timed.low > clear
        ),
    )


def _stopped_too_early(calibration: Calibration, plan: TaskPlan) -> bool:
    """It was measured for lower targets than a course has since set, and can't judge those."""
    reference = Comparison(calibration.reference)
    budget = Budget(_REFERENCE_PAIRS, seconds=60)
    return reference.low <= _clear_of(plan) < reference.high and not budget.spent_by(
        reference.pairs
    )


class Calibrations:
    def __init__(self, fingerprint: str, baselines: Baselines) -> None:
        self._folder, self._baselines = calibration_folder() / fingerprint, baselines
        self._known: dict[Path, Calibration] = {}
        self._locks: dict[Path, threading.Lock] = defaultdict(threading.Lock)

    def path(self, plan: TaskPlan) -> Path:
        name = plan.behaviour[:16]
        return (
            self._folder / f"{plan.id}-{json.loads(_FIRST_NAMES.read_bytes()).get(name, name)}.json"
        )

    def of(self, plan: TaskPlan, again: bool = False) -> Calibration:
        """Measured on first use. One from a noisy moment serves only the run that made it."""
        path = self.path(plan)
        with self._locks[path]:
            if again or path not in self._known:
                calibration = None if again else _read(path)
                if not calibration or calibration.noisy or _stopped_too_early(calibration, plan):
                    calibration = measure(plan, self._baselines)
                    with suppress(OSError):  # A read-only home only costs the next run time.
                        store(path, calibration)
                self._known[path] = calibration
            return self._known[path]


def store(path: Path, calibration: Calibration) -> None:
    write_atomically(path, _STORED.dump_json(_Stored(FORMAT_VERSION, calibration)))


def _read(path: Path) -> Calibration | None:
    """None for a file that is missing or damaged, since measuring again loses nothing."""
    try:
        file = _STORED.validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None
    stored = file.calibration
    series = (stored.itself, stored.starter, stored.reference)
    whole = all(len(pairs) >= MIN_SAMPLES for pairs in series) and all(
        pair.baseline > 0 and pair.answer > 0 for pairs in series for pair in pairs
    )
    return stored if file.schema_version == FORMAT_VERSION and whole else None
