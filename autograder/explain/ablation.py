"""What is inside a step: the input alone, and the step with one cost after another gone."""

import math
import statistics
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from typing import Any
from unittest.mock import patch

import tensorflow as tf
from keras.src.utils.python_utils import pythonify_logs
from tensorflow.python.ops import script_ops

from autograder.explain.measurements import Scan, Split, Stopwatch
from autograder.explain.sampling import Epochs
from autograder.explain.sources import opened
from autograder.explain.training import Training
from autograder.probes import observe
from autograder.timing import sync_devices

_CANDIDATES = 9
"""Batches held in memory, of which the one of middle size stands for all."""
_LONG_STEP = 0.05
"""Seconds. Dispatch takes about a millisecond, which is lost in the noise of a longer step."""
_BURST = 0.02
_DATA_ARGUMENTS = (
    "x",
    "y",
    "sample_weight",
    "batch_size",
    "steps_per_epoch",
    "shuffle",
    "class_weight",
)


def scan_input(training: Training, seconds: float) -> tuple[Scan, Any]:
    """Read the data as `fit` would. Also returns a dataset that repeats one typical batch."""
    epochs = Epochs(
        distribute_strategy=tf.distribute.get_strategy(),
        **{name: opened(training.arguments[name]) for name in _DATA_ARGUMENTS},
    )
    waits: tuple[list[float], list[float]] = [], []
    shapes: list[Hashable] = []
    held: list[Any] = []
    length = None
    deadline = math.inf
    with closing(epochs):
        for epoch in training.epochs:
            with epochs.catch_stop_iteration():
                for step, _, iterator in epochs:
                    start = time.perf_counter()
                    batch = next(iterator)
                    waits[step > 0].append(time.perf_counter() - start)
                    shapes.append(_shapes(batch))
                    if len(held) < _CANDIDATES:
                        held.append(batch)
                    deadline = min(deadline, time.perf_counter() + seconds)
                    if time.perf_counter() > deadline and len(shapes) > 2:
                        break
            if time.perf_counter() > deadline and len(shapes) > 2:
                break
            if epoch == training.epochs.start:
                length = len(shapes)
    first, later = waits
    scan = Scan(
        statistics.fmean(first[1:] or first), statistics.fmean(later or [0]), tuple(shapes), length
    )
    held.sort(key=lambda batch: sum(map(math.prod, _shapes(batch))))
    repeated = tf.data.Dataset.from_tensors(held[len(held) // 2]).repeat()
    # With the user's own element spec, so that nothing is traced again.
    variant = tf.data.experimental.to_variant(repeated)
    return scan, tf.data.experimental.from_variant(variant, epochs._get_iterator().element_spec)


def _shapes(batch: Any) -> tuple[tuple[int, ...], ...]:
    parts = tf.nest.flatten(batch, expand_composites=True)
    return tuple(tuple(part.shape) for part in parts if part is not None)


def split_step(training: Training, repeated: Any, seconds: float, notes: list[str]) -> Split:
    """Each difference between two ways to run the step is the cost of what one of them lacks."""
    as_given = _seconds_per_call(training, repeated, seconds / 3)
    called = as_given
    if training.eager:
        training = training.in_graph()
        try:
            called = min(_seconds_per_call(training, repeated, seconds / 3), as_given)
        except Exception as error:
            notes.append(
                f"The step does not run as a graph ({type(error).__name__}), so its arithmetic "
                "could not be told from the cost of eager execution."
            )
            return Split(compute=0.0, eager=as_given)
    steps = training.settings["steps_per_execution"]
    with _timing_python() as in_python:
        start = time.perf_counter()
        if called / steps > _LONG_STEP:
            looped = called
            _seconds_per_call(training, repeated, 0)
        else:
            loop = _graph_loop(training, next(iter(repeated)), math.ceil(_BURST * steps / called))
            loop()
            in_python.clear()
            start = time.perf_counter()
            looped = min(_median_seconds(loop, seconds / 3) * steps, called)
        python = looped * min(sum(in_python) / (time.perf_counter() - start), 1)
    return Split(
        compute=looped - python, dispatch=called - looped, eager=as_given - called + python
    )


def _seconds_per_call(training: Training, repeated: Any, seconds: float) -> float:
    training.install()
    iterator = iter(repeated)

    def step() -> int:
        pythonify_logs(training.model.train_function(iterator))
        return 1

    step()
    return _median_seconds(step, seconds)


def _graph_loop(training: Training, batch: Any, steps: int) -> Callable[[], int]:
    """`steps` steps in one call, around the graph that has been traced already."""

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


def _median_seconds(run: Callable[[], int], seconds: float) -> float:
    """Of one step, without stalls. `run` returns how many steps it made."""
    deadline = time.perf_counter() + seconds
    bursts: list[float] = []
    with observe() as seen:
        watch = Stopwatch(seen)
        while not bursts or time.perf_counter() < deadline:
            steps, end = run(), time.perf_counter() + _BURST / 2
            while time.perf_counter() < end and seconds:
                steps += run()
            bursts.append(watch.lap().unstalled / steps)
    return max(statistics.median(bursts), 1e-9)


@contextmanager
def _timing_python() -> Iterator[list[float]]:
    """The seconds of each call that a graph makes back into Python, as `tf.py_function` does."""
    calls: list[float] = []
    original = script_ops.FuncRegistry.__call__

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        try:
            return original(*arguments)
        finally:
            calls.append(time.perf_counter() - start)

    with patch.object(script_ops.FuncRegistry, "__call__", timed):
        yield calls
