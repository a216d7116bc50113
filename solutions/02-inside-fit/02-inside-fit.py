# %% [markdown]
# # Assignment 2: Inside `fit`
#
# `fit` cuts your arrays into batches, runs a step on each, keeps a History and calls callbacks.
# Here you rebuild those parts until the checker can't tell yours from Keras's. Read chapter 2
# first.
#
# Edit each answer cell, run it, and run the `check` cell below it. After the hints comes an
# experiment that puts your answer beside the real thing: change it freely. Your answers may not
# call `fit` or `evaluate`, but do read them (`keras.Model.fit??` shows the source).
#
# Nothing here is timed, and nothing is shuffled: the comparison is with `shuffle=False`.

# %% setup=true
import itertools
import math

import keras
import numpy as np
import tensorflow as tf

# %% [markdown]
# ## What each step is fed
#
# Before a model sees any data, three of `fit`'s options have already changed it.
#
# Write `plan_batches`. It returns a list with one entry per epoch. Each entry is the list of
# `(x, y, sample_weight)` batches, as NumPy arrays, that `train_step` would receive in that epoch
# from `fit` with the same arguments.
#
# - `x` has one row per sample, and `y` is a vector of integer class labels.
# - `validation_split` is a fraction, possibly 0. Return the training batches only.
# - `class_weight` maps labels to weights. It may leave classes out.
# - `steps_per_epoch` is `None`, or at most the number of batches. It need not divide that number.
#
# How each option behaves is for you to find out, with the spy in the experiment below. Hidden cases
# use other sizes and values, and combine the options.


# %% task="batch_plan"
def plan_batches(x, y, batch_size, epochs, validation_split, class_weight, steps_per_epoch):
    batches = []
    for step in range(len(x) // batch_size):
        rows = slice(step * batch_size, (step + 1) * batch_size)
        batches.append((x[rows], y[rows], np.ones(batch_size)))
    return [batches] * epochs


### BEGIN SOLUTION
def plan_batches(x, y, batch_size, epochs, validation_split, class_weight, steps_per_epoch):
    kept = math.floor(len(x) * (1 - validation_split))
    weights = np.array([class_weight.get(label, 1.0) for label in y])
    parts = (x[:kept], y[:kept], weights[:kept])
    batches = [tuple(p[i : i + batch_size] for p in parts) for i in range(0, kept, batch_size)]
    plan, position = [], 0
    for _ in range(epochs):
        plan.append(batches[position : position + (steps_per_epoch or len(batches))])
        position = (position + len(plan[-1])) % len(batches)
    return plan


### END SOLUTION

# %% [markdown]
# **Experiment.** `Spy` prints what `fit` feeds it. Each sample's `x` is its row number.


# %%
def show(x, y, weights):
    print("  rows", np.ravel(x).astype(int), "labels", np.array(y), "weights", np.array(weights))


class Spy(keras.Model):
    def train_step(self, data):
        show(*data)
        return {}

    def test_step(self, data):
        return {}


rows, labels = np.arange(11, dtype="float32")[:, None], np.arange(11) % 3
options = {
    "batch_size": 4,
    "epochs": 2,
    "validation_split": 0.0,
    "class_weight": {0: 5.0},
    "steps_per_epoch": None,
}

spy = Spy()
spy.compile(run_eagerly=True)
heading = keras.callbacks.LambdaCallback(on_epoch_begin=lambda n, logs: print("fit, epoch", n))
spy.fit(rows, labels, shuffle=False, verbose=0, callbacks=[heading], **options)

for number, epoch in enumerate(plan_batches(rows, labels, **options)):
    print("yours, epoch", number)
    for batch in epoch:
        show(*batch)

# %% [markdown]
# ## The same weights, the same History
#
# The loop below trains the model, and its curves look plausible. They are not `fit`'s.
#
# Repair `fit_history`. It trains the compiled `model` and returns a dict of lists of floats. The
# dict must equal `fit(...).history`, and the model must end with the weights that `fit` leaves.
#
# - `sample_weight` has one weight per training sample. `validation_data` is a pair `(x, y)`.
# - `validation_freq` is an integer.
# - Neither data set need be a multiple of `batch_size`.
# - The model may have metrics, regularisers, BatchNormalization and any optimizer, including one
#   with `use_ema=True`. It may have been trained before.
#
# You may use the model's `train_step` and `test_step`, and call them eagerly: the runs are short.
# Hidden cases vary all of the above.


# %% task="fit_history"
def fit_history(model, x, y, sample_weight, batch_size, epochs, validation_data, validation_freq):
    history = {"loss": []}
    for _ in range(epochs):
        losses = []
        for start in range(0, len(x), batch_size):
            rows = slice(start, start + batch_size)
            losses.append(model.train_on_batch(x[rows], y[rows], return_dict=True)["loss"])
        history["loss"].append(float(np.mean(losses)))
    return history


### BEGIN SOLUTION
def fit_history(model, x, y, sample_weight, batch_size, epochs, validation_data, validation_freq):
    history = {}

    def record_pass(step, arrays, prefix):
        model.reset_metrics()
        for start in range(0, len(arrays[0]), batch_size):
            logs = step(tuple(tf.constant(a[start : start + batch_size]) for a in arrays))
        for name, value in logs.items():
            history.setdefault(prefix + name, []).append(float(value))

    for completed in range(1, epochs + 1):
        record_pass(model.train_step, (x, y, sample_weight), "")
        if completed % validation_freq == 0:
            record_pass(model.test_step, validation_data, "val_")
    model.optimizer.finalize_variable_values(model.trainable_weights)
    return history


### END SOLUTION

# %% [markdown]
# **Experiment.** Two equal models, one for `fit` and one for you.


# %%
def new_model(use_ema=False, steps_per_execution=1):
    start = keras.initializers.GlorotUniform(seed=0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer=start)])
    optimizer = keras.optimizers.SGD(0.05, use_ema=use_ema, ema_momentum=0.5)
    model.compile(
        optimizer, "mse", metrics=["mae"], run_eagerly=True, steps_per_execution=steps_per_execution
    )
    return model


