"""For each cause, the code to show and, where it can be done for the user, the same change made."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import tensorflow as tf
from keras.src.trainers.data_adapters import array_data_adapter, array_slicing

from autograder.explain.evidence import Diagnosis
from autograder.explain.report import Cause
from autograder.explain.sources import has_stage, stages
from autograder.explain.training import Training, are_arrays

_STEPS_PER_EXECUTION = 64
_VALIDATION_BATCH = 1024
_CACHED_BATCHES = 16
_WORKERS = 4
_REMAKE = "model.make_train_function(force=True)\nmodel.make_test_function(force=True)"


@dataclass(frozen=True)
class Fix:
    code: str
    apply: Callable[[], Training] | None = None
    """None where the fix needs a change to the user's own code."""
    extra_seconds: float = 0.0
    """What the fixed training pays once, and a short trial leaves out."""


def fix_for(cause: Cause, training: Training, found: Diagnosis) -> Fix:
    return _FIXES[cause](training, found)


def _fit(data: str, training: Training, **changes: Any) -> str:
    shown = ", ".join(f"{name}={value}" for name, value in changes.items())
    return f"model.fit({data}, epochs={training.epochs.stop}, {shown})"


def _data_names(training: Training) -> str:
    return "x" if training.arguments["y"] is None else "x, y"


def _epoch_setup(training: Training, found: Diagnosis) -> Fix:
    x, batches = training.arguments["x"], found.batches
    call = _fit("data", training, steps_per_epoch=batches, shuffle=False)
    once = "# Build one iterator for the whole training.\n"
    if training.on_arrays:
        return _repeated_arrays(training, once, call, batches)
    if isinstance(x, tf.data.Dataset) and not training.arguments["steps_per_epoch"]:
        code = f"{once}data = x.repeat()\n{call}"
        if found.projection.at_least:
            return Fix(code)
        return Fix(code, lambda: training.with_arguments(x=x.repeat(), steps_per_epoch=batches))
    merged = min(found.plan.epochs, 10)
    return Fix(
        "# Make epochs longer and fewer, on data that repeats, and keep on_epoch_end cheap.\n"
        f"model.fit(x, epochs={found.plan.epochs // merged}, steps_per_epoch={merged * batches})"
    )


def _repeated_arrays(training: Training, comment: str, call: str, batches: int) -> Fix:
    arguments = training.arguments
    names = [name for name in ("x", "y", "sample_weight") if arguments[name] is not None]
    adapter = array_data_adapter.ArrayDataAdapter(
        *(arguments[name] for name in ("x", "y", "sample_weight", "batch_size", "steps_per_epoch"))
    )
    samples, size = adapter._num_samples, adapter.batch_size
    parts = [f"tuple({name})" if isinstance(arguments[name], list) else name for name in names]
    arrays = "x" if parts == ["x"] else f"({', '.join(parts)}{',' * (len(parts) == 1)})"
    if samples <= size:
        pipeline = f"tf.data.Dataset.from_tensors({arrays})"
    else:
        shuffle = f".shuffle({samples})" if arguments["shuffle"] else ""
        pipeline = (
            f"tf.data.Dataset.from_tensor_slices({arrays})\ndata = data{shuffle}.batch({size})"
        )
    if arguments["validation_split"]:
        comment += "# Split off validation_data first: validation_split needs arrays.\n"
    if "float64" in {
        str(getattr(part, "dtype", "")) for part in keras.tree.flatten(adapter._inputs)
    }:
        comment += "# Cast the float64 arrays to float32 first, as fit did for you.\n"

    def apply() -> Training:
        tensors = array_slicing.convert_to_sliceable(adapter._inputs, target_backend="tensorflow")
        tensors = keras.tree.lists_to_tuples(tensors)
        if samples <= size:
            data = tf.data.Dataset.from_tensors(tensors)
        else:
            data = tf.data.Dataset.from_tensor_slices(tensors)
            data = (data.shuffle(samples) if arguments["shuffle"] else data).batch(size)
        return training.with_arguments(
            x=data.repeat(), y=None, sample_weight=None, steps_per_epoch=batches
        )

    return Fix(f"{comment}data = {pipeline}.repeat()\n{call}", apply)


