"""A side in this very process: convenient and portable, but it trusts the code that it times."""

import gc
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from autograder.engine.judge import judge
from autograder.engine.scoring import as_untouched
from autograder.engine.stage import Locate, Outcome, Side, Stage, failure_of, own_answer
from autograder.engine.trial import new_seed
from autograder.errors import InputError
from autograder.grading.versions import require_versions
from autograder.results import TaskResult
from autograder.tasks.checks import Data, as_data
from autograder.tasks.frameworks import keras, tf
from autograder.tasks.spec import Case, Task
from autograder.timing.calibration import Goal
from autograder.timing.pairing import Budget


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


class LocalVenue:
    budgets = (Budget(pairs=40, seconds=3),)

    def __init__(self, task: Task, answer: Any, locate: Locate) -> None:
        self._sides = (
            task.baseline and LocalSide(task, task.baseline),
            LocalSide(task, own_answer(task, answer), locate),
        )

    def sides(self, fresh: bool) -> AbstractContextManager[tuple[Side | None, Side]]:
        return nullcontext(self._sides)

    @contextmanager
    def alone(self) -> Iterator[None]:
        # A full collection over all of TensorFlow's objects would cost some round 0.3 s.
        gc.freeze()
        try:
            yield
        finally:
            gc.unfreeze()


@contextmanager
def _full_precision() -> Iterator[None]:
    """TF32, the default on recent GPUs, is coarser than the tolerances."""
    was_on = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_on)


def judge_here(task: Task, answer: Any, locate: Locate, untouched: bool) -> TaskResult:
    """On the public cases, against the published target."""
    require_versions(tf.version.VERSION, keras.version())
    if (backend := keras.backend.backend()) != "tensorflow":
        raise InputError(
            f"Keras is running on {backend}, but this course needs TensorFlow. Set the environment "
            "variable KERAS_BACKEND to tensorflow, and restart the kernel."
        )
    speed = task.speed
    goal = Goal(speed.target, speed.stretch, speed.check_size) if speed else None
    if goal and untouched and task.timed_case in task.cases:
        # The starter is as slow as the baseline at any size, so don't make the student wait.
        goal = replace(goal, size=task.timed_case["size"])
    with _full_precision():
        result = judge(task, goal, (), LocalVenue(task, answer, locate), new_seed())
    if result.needs_review:
        advice = "Close other programs and check again, or win by a wider margin."
        result = replace(result, message=f"{result.message} {advice}")
    return as_untouched(result) if untouched else result
