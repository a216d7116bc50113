"""Tracing one training step as a plain graph, and running it with and without the profiler."""

import functools
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import keras
import tensorflow as tf

from autograder.errors import InputError, cause_of
from autograder.explain.profile import timeline
from autograder.explain.profile.machine import repeat
from autograder.explain.profile.marks import Marks
from autograder.explain.profile.result import Profile
from autograder.explain.profile.tally import tally
from autograder.frameworks import internals
from autograder.text import printable

_LEAST_ALLOWANCE = 1.0
"""Seconds left for the steps, however long tracing took."""
_MOST_PLAIN = 200
"""TensorFlow needs about 100 steps to learn which ops are too small for another thread."""
_MOST_PROFILED = 7
_UNSTEADY = 1.5
_ONE_MACHINE = (
    tf.distribute.MirroredStrategy,
    tf.distribute.OneDeviceStrategy,
    tf.distribute.experimental.CentralStorageStrategy,
)


def measure(model: Any, batch: Any, seconds: float) -> Profile:
    """Profile `model.train_step(batch)`. This trains the model: the caller puts its state back.

    It aims to take `seconds`, but always traces the step and runs it twice. It raises `InputError`
    for a step that can't run as a graph, and for a strategy that spans machines.
    """
    deadline = time.perf_counter() + seconds
    marks = Marks()
    step = _traced(model, batch, marks)
    notes = _mode_notes(model, marks)

    context = internals.find("context")
    with context.collect_graphs() if context else nullcontext([]) as graphs:
        try:
            (first,) = repeat(step, 0, least=1, most=1)
        except tf.errors.OpError as error:
            raise _not_a_graph(error) from error
    graph = {
        node.name: node
        for one in graphs
        for nodes in (*(function.node_def for function in one.library.function), one.node)
        for node in nodes
    }

    left = max(deadline - time.perf_counter(), _LEAST_ALLOWANCE)
    time_steps = functools.partial(repeat, step, left / 2, least=1, most=_MOST_PLAIN)
    plain = list(time_steps()) if first < left else []
    # Reading the record takes longer than making it.
    recorded = _record(step, left / 4, graph, notes)
    if not plain and (recorded is None or recorded.seconds < left):
        plain = list(time_steps())  # The first step was slow only because it optimised the graph.
    plain = plain[len(plain) // 2 :]
    if len(plain) > 2 and statistics.median(plain) > _UNSTEADY * min(plain):
        notes.append(
            "The step's time varied a lot. If other programs were running, the step is faster on "
            "a quiet machine, and so closer to the limit."
        )
    if recorded is None:
        typical = statistics.median(plain)
        return Profile(typical, 0.0, 0.0, 0.0, typical, [], [], None, notes)
    if not plain:
        notes.append("There was time for few steps, so the step was timed with the profiler on.")
    if recorded.on_gpu:
        notes.append("These are the times of the GPU's kernels. This was never tested on a GPU.")
    replicas = model.distribute_strategy.num_replicas_in_sync
    if replicas > 1:
        notes.append(f"There is no limit, because the step runs on {replicas} devices at once.")
    unprofiled = statistics.median(plain) if plain else None
    return tally(recorded, marks, graph, unprofiled, notes, with_limit=replicas == 1)


def check_strategy(model: Any) -> None:
    strategy = model.distribute_strategy
    if not isinstance(strategy, _ONE_MACHINE) and "Default" not in type(strategy).__name__:
        raise InputError(
            f"A step can't be profiled under {type(strategy).__name__}, because it may wait for "
            "other machines. Build the model without the strategy to profile it."
        )


def _traced(model: Any, batch: Any, marks: Marks) -> Callable[[], object]:
    check_strategy(model)
    strategy = model.distribute_strategy
    batch = tf.nest.map_structure(_as_input, batch)

    @tf.function
    @tf.autograph.experimental.do_not_convert
    def step(data: Any) -> Any:
        return strategy.run(model.train_step, args=(data,))

    eagerly = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(False)
    try:
        # Under a strategy, `fit` makes the variables before it traces.
        model._maybe_symbolic_build(data_batch=strategy.experimental_local_results(batch)[0])
        is_stock = type(model).train_step is keras.Model.train_step
        if is_stock and model.built and model.optimizer and not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)  # Or the step would be traced twice.
        with marks.written():
            traced = step.get_concrete_function(batch)
    except Exception as error:
        raise _not_a_graph(error) from error
    finally:
        tf.config.run_functions_eagerly(eagerly)
    marks.follow_calls(traced.graph)
    return functools.partial(traced, batch)


def _as_input(part: Any) -> Any:
    if part is None or isinstance(part, tf.experimental.Optional):
        return None
    is_ready = tf.is_tensor(part) or isinstance(part, tf.distribute.DistributedValues)
    return part if is_ready else tf.convert_to_tensor(part)


def _not_a_graph(error: Exception) -> InputError:
    return InputError(
        "The training step can't be profiled, because it fails on this batch as a plain graph, "
        f"as with run_eagerly=False and jit_compile=False. {printable(cause_of(error))}"
    )


def _mode_notes(model: Any, marks: Marks) -> list[str]:
    if model.run_eagerly or tf.config.functions_run_eagerly():
        return [
            "The model runs eagerly, but this is its step as a plain graph. Eager code runs nearly "
            "the same ops, with Python's time between them."
        ]
    if model.jit_compile or marks.dropped_xla:
        return [
            "The model uses XLA, but this is its step as a plain graph. XLA merges "
            "the ops of several layers, so its times are different."
        ]
    return []


def _record(
    step: Callable[[], object], seconds: float, graph: dict[str, Any], notes: list[str]
) -> timeline.Timeline | None:
    def marked() -> None:
        with tf.profiler.experimental.Trace(timeline.STEP):
            list(repeat(step, 0, least=1, most=1))

    if internals.find("xplane") is None:
        notes.append("This version of TensorFlow can't read its profiler's files.")
        return None
    spaces: list[Any] = []
    try:
        with timeline.recording(spaces.append):
            list(repeat(marked, seconds, least=1, most=_MOST_PROFILED))
    except tf.errors.AlreadyExistsError:
        notes.append(
            "TensorFlow's profiler is already running, and it can't run twice. Stop it with "
            "tf.profiler.experimental.stop() to get the time by layer."
        )
        return None
    recorded = timeline.read(spaces[0], graph.keys()) if spaces else None
    if recorded is None:
        notes.append("TensorFlow's profiler recorded no ops. Another profiler may be running.")
    return recorded