def _step_dispatch(training: Training, found: Diagnosis) -> Fix:
    steps = min(_STEPS_PER_EXECUTION, found.batches)
    if training.arguments["steps_per_epoch"]:
        # Keras runs whole executions, so any other number would lengthen the epoch.
        steps = max(n for n in range(1, steps + 1) if found.batches % n == 0)
    if steps < 2 * found.plan.steps_per_execution or training.eager:
        return Fix(
            "# fit has no more to offer: put the loop itself into the graph.\n"
            "@tf.function\n"
            "def train(xs, ys):  # batches, stacked on axis 0\n"
            "    for i in tf.range(tf.shape(xs)[0]):\n"
            "        model.train_step((xs[i], ys[i]))"
        )
    return Fix(
        f"# Callbacks will then see one step in {steps}.\n"
        f"model.steps_per_execution = {steps}  # or pass it to compile\n{_REMAKE}",
        lambda: training.with_settings(steps_per_execution=steps),
    )


def _input_pipeline(training: Training, found: Diagnosis) -> Fix:
    x = training.arguments["x"]
    if isinstance(x, tf.data.Dataset):
        return _faster_dataset(training, found)
    if isinstance(x, keras.utils.PyDataset) and x.workers < _WORKERS:

        def apply() -> Training:
            threaded = object.__new__(type(x))
            vars(threaded).update(vars(x), _workers=_WORKERS)
            return training.with_arguments(x=threaded)

        return Fix(
            "# Threads help if __getitem__ is thread-safe, and waits or runs NumPy.\n"
            f"x.workers = {_WORKERS}",
            apply,
        )
    return Fix(
        "# Prepare whole batches with TensorFlow ops, ahead of the step.\n"
        "data = tf.data.Dataset.from_tensor_slices((features, labels)).batch(batch_size)\n"
        "data = data.map(prepare, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)"
    )


def _faster_dataset(training: Training, found: Diagnosis) -> Fix:
    x, epochs = training.arguments["x"], found.plan.epochs
    whole_passes = not training.arguments["steps_per_epoch"] and not found.projection.at_least
    if whole_passes and epochs > 1 and not found.plan.cached:

        def apply() -> Training:
            # A few batches stand for the full cache, whose first pass is `extra_seconds`.
            few = x.take(_CACHED_BATCHES).cache()
            few.reduce(0, lambda count, _: count + 1)
            data = few.repeat().take(found.batches).prefetch(tf.data.AUTOTUNE)
            return training.with_arguments(x=data)

        return Fix(
            "# If the data fits in memory. Shuffle, and augment at random, after cache().\n"
            "x = x.cache().prefetch(tf.data.AUTOTUNE)",
            apply,
            found.projection.seconds[Cause.INPUT_PIPELINE] / epochs,
        )
    if "Prefetch" not in type(stages(x)[0]).__name__:
        hint = "# Also call batch() before map(), and give map() num_parallel_calls.\n"
        return Fix(
            f"{hint * has_stage(x, 'Map')}x = x.prefetch(tf.data.AUTOTUNE)",
            lambda: training.with_arguments(x=x.prefetch(tf.data.AUTOTUNE)),
        )
    return Fix(
        "# Call batch() before map(), keep Python out of the pipeline, and map in parallel.\n"
        "x = raw.batch(batch_size).map(prepare, num_parallel_calls=tf.data.AUTOTUNE)"
    )


