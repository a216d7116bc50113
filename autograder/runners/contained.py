"""Sides that run in contained workers, while the clock stays in this process."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import asdict, replace

from autograder.engine.stage import Outcome, Side
from autograder.engine.trial import blame_answer
from autograder.intake.records import Program
from autograder.runners.turns import Turns
from autograder.sandbox.launcher import ForkServer
from autograder.sandbox.watch import Limits
from autograder.sandbox.worker import Reply, Worker
from autograder.tasks.catalog import find_task
from autograder.tasks.checks import Data
from autograder.tasks.spec import Case, Task
from autograder.timing.pairing import Budget

_BASELINE_LIMITS = Limits(seconds=300, memory_mb=16384, output_mb=200)
_BASELINE_GROWTH_MB = 300


class WorkerSide:
    """The answer that `program` defines, or without one the baseline."""

    def __init__(
        self, server: ForkServer, turns: Turns, task: Task, program: Program | None, limits: Limits
    ) -> None:
        self._turns, self._busy, self._is_answer = turns, threading.Lock(), program is not None
        statements = program and [asdict(statement) for statement in program.statements]
        with turns.shared(), ExitStack() as undo:
            self.worker = undo.enter_context(Worker(server, limits))
            self.worker.request({"do": "load", "task": task.id, "statements": statements})
            undo.pop_all()

    def _round(self, action: str, case: Case, seed: int, inputs: Data) -> Reply:
        with self._turns.shared(), self._busy:
            self.worker.request({"do": "prepare", "case": case, "seed": seed}, more_follows=True)
            reply = self.worker.request({"do": action}, inputs)
            if self._is_answer:
                self.worker.check_totals()
            return reply

    def run(self, case: Case, seed: int, inputs: Data) -> Outcome:
        reply = self._round("play", case, seed, inputs)
        return Outcome(reply.arrays, reply.seconds)

    def observe(self, case: Case, seed: int, inputs: Data) -> dict[str, int]:
        return self._round("observe", case, seed, inputs).body

    def close(self) -> None:
        with self._turns.shared():
            self.worker.close()


class _Warm:
    def __init__(self, side: WorkerSide) -> None:
        self.side, self.users = side, 0
        self.settled_mb: float | None = None


class Baselines:
    """One warm baseline worker for each task of the assignment at hand, shared by all students.

    What is shared is its tracing. Every round that it plays has inputs of its own.
    """

    def __init__(self, server: ForkServer, turns: Turns) -> None:
        self.server, self.turns = server, turns
        self._warm: dict[str, _Warm] = {}
        self._lock = threading.Lock()

    def new(self, task: Task) -> WorkerSide:
        return WorkerSide(self.server, self.turns, task, None, _BASELINE_LIMITS)

    @contextmanager
    def warm(self, task: Task) -> Iterator[WorkerSide]:
        with self.turns.shared(), self._lock:
            related = {sibling.id for sibling in find_task(task.id)[0].tasks}
            for id in set(self._warm) - related:
                if not self._warm[id].users:
                    self._warm.pop(id).side.close()
            if task.id not in self._warm:
                self._warm[task.id] = _Warm(self.new(task))
            warm = self._warm[task.id]
            warm.users += 1
        try:
            yield warm.side
        finally:
            self._release(task.id, warm)

    def _release(self, id: str, warm: _Warm) -> None:
        with self.turns.shared(), self._lock:
            warm.users -= 1
            memory = warm.side.worker.memory_mb()
            warm.settled_mb = warm.settled_mb or memory
            # A baseline that retraces leaks, and would get slower from student to student.
            if memory > warm.settled_mb + _BASELINE_GROWTH_MB and self._warm.get(id) is warm:
                del self._warm[id]
            if not warm.users and self._warm.get(id) is not warm:
                warm.side.close()

    def discard(self) -> None:
        """After a fault. One that is in use is closed by its last user."""
        with self.turns.shared(), self._lock:
            for warm in self._warm.values():
                if not warm.users:
                    warm.side.close()
            self._warm.clear()


class ContainedVenue:
    budgets = (Budget(pairs=30, seconds=15),) * 4

    def __init__(
        self, baselines: Baselines, task: Task, program: Program | None, limits: Limits
    ) -> None:
        self._baselines, self._task, self._program = baselines, task, program
        self._limits = limits
        if baselines.server.setting.card:  # CUDA's libraries alone take gigabytes.
            self._limits = replace(limits, memory_mb=limits.memory_mb + 4096)

    @contextmanager
    def sides(self, fresh: bool) -> Iterator[tuple[Side | None, Side]]:
        pool, task = self._baselines, self._task
        with ExitStack() as workers:
            baseline = None
            if task.baseline and fresh:
                baseline = workers.enter_context(closing(pool.new(task)))
            elif task.baseline:
                baseline = workers.enter_context(pool.warm(task))
            with blame_answer():
                answer = WorkerSide(pool.server, pool.turns, task, self._program, self._limits)
            yield baseline, workers.enter_context(closing(answer))

    def alone(self) -> AbstractContextManager[None]:
        return self._baselines.turns.alone()
