"""An answer's limits on one device: the instructor's, or more if the reference needs much there."""

import threading
from contextlib import closing
from dataclasses import replace

from autograder.assignments.plans import TaskPlan
from autograder.engine.run_all import RunAll
from autograder.engine.trial import Draws, Trial, new_seed
from autograder.runners.baselines import TRUSTED_LIMITS, Baselines, ContainedVenue
from autograder.runners.contained import Contained
from autograder.sandbox.watch import Limits, Usage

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

    def known(self, plan: TaskPlan) -> Usage:
        return self._known.get(plan.key, Usage())

    def measure(self, plan: TaskPlan, size: int | None) -> None:
        """`size` is that of the timed rounds, if there are any."""
        with self._lock:
            if plan.key not in self._known:
                self._known[plan.key] = self._of_the_reference(plan, size)

    def _of_the_reference(self, plan: TaskPlan, size: int | None) -> Usage:
        pool, task = self._baselines, plan.task
        started: list[Contained] = []

        def start(task: object) -> Contained:
            started.append(Contained(pool.server, pool.turns, plan.code, TRUSTED_LIMITS))
            return started[-1]

        run = RunAll(plan.reference, start, TRUSTED_LIMITS.seconds, task)
        venue = ContainedVenue(pool, plan, lambda: run.kernel(task))
        with closing(run), venue.sides(fresh=False) as sides:
            trial = Trial(task, *sides, Draws(task, new_seed()))
            for case in (*task.cases, *plan.hidden):
                trial.check(case)
            if size:
                trial.pair(task.timed_case, size)
        return Usage.most_of(side.worker.peak for side in started)