inputs = np.random.default_rng(0).standard_normal((16, 3), dtype="float32")
targets = inputs.sum(axis=1, keepdims=True)
data = {"x": inputs[:10], "y": targets[:10], "validation_data": (inputs[10:], targets[10:])}
options = {
    "sample_weight": np.ones(10, "float32"),
    "batch_size": 4,
    "epochs": 2,
    "validation_freq": 1,
}

theirs, yours = new_model(use_ema=False), new_model(use_ema=False)
print("fit:  ", theirs.fit(**data, **options, shuffle=False, verbose=0).history)
print("yours:", fit_history(yours, **data, **options))
print("kernels:", theirs.get_weights()[0].ravel(), yours.get_weights()[0].ravel())

# %% [markdown]
# ## Every callback, in order
#
# Early stopping, schedules and checkpoints all rely on being called at the right moment with the
# right logs.
#
# Repair `fit_with_callbacks`. It trains the compiled `model`, validates after every epoch, and
# returns nothing. Each of `callbacks` must get the calls that `fit` would make: the same `on_...`
# hooks in the same order, with the same epoch or batch index and the same logs.
#
# - Callbacks use `self.model`. One changes the learning rate.
# - A callback may set `model.stop_training`, after a training batch or after an epoch. React as
#   `fit` does. The model may have been stopped like that in an earlier run.
# - `model.steps_per_execution` may be above 1. Then `fit` calls the batch hooks once for each group
#   of that many steps. You may still run the steps one by one.
# - Empty logs and `None` count as the same. `self.params` is not checked.
#
# Hidden cases use other models, sizes, groups and moments to stop.


# %% task="callback_order"
def fit_with_callbacks(model, x, y, batch_size, epochs, validation_data, callbacks):
    for epoch in range(epochs):
        model.reset_metrics()
        for start in range(0, len(x), batch_size):
            rows = slice(start, start + batch_size)
            logs = model.train_step((tf.constant(x[rows]), tf.constant(y[rows])))
        for callback in callbacks:
            callback.on_epoch_end(epoch, logs)


### BEGIN SOLUTION
def fit_with_callbacks(model, x, y, batch_size, epochs, validation_data, callbacks):
    hooks = keras.callbacks.CallbackList(callbacks, model=model)
    group = model.steps_per_execution

    def grouped_pass(kind, step, arrays):
        starts = range(0, len(arrays[0]), batch_size)
        for first in range(0, len(starts), group):
            getattr(hooks, f"on_{kind}_batch_begin")(first)
            for start in starts[first : first + group]:
                logs = step(tuple(tf.constant(a[start : start + batch_size]) for a in arrays))
            getattr(hooks, f"on_{kind}_batch_end")(first + group - 1, logs)
            if kind == "train" and model.stop_training:
                break
        return logs

    model.stop_training = False
    hooks.on_train_begin()
    for epoch in range(epochs):
        model.reset_metrics()
        hooks.on_epoch_begin(epoch)
        trained = grouped_pass("train", model.train_step, (x, y))
        hooks.on_test_begin()
        model.reset_metrics()
        tested = grouped_pass("test", model.test_step, validation_data)
        hooks.on_test_end(tested)
        both = trained | {f"val_{name}": value for name, value in tested.items()}
        hooks.on_epoch_end(epoch, both)
        if model.stop_training:
            break
    hooks.on_train_end(both)


### END SOLUTION

# %% [markdown]
# **Experiment.** `fit`'s calls on the left, yours on the right. Try `steps_per_execution=2`, and
# `stop_at="on_train_batch_end"`. This uses `new_model` and `data` from the last experiment.


# %%
def calls_made_by(train, steps_per_execution=1, stop_at=None):
    model, calls = new_model(steps_per_execution=steps_per_execution), []
    callback = keras.callbacks.Callback()

    def hook(name):
        def note(*args, logs=None):
            index = [arg for arg in args if isinstance(arg, int)]
            logs = next((arg for arg in args if isinstance(arg, dict)), logs or {})
            calls.append(f"{name} {index or ''} {' '.join(sorted(logs))}")
            if name == stop_at:
                model.stop_training = True

        return note

    for stage in ("train", "epoch", "train_batch", "test", "test_batch"):
        for name in (f"on_{stage}_begin", f"on_{stage}_end"):
            setattr(callback, name, hook(name))
    train(model, **data, batch_size=4, epochs=1, callbacks=[callback])
    return calls


def stock_fit(model, **options):
    model.fit(shuffle=False, verbose=0, **options)


settings = {"steps_per_execution": 1, "stop_at": None}
columns = calls_made_by(stock_fit, **settings), calls_made_by(fit_with_callbacks, **settings)
for left, right in itertools.zip_longest(*columns, fillvalue=""):
    print(f"{left:46}{'=' if left == right else '≠'} {right}")
