"""Calibrations: measuring one on a device, keeping it, and warning of the targets that it changes.

The cache has one folder for each fingerprint, and in it one file for each task.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from pydantic import TypeAdapter

from autograder.files import write_atomically
from autograder.notebooks.program import Program
from autograder.results import Runner
from autograder.runners.contained import TRUSTED_LIMITS, Baselines, ContainedSides, ContainedWorker
from autograder.sandbox.failures import SideFailed
from autograder.tasks.plans import TaskPlan
from autograder.tasks.run_all import RunAll
from autograder.tasks.trial import Draws, Trial, WrongAnswer, new_seed, round_size, sizes_above
from autograder.timing.calibration import MARGIN, Calibration, Goal, is_quiet
from autograder.timing.interval import MIN_SAMPLES
from autograder.timing.pairing import Budget, Comparison, Enough, sample_until

FORMAT_VERSION = 1


@dataclass(frozen=True)
class StoredCalibration:
    schema_version: int
    calibration: Calibration
    hardware: str = ""


_STORED = TypeAdapter(StoredCalibration)


def calibration_folder() -> Path:
    folder = os.environ.get("AUTOGRADER_CALIBRATIONS")
    if folder:
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "inside-fit")


def private_folder(*names: str) -> Path:
    """Makes a folder in the cache that only its owner can enter, or tightens one that exists."""
    folder = calibration_folder()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for name in names:
        folder /= name
        folder.mkdir(0o700, exist_ok=True)
        folder.chmod(0o700)
    return folder.resolve()


def file_name(plan: TaskPlan) -> str:
    return f"{plan.id}-{plan.behaviour[:16]}.json"


def store(path: Path, calibration: Calibration, hardware: str = "") -> None:
    private_folder(path.parent.name)
    stored = StoredCalibration(FORMAT_VERSION, calibration, hardware)
    write_atomically(path, _STORED.dump_json(stored), private=True)


def read(path: Path) -> StoredCalibration | None:
    """Reads a stored calibration. Gives None if it is missing or damaged, to be measured again."""
    try:
        file = _STORED.validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None
    series = (file.calibration.itself, file.calibration.starter, file.calibration.reference)
    whole = all(len(pairs) >= MIN_SAMPLES for pairs in series) and all(
        pair.baseline > 0 and pair.answer > 0 for pairs in series for pair in pairs
    )
    return file if file.schema_version == FORMAT_VERSION and whole else None


def on_all_hardware(plan: TaskPlan) -> dict[str, Calibration]:
    """Finds the newest for each kind of hardware. A cluster's nodes share their home folder."""
    paths = (folder / file_name(plan) for folder in calibration_folder().glob("*/"))
    files = map(read, sorted(filter(os.path.isfile, paths), key=os.path.getmtime))
    return {file.hardware: file.calibration for file in files if file}


_PAIRS = 30
"""At most, for the reference."""
_LONGEST_ROUND = 0.5
"""Seconds. A baseline round that is longer than this grows no further."""
_WORTH_GROWING = 1.15


class _Calibrating:
    def __init__(self, plan: TaskPlan, baselines: Baselines) -> None:
        self._plan, self._baselines = plan, baselines
        self._draws = Draws(plan.task, new_seed())
        self.largest = 0
        """Of the sizes that were timed."""

    def first_size(self) -> int:
        with self._baselines.warm(self._plan) as baseline, self._baselines.device_lock.alone():
            return round_size(self._plan.task, baseline, self._draws)

    def reference(self, size: int) -> Comparison:
        plan, clear = self._plan, _clear_of(self._plan)
        return self._answer("reference", plan.reference, size, _PAIRS, lambda t: t.low > clear)

    def grown(self, size: int) -> tuple[int, Comparison]:
        """Finds the size to time, and times the reference at that size.

        Launches and transfers cost both sides alike, and so hide a speedup. So while the reference
        is short of its targets, rounds grow for as long as that helps it.
        """
        best = self.reference(size)
        for larger in sizes_above(self._plan.task, size, self._draws):
            if best.speedup > _clear_of(self._plan) or best.baseline_seconds > _LONGEST_ROUND:
                break
            timed = self.reference(larger)
            if timed.speedup < _WORTH_GROWING * best.speedup:
                break
            size, best = larger, timed
        return size, best

    def calibration(self, size: int, reference: Comparison) -> Calibration:
        plan = self._plan
        source = ContainedSides(self._baselines, plan, None)
        itself = self._timed("baseline", source, size, 60, is_quiet)
        starter = self._answer("starter", plan.starter, size, MIN_SAMPLES, lambda timed: False)
        return Calibration(size, itself.pairs, starter.pairs, reference.pairs)

    def _answer(
        self, name: str, program: Program, size: int, pairs: int, enough: Enough
    ) -> Comparison:
        plan, pool = self._plan, self._baselines
        run = RunAll(
            program,
            lambda task: ContainedWorker(pool.server, pool.device_lock, plan.code, TRUSTED_LIMITS),
            TRUSTED_LIMITS.seconds,
            plan.task,
        )
        with closing(run):
            source = ContainedSides(pool, plan, lambda: run.kernel(plan.task))
            return self._timed(name, source, size, pairs, enough)

    def _timed(
        self, name: str, source: ContainedSides, size: int, pairs: int, enough: Enough
    ) -> Comparison:
        task, budget = self._plan.task, Budget(pairs, seconds=60)
        self.largest = max(self.largest, size)
        try:
            with source.sides(fresh=False) as sides:
                trial = Trial(task, *sides, self._draws)
                trial.pair(task.timed_case, size)
                with source.alone():
                    timed = (trial.pair(task.timed_case, size) for _ in count())
                    return Comparison(sample_until(timed, budget, enough))
        except WrongAnswer as wrong:
            raise RuntimeError(f"The {name} of {task.id} fails on this device. {wrong}") from None


def _clear_of(plan: TaskPlan) -> float:
    """Gives the speedup above which the reference leaves every step standing."""
    speeds = filter(None, (plan.published.speed, plan.task.speed))
    return MARGIN * max(speed.all_steps[-1].target for speed in speeds)


def measure(plan: TaskPlan, baselines: Baselines) -> Calibration:
    assert plan.task.speed
    measuring, last = _Calibrating(plan, baselines), plan.task.speed.sizes[-1]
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
    """Says whether it was measured for lower targets than a course has since set."""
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
        """Reads or measures one. One from a noisy moment serves only the run that made it."""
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


def free_points(plan: TaskPlan, goal: Goal) -> str:
    """Warns of the points that waived steps give away. Without any, the text is empty."""
    assert plan.task.speed
    steps = zip(goal.steps, plan.task.speed.all_steps, strict=True)
    points = sum(step.points for own, step in steps if own.waived)
    if not points:
        return ""
    return (
        f"Every right answer gets those speed points ({points:g}), however slow it is. "
        "To avoid that, set its speed_points to 0 in course.toml, or grade on other hardware."
    )


def warnings_before_release(plans: Iterable[TaskPlan]) -> Iterator[str]:
    unknown = []
    for plan in (plan for plan in plans if plan.task.speed and plan.task.speed.points):
        calibrations = on_all_hardware(plan)
        if not calibrations:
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
