"""A side in this very process: convenient and portable, but it trusts the code that it times."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from autograder.tasks.checks import Data, as_data
from autograder.tasks.spec import Case, Task
from autograder.tasks.stage import Locate, Outcome, Stage, failure_of


class LocalSide:
    def __init__(self, task: Task, function: Any, locate: Locate = lambda file, line: "") -> None:
        self._stage, self._locate = Stage(task, function), locate

    @contextmanager
    def _prepared(self, case: Case, seed: int) -> Iterator[None]:
        try:
            self._stage.prepare(case, seed)
            yield
        except (Exception, SystemExit) as error:
            raise failure_of(error, self._locate) from error

    def run(self, case: Case, seed: int, inputs: Data) -> Outcome:
        own = as_data(inputs)  # A side that changes its inputs must not change the other's.
        with self._prepared(case, seed):
            start = time.perf_counter()
            results = self._stage.play(own)
            return Outcome(results, time.perf_counter() - start)

    def observe(self, case: Case, seed: int, inputs: Data) -> dict[str, int]:
        with self._prepared(case, seed):
            return self._stage.observe(as_data(inputs))
