"""What is inside a step: the input alone, and the step with one cost after another gone."""

import math
import statistics
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from autograder.explain.epochs import epochs_of
from autograder.explain.measurements import Scan, Split, Stopwatch
from autograder.explain.pipeline import tensors
from autograder.explain.training import Training
from autograder.frameworks import internals
from autograder.probes import observe
from autograder.timing import sync_devices

LONG_STEP = 0.05
"""Seconds. Dispatch takes about a millisecond, which is lost in the noise of a longer step."""
_CANDIDATES = 9
"""Batches held in memory, of which the one of middle size stands for all."""
_BURST = 0.02


@dataclass(frozen=True)
class Held:
    """A few batches in memory, smallest first."""

    batches: list[Any]
    spec: Any = None
    """The element spec of the user's data. With it, nothing is traced again."""

    @property
    def typical(self) -> Any:
        return self.batches[len(self.batches) // 2]

    def repeated(self, count: int = -1) -> Any:
        data = tf.data.Dataset.from_tensors(self.typical).repeat(count)
        if self.spec is None:
            return data
        return tf.data.experimental.from_variant(tf.data.experimental.to_variant(data), self.spec)


def scan_input(training: Training, seconds: float, to_find_end: float = 0) -> tuple[Scan, Held]:
    """Read the data as `fit` would. The first epoch may take `to_find_end` seconds longer."""
    epochs = epochs_of(training)
    waits: tuple[list[float], list[float]] = [], []
    seen: list[Hashable] = []
    held: list[Any] = []
    length, cut = None, False
    deadline = math.inf
    with closing(epochs):
        for epoch in training.epochs:
            with epochs.catch_stop_iteration():
                for step, _, iterator in epochs:
                    start = time.perf_counter()
                    batch = next(iterator)
                    waits[step > 0].append(time.perf_counter() - start)
                    seen.append(shapes(batch))
                    if len(held) < _CANDIDATES:
                        held.append(batch)
                    deadline = min(deadline, time.perf_counter() + seconds)
                    if time.perf_counter() > deadline + to_find_end and len(seen) > 2:
                        cut = True
                        break
            if epoch == training.epochs.start and not cut:
                length, to_find_end = len(seen), 0
            if time.perf_counter() > deadline and len(seen) > 2:
                break
    first, later = waits
    scan = Scan(
        statistics.fmean(first[1:] or first), statistics.fmean(later or [0]), tuple(seen), length
    )
    held.sort(key=lambda batch: sum(map(math.prod, shapes(batch))))
    return scan, Held(held, epochs._get_iterator().element_spec)


def shapes(batch: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(part.shape) for part in tensors(batch))


def split_step(
    training: Training, held: Held, seconds: float, may_trace: bool, notes: list[str]
) -> Split:
    """Each difference between two ways to run the step is the cost of what one of them lacks."""
    as_given = median_seconds(step_on(training, held), seconds / 3)
    called = as_given
    if training.eager:
        training = training.in_graph()
        why = "The budget was too short to trace the step"
        if may_trace:
            try:
                called = min(median_seconds(step_on(training, held), seconds / 3), as_given)
                why = ""
            except Exception as error:
                why = f"The step does not run as a graph ({type(error).__name__})"
        if why:
            notes.append(f"{why}, so eager includes its arithmetic.")
            return Split(compute=0.0, eager=as_given)
    steps = training.settings["steps_per_execution"]
    if called / steps > LONG_STEP or not may_trace:
        run, steps, seconds = step_on(training, held, warm=False), 1, 0
    else:
        run = _graph_loop(training, held, math.ceil(_BURST * steps / called))
        run()
    with _timing_python() as in_python:
        start = time.perf_counter()
        measured = median_seconds(run, seconds / 3) * steps
        looped = min(measured, called) if seconds else called
        python = looped * min(sum(in_python) / (time.perf_counter() - start), 1)
    return Split(
        compute=looped - python, dispatch=called - looped, eager=as_given - called + python
    )


def step_on(training: Training, held: Held, warm: bool = True) -> Callable[[], int]:
    """A function that makes one call of the training's step, as `fit` would."""
    training.install()
    function, iterator = training.model.train_function, _batches(training, held)

    def step() -> int:
        tf.nest.map_structure(np.asarray, function(iterator))
        return 1

    if warm:
        step()
    return step


def _batches(training: Training, held: Held) -> Any:
    strategy = training.model.distribute_strategy
    return iter(strategy.experimental_distribute_dataset(held.repeated()))


def _graph_loop(training: Training, held: Held, steps: int) -> Callable[[], int]:
    """`steps` steps in one call, around the graph that has been traced already."""
    batch = next(_batches(training, held))

    def body(done: Any, batch: Any) -> Any:
        training.model.train_function(iter([batch]))
        return done + 1, batch

    @tf.function(autograph=False)
    def loop(batch: Any) -> Any:
        return tf.while_loop(lambda done, _: done < steps, body, (0, batch), parallel_iterations=1)[
            0
        ]

    def run() -> int:
        done = int(loop(batch))
        sync_devices()
        return done

    return run


def median_seconds(run: Callable[[], int], seconds: float) -> float:
    """Of one step, without stalls. `run` returns how many steps it made."""
    deadline = time.perf_counter() + seconds
    bursts: list[float] = []
    with observe() as seen:
        watch = Stopwatch(seen)
        while not bursts or time.perf_counter() < deadline:
            steps, end = run(), time.perf_counter() + _BURST / 2
            while time.perf_counter() < min(end, deadline):
                steps += run()
            bursts.append(watch.lap().unstalled / steps)
    return max(statistics.median(bursts), 1e-9)


@contextmanager
def _timing_python() -> Iterator[list[float]]:
    """The seconds of each call that a graph makes back into Python, as `tf.py_function` does."""
    calls: list[float] = []

    def timing(original: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            try:
                return original(*arguments)
            finally:
                calls.append(time.perf_counter() - start)

        return timed

    with internals.wrapped("call_python", timing):
        yield calls
