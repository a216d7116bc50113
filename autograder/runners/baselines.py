"""The warm baselines of one slot, and the pairing of one of them with an answer."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager

from autograder.runners.contained import Contained
from autograder.runners.turns import Turns
from autograder.sandbox.launcher import ForkServer
from autograder.sandbox.watch import Limits
from autograder.tasks.plans import TaskPlan
from autograder.tasks.stage import Side
from autograder.tasks.trial import blame_answer
from autograder.timing.pairing import Budget

TRUSTED_LIMITS = Limits(seconds=1800, memory_mb=16384, processes=1024, threads=8192, output_mb=200)
"""For the instructor's code. On a card that is newer than its framework, the driver compiles each
kernel at its first use, and TensorFlow warns that this can take half an hour."""
_BASELINE_GROWTH_MB = 300


class _Warm:
    def __init__(self, side: Contained) -> None:
        self.side, self.users = side, 0
        self.settled_mb: float | None = None


class Baselines:
    """One warm baseline worker for each task of the assignment at hand, shared by all students.

    What is shared is its tracing. Every round that it plays has inputs of its own.
    """

    def __init__(self, server: ForkServer, turns: Turns) -> None:
        self.server, self.turns = server, turns
        self._warm: dict[tuple[str, str], _Warm] = {}
        self._lock = threading.Lock()

    def new(self, plan: TaskPlan) -> Contained:
        with ExitStack() as undo:
            side = Contained(self.server, self.turns, plan.code, TRUSTED_LIMITS, is_baseline=True)
            undo.callback(side.close)
            side.take(plan.id, answer=False)
            undo.pop_all()
            return side

    @contextmanager
    def warm(self, plan: TaskPlan) -> Iterator[Contained]:
        key = plan.code.digest, plan.id
        with self.turns.shared(), self._lock:
            for other in [other for other in self._warm if other[0] != key[0]]:
                if not self._warm[other].users:
                    self._warm.pop(other).side.close()
            if key not in self._warm:
                self._warm[key] = _Warm(self.new(plan))
            warm = self._warm[key]
            warm.users += 1
        try:
            yield warm.side
        finally:
            self._release(key, warm)

    def _release(self, key: tuple[str, str], warm: _Warm) -> None:
        with self.turns.shared(), self._lock:
            warm.users -= 1
            memory = warm.side.worker.memory_mb()
            warm.settled_mb = warm.settled_mb or memory
            # A baseline that retraces leaks, and would get slower from student to student.
            if memory > warm.settled_mb + _BASELINE_GROWTH_MB and self._warm.get(key) is warm:
                del self._warm[key]
            if not warm.users and self._warm.get(key) is not warm:
                warm.side.close()

    def discard(self) -> None:
        """After a fault. One that is in use is closed by its last user."""
        with self.turns.shared(), self._lock:
            for warm in self._warm.values():
                if not warm.users:
                    warm.side.close()
            self._warm.clear()


class ContainedVenue:
    """`kernel` gives a worker whose cells have run. Without it, the answer is another baseline."""

    budgets = (Budget(pairs=30, seconds=15),) * 4

    def __init__(
        self, baselines: Baselines, plan: TaskPlan, kernel: Callable[[], Contained] | None
    ) -> None:
        self._baselines, self._plan, self._kernel = baselines, plan, kernel

    @contextmanager
    def sides(self, fresh: bool) -> Iterator[tuple[Side | None, Side]]:
        pool, plan = self._baselines, self._plan
        with ExitStack() as workers:
            answer = self._kernel() if self._kernel else pool.new(plan)
            workers.callback(answer.close)
            if self._kernel:
                with blame_answer():
                    answer.take(plan.id, answer=True)
            baseline = None
            if plan.task.baseline:
                baseline = workers.enter_context(
                    closing(pool.new(plan)) if fresh else pool.warm(plan)
                )
            yield baseline, answer

    def alone(self) -> AbstractContextManager[None]:
        return self._baselines.turns.alone()
