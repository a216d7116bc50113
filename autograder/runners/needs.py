"""An answer's limits on one device: the instructor's, or more if the reference needs much there."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from autograder.results import MemoryResult
from autograder.runners.baselines import TRUSTED_LIMITS, Baselines, ContainedVenue
from autograder.runners.contained import Contained
from autograder.sandbox.watch import Limits, Usage
from autograder.tasks.plans import TaskPlan
from autograder.tasks.run_all import RunAll
from autograder.tasks.trial import Draws, Trial, new_seed

_ROOM = {"seconds": 4, "memory_mb": 2, "processes": 2, "threads": 2}
"""An answer may use this many times what the reference does."""


def fitted(limits: Limits, needs: Usage) -> Limits:
    """A limit that the instructor has set below its default stays as it is."""
    raised = {
        name: max(getattr(limits, name), round(factor * getattr(needs, name)))
        for name, factor in _ROOM.items()
        if getattr(limits, name) >= getattr(Limits, name)
    }
    return replace(limits, **raised)


class Needs:
    """What the references use on one device. Each is measured once, when an answer needs that."""

    def __init__(self, baselines: Baselines) -> None:
        self._baselines, self._lock = baselines, threading.Lock()
        self._known: dict[str, Usage] = {}
        self._peaks: dict[str, MemoryResult] = {}

    def known(self, plan: TaskPlan) -> Usage:
        return self._known.get(plan.key, Usage())

    def measure(self, plan: TaskPlan, size: int | None) -> None:
        """`size` is that of the timed rounds, if there are any."""
        with self._lock:
            if plan.key not in self._known:
                self._known[plan.key] = self._of_the_reference(plan, size)

    def memory(self, plan: TaskPlan) -> MemoryResult:
        """How the reference does on the task's memory target."""
        with self._lock:
            if plan.key not in self._peaks:
                with self._reference(plan, []) as trial:
                    for case in plan.task.cases:
                        trial.check(case)
                    self._peaks[plan.key] = trial.memory()
            return self._peaks[plan.key]

    def _of_the_reference(self, plan: TaskPlan, size: int | None) -> Usage:
        task = plan.task
        started: list[Contained] = []
        with self._reference(plan, started) as trial:
            for case in (*task.cases, *plan.hidden, *([task.memory.case] if task.memory else [])):
                trial.check(case)
            if size:
                trial.pair(task.timed_case, size)
        return Usage.most_of(side.worker.peak for side in started)

    @contextmanager
    def _reference(self, plan: TaskPlan, started: list[Contained]) -> Iterator[Trial]:
        pool, task = self._baselines, plan.task

        def start(task: object) -> Contained:
            started.append(Contained(pool.server, pool.turns, plan.code, TRUSTED_LIMITS))
            return started[-1]

        run = RunAll(plan.reference, start, TRUSTED_LIMITS.seconds, task)
        venue = ContainedVenue(pool, plan, lambda: run.kernel(task))
        with closing(run), venue.sides(fresh=False) as sides:
            yield Trial(task, *sides, Draws(task, new_seed()))
