"""The doctor's own small task, and four answers to it, in any framework. Workers import this."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from autograder.tasks.checks import Close, Data, Holds
from autograder.tasks.frameworks import jnp, tf, torch
from autograder.tasks.spec import Assignment, Player, SpeedTarget, Task

_QUEUED_SECONDS = 0.3
"""Several times the baseline's round."""
_MOST_QUEUED = 16
"""With many more, a framework makes the caller wait, and then the grader's wait isn't tested."""


@dataclass(frozen=True)
class DoctorAnswers:
    """All else that the answers do with a tensor, they do with operators."""

    tensor: Callable[[np.ndarray], Any]
    is_on_gpu: Callable[[Any], bool]

    def row_by_row(self, x: Any) -> Any:
        """Sums the squares slowly, as the baseline."""
        total = x[0] * x[0]
        for index in range(1, len(x)):
            total = total + x[index] * x[index]
        return total

    def at_once(self, x: Any) -> Any:
        return (self.tensor(np.ones((1, len(x)), np.float32)) @ (x * x))[0]

    def leaving_work_queued(self, x: Any) -> Any:
        """Seems as fast as `at_once`, unless the grader waits for products that nobody keeps."""
        matrix, times = _heavy_work(self)
        result, product = self.at_once(x), matrix
        float(result[0])
        for _ in range(times):
            product = product @ matrix
        return result

    def filling_the_memory(self, x: Any) -> None:
        block, held = self.tensor(np.ones(2**26, np.float32)), []
        for number in count():
            held.append(block + number)
            float(held[-1][0])


@cache
def _heavy_work(kit: DoctorAnswers, side: int = 512) -> tuple[Any, int]:
    """Finds a matrix, and how many products with it keep this device busy for long enough."""
    matrix, seconds = kit.tensor(np.eye(side, dtype=np.float32)), []
    for _ in range(3):
        start = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - start)
    times = round(_QUEUED_SECONDS / min(seconds)) + 1
    return (matrix, times) if times <= _MOST_QUEUED else _heavy_work.__wrapped__(kit, 2 * side)


DOCTOR_ANSWERS = {
    "tensorflow": DoctorAnswers(lambda x: tf.identity(x), lambda x: "GPU" in x.device),
    "jax": DoctorAnswers(lambda x: jnp.asarray(x), lambda x: x.device.platform == "gpu"),
    "torch": DoctorAnswers(lambda x: torch.as_tensor(x), lambda x: x.is_cuda),
    "numpy": DoctorAnswers(np.asarray, lambda x: False),
}


def assignment(framework: str, gpu: bool) -> Assignment:
    kit = DOCTOR_ANSWERS[framework]

    def play(answer: Any, inputs: Data) -> dict[str, Any]:
        sums = answer(kit.tensor(inputs["x"]))
        return {"sums": sums, "on_gpu": int(kit.is_on_gpu(sums))}

    def elsewhere(inputs: Data, got: Data) -> str | None:
        return None if got["on_gpu"] == gpu else f"It ran on the {'CPU' if gpu else 'GPU'}."

    task = Task(
        id="doctor",
        title="The doctor's task",
        framework=framework,
        defines="answer",
        points=1,
        cases=({"size": 8},),
        draw=lambda case, size, rng: {"x": rng.integers(-3, 4, (size, 1)).astype(np.float32)},
        drive=lambda answer, case: Player(lambda inputs: play(answer, inputs)),
        baseline=kit.row_by_row,
        checks=(
            Holds("device", "The work was not done on the device.", elsewhere),
            Close("sums", "The sums are wrong.", 1e-3),
        ),
        speed=SpeedTarget(target=3, points=1, sizes=(256,)),
        hints=(),
    )
    return Assignment("doctor", task.title, tasks=(task,))
