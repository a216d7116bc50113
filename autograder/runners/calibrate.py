"""Measuring a task's calibration on one device, and keeping it under that device's fingerprint."""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from autograder.engine.trial import Draws, Trial, Wrong, new_seed, round_size
from autograder.files import write_atomically
from autograder.intake.records import Program
from autograder.results import Pair
from autograder.runners.contained import Baselines, ContainedVenue
from autograder.runners.jobs import TaskPlan, digest
from autograder.sandbox.watch import Limits
from autograder.tasks.catalog import find_task
from autograder.tasks.spec import Task
from autograder.timing.calibration import MARGIN, Calibration, is_quiet
from autograder.timing.interval import MIN_SAMPLES
from autograder.timing.pairing import Budget, Comparison, Enough, sample_until

FORMAT_VERSION = 1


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
    def __init__(self, task: Task, baselines: Baselines) -> None:
        self._task, self._baselines, self._draws = task, baselines, Draws(task, new_seed())
        with baselines.warm(task) as baseline, baselines.turns.alone():
            self.size = round_size(task, baseline, self._draws)

    def timed(
        self, name: str, program: Program | None, pairs: int, enough: Enough
    ) -> tuple[Pair, ...]:
        task = self._task
        venue = ContainedVenue(self._baselines, task, program, Limits(seconds=120))
        try:
            with venue.sides(fresh=False) as sides:
                trial = Trial(task, *sides, self._draws)
                trial.pair(task.timed_case, self.size)
                with venue.alone():
                    return sample_until(trial.pairs(self.size), Budget(pairs, seconds=60), enough)
        except Wrong as wrong:
            raise RuntimeError(f"The {name} of {task.id} fails on this device. {wrong}") from None

    def itself(self) -> tuple[Pair, ...]:
        return self.timed("baseline", None, 60, is_quiet)


def against_itself(task: Task, baselines: Baselines) -> Comparison:
    return Comparison(_Measuring(task, baselines).itself())


def measure(plan: TaskPlan, baselines: Baselines) -> Calibration:
    published = find_task(plan.id)[1]
    assert published.speed
    measuring, clear = _Measuring(published, baselines), published.speed.target * MARGIN
    return Calibration(
        measuring.size,
        itself=measuring.itself(),
        starter=measuring.timed("starter", plan.starter, MIN_SAMPLES, lambda timed: False),
        reference=measuring.timed("reference", plan.reference, 30, lambda timed: timed.low > clear),
    )


class Calibrations:
    def __init__(self, fingerprint: str, baselines: Baselines) -> None:
        self._folder, self._baselines = calibration_folder() / fingerprint, baselines
        self._known: dict[Path, Calibration] = {}
        self._lock = threading.Lock()

    def path(self, plan: TaskPlan) -> Path:
        contents = digest(plan.code, plan.starter, plan.reference)
        return self._folder / f"{plan.id}-{contents[:16]}.json"

    def of(self, plan: TaskPlan, again: bool = False) -> Calibration:
        """Measured on first use. One from a noisy moment serves only the run that made it."""
        path = self.path(plan)
        with self._lock:
            if again or path not in self._known:
                calibration = None if again else _read(path)
                if calibration is None or calibration.noisy:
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