def _callbacks(training: Training, found: Diagnosis) -> Fix:
    slowest = next(tamed for tamed in training.callbacks if tamed.name == found.slowest_callback)
    others = [tamed for tamed in training.callbacks if tamed is not slowest]
    if slowest.position is None:
        code = _fit(_data_names(training), training, verbose=0)
    else:
        code = (
            f"# Make {slowest.name} work less often. The most that this can give is to drop it:\n"
            f"del callbacks[{slowest.position}]"
        )
    return Fix(code, lambda: replace(training, callbacks=others))


def _validation(training: Training, found: Diagnosis) -> Fix:
    arguments, changes = training.arguments, {}
    size = arguments["validation_batch_size"] or arguments["batch_size"] or 32
    on_arrays = are_arrays(arguments["validation_data"]) and not arguments["validation_steps"]
    if on_arrays and size < _VALIDATION_BATCH and (found.sample.validation_batches or 0) > 1:
        changes["validation_batch_size"] = _VALIDATION_BATCH
    if isinstance(arguments["validation_freq"], int) and found.plan.validations > 1:
        changes["validation_freq"] = arguments["validation_freq"] * min(found.plan.validations, 10)
    if not changes:
        return Fix(
            "# Validate on less data.\n"
            + _fit(_data_names(training), training, validation_steps=10)
        )
    caution = ""
    if "validation_freq" in changes:
        caution = "# Callbacks that watch val_loss will get it less often.\n"
    return Fix(
        caution + _fit(_data_names(training), training, **changes),
        lambda: training.with_arguments(**changes),
    )


def _eager(training: Training, found: Diagnosis) -> Fix:
    if not training.eager:
        return Fix(
            "# Write what tf.py_function or tf.numpy_function calls with ops instead, such as\n"
            "y = keras.ops.sin(x)  # not np.sin"
        )
    lines = ["tf.config.run_functions_eagerly(False)"] if training.functions_eagerly else []
    if training.settings["run_eagerly"]:
        lines += ["model.run_eagerly = False  # or leave it out of compile", _REMAKE]
    if not found.split.compute:
        return Fix("\n".join(["# First take .numpy() and the like out of the step. Then:", *lines]))
    return Fix("\n".join(lines), training.in_graph)


def _retracing(training: Training, found: Diagnosis) -> Fix:
    if found.is_start_up(Cause.RETRACING):
        return _start_up(training)
    return Fix(
        "# Make each tf.function once, pass it tensors, and keep what changes in a variable.\n"
        "weight = keras.Variable(1.0, trainable=False)  # weight.assign(...), not compile()\n"
        "step = tf.function(step, reduce_retracing=True)"
    )


def _xla_compile(training: Training, found: Diagnosis) -> Fix:
    if found.is_start_up(Cause.XLA_COMPILE):
        advice = "# This training may be too short to earn XLA's start-up back."
    else:
        advice = "# XLA compiles once for each shape. Pad batches to a few lengths, or turn it off."
    if not found.plan.jit_compile:
        return Fix(f"{advice}\nstep = tf.function(step, jit_compile=False)")
    return Fix(
        f"{advice}\nmodel.jit_compile = False  # or pass it to compile\n{_REMAKE}",
        lambda: training.with_settings(jit_compile=False),
    )


def _start_up(training: Training) -> Fix:
    return Fix(
        "# Paid once for each compile(). To train on, call fit again without compiling.\n"
        f"model.fit({_data_names(training)}, initial_epoch={training.epochs.stop}, "
        f"epochs={2 * training.epochs.stop})"
    )


def _compute(training: Training, found: Diagnosis) -> Fix:
    return Fix("# Nothing to gain from fit: this is the model's own work.\nmodel.summary()")


_FIXES = {
    Cause.EPOCH_SETUP: _epoch_setup,
    Cause.STEP_DISPATCH: _step_dispatch,
    Cause.INPUT_PIPELINE: _input_pipeline,
    Cause.CALLBACKS: _callbacks,
    Cause.VALIDATION: _validation,
    Cause.EAGER: _eager,
    Cause.RETRACING: _retracing,
    Cause.XLA_COMPILE: _xla_compile,
    Cause.COMPUTE: _compute,
}
