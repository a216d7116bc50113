# %% [markdown]
# # Assignment 9: Input, validation and callbacks
#
# A fast training step is no use while it waits for something else. Here are three things that it
# often waits for: its next batch, a validation run, and a callback. Make each cheap, and keep its
# results. Read chapter 9 first.
#
# Edit each answer cell, run it, and run the `check` cell below it. You may add cells of your own.
# Hidden cases vary every size and every argument. Where there is a model, they also vary its
# layers, regularisers, loss, metrics and optimizer.

# %% setup=true
import keras
import numpy as np
import tensorflow as tf

# %% [markdown]
# ## Replace a slow generator
#
# A forecaster learns from windows of a sensor series. The sensors have gaps, marked by NaN.
#
# Make `make_dataset(series, starts, window, horizon, batch_size)` fast. It returns a
# `tf.data.Dataset` of float32 batches `(past, future)`.
#
# - `series` is a float32 NumPy array `(time, channels)`. `starts` is a NumPy array that says where
#   the examples begin, in the order in which to serve them. All of them fit into the series.
# - `past` is `window` rows from the start on. `future` is the one row that comes `horizon` steps
#   after the last of them.
# - An example with a NaN in `past` or in `future` is left out. A NaN between the two does no harm.
# - Both are normalised by the statistics of that example's `past`, channel by channel, as below.
# - Every batch is full, except perhaps the last.
#
# The starter is the baseline. The clock covers `make_dataset` and one pass over the dataset. All
# the examples together fit into memory.


# %% task="fast_windows"
def make_dataset(series, starts, window, horizon, batch_size):
    def examples():
        for start in starts:
            past = series[start : start + window]
            future = series[start + window + horizon - 1]
            if np.isnan(past).any() or np.isnan(future).any():
                continue
            mean, spread = past.mean(axis=0), past.std(axis=0) + 0.01
            yield (past - mean) / spread, (future - mean) / spread

    channels = series.shape[1]
    signature = (tf.TensorSpec([window, channels]), tf.TensorSpec([channels]))
    return tf.data.Dataset.from_generator(examples, output_signature=signature).batch(batch_size)


### BEGIN SOLUTION
def make_dataset(series, starts, window, horizon, batch_size):
    offsets = np.append(np.arange(window), window + horizon - 1)
    has_gap = np.isnan(series).any(axis=1)
    usable = starts[~has_gap[offsets[:, None] + starts].any(axis=0)]
    rows = series[offsets[:, None] + usable]  # Time first: NumPy reduces a long slab fastest.
    rows = (rows - rows[:-1].mean(axis=0)) / (rows[:-1].std(axis=0) + 0.01)
    examples = (rows[:-1].swapaxes(0, 1), rows[-1])
    return tf.data.Dataset.from_tensor_slices(examples).batch(batch_size)


### END SOLUTION

# %% [markdown]
# Try it: where does the time go, into building the dataset or into reading it?

# %%
import time

series = np.random.standard_normal((2014, 2)).astype("float32")
series[100, 1] = np.nan
start = time.perf_counter()
dataset = make_dataset(series, np.arange(2000), 12, 3, 128)
built = time.perf_counter()
print([len(past) for past, future in dataset])
print(f"building {built - start:.3f} s, reading {time.perf_counter() - built:.3f} s")

# %% [markdown]
# ## Validate often, and cheaply
#
# To catch the moment at which a model starts to overfit, you validate every few steps, in the
# middle of an epoch. Validation uses the same metric objects as training, so the starter has to
# put their running values back.
#
# Make `make_validator(model, max_batch)` return a fast `validate(x, y, sample_weight)`.
#
# - The arguments are float32 NumPy arrays. It returns the dict that `model.evaluate` gives with
#   `return_dict=True`, for the model's current weights. The values may be floats or tensors.
# - No more than `max_batch` samples may go through the model at once.
# - The model is left as it was, including the running values of its metrics.
#
# The starter is the baseline. The clock covers a few training steps, each followed by `validate`.
# `make_validator` and the first calls are outside it.


# %% task="cheap_validation"
def make_validator(model, max_batch):
    def validate(x, y, sample_weight):
        running = [variable.numpy() for variable in model.metrics_variables]
        logs = model.evaluate(x, y, sample_weight=sample_weight, verbose=0, return_dict=True)
        for variable, value in zip(model.metrics_variables, running, strict=True):
            variable.assign(value)
        return logs

    return validate


### BEGIN SOLUTION
def make_validator(model, max_batch):
    @tf.function
    def validate_in_one_call(*arrays):
        saved = [tf.identity(variable) for variable in model.metrics_variables]
        model.reset_metrics()
        for first in range(0, len(arrays[0]), max_batch):
            results = model.test_step(tuple(a[first : first + max_batch] for a in arrays))
        for variable, value in zip(model.metrics_variables, saved, strict=True):
            variable.assign(value)
        return results

    return validate_in_one_call


### END SOLUTION

# %% [markdown]
# Try it: the two results should agree, and the running metrics should stay as they were.

# %%
from autograder.probes import observe


def as_floats(logs):
    return {name: float(value) for name, value in logs.items()}


model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(1)])
model.compile("sgd", "mse", metrics=["root_mean_squared_error"], jit_compile=False)
x = np.random.standard_normal((1100, 8)).astype("float32")
y, weights = x[:, :1], np.abs(x[:, 1])
model.train_on_batch(x[:16], y[:16])
validate = make_validator(model, 512)
print("running :", as_floats(model.get_metrics_result()))
print("yours   :", as_floats(validate(x, y, weights)))
print("running :", as_floats(model.get_metrics_result()))
print("evaluate:", model.evaluate(x, y, sample_weight=weights, verbose=0, return_dict=True))
with observe() as seen:
    validate(x, y, weights)
print(seen)

# %% [markdown]
# ## A callback that costs less than the step
#
# This callback watches how far each update moves each weight tensor, and keeps a moving average
# of the weights. It takes several times as long as the training that it watches.
#
# Make `make_monitor(model, decay)` return a fast Keras callback. After `on_train_end`:
#
# - `ratios` has a row for each batch of the whole training, and a column for each trainable
#   weight: the norm of that batch's change, divided by the norm of the weight before it.
# - `average` is a list with the moving average of each trainable weight, in that weight's shape.
#   It starts from the weights at `on_train_begin`, and is updated after each batch.
# - Lists, arrays and tensors are all fine. The model is not changed.
#
# One callback serves many trainings, each of which starts afresh, from other weights.
#
# The starter is the baseline. The clock covers a training of two epochs: compiled steps, and your
# hooks in the order in which `fit` calls them. `make_monitor` and the first training are outside.


# %% task="cheap_callback"
def make_monitor(model, decay):
    class Monitor(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.previous = [tf.identity(weight) for weight in model.trainable_weights]
            self.average = list(self.previous)
            self.ratios = []

        def on_train_batch_end(self, batch, logs=None):
            row = []
            for i, weight in enumerate(model.trainable_weights):
                row.append(float(tf.norm(weight - self.previous[i]) / tf.norm(self.previous[i])))
                self.average[i] = decay * self.average[i] + (1 - decay) * weight
                self.previous[i] = tf.identity(weight)
            self.ratios.append(row)

    return Monitor()


### BEGIN SOLUTION
def make_monitor(model, decay):
    weights = model.trainable_weights
    sizes = [int(np.prod(weight.shape)) for weight in weights]
    before, smoothed = tf.Variable(tf.zeros(sum(sizes))), tf.Variable(tf.zeros(sum(sizes)))

    def joined():
        return tf.concat([tf.reshape(weight, [-1]) for weight in weights], axis=0)

    def norms(vector):
        return tf.stack([tf.norm(part) for part in tf.split(vector, sizes)])

    @tf.function
    def restart():
        smoothed.assign(before.assign(joined()))

    @tf.function(jit_compile=True)
    def record():
        now = joined()
        ratios = norms(now - before) / norms(before)
        smoothed.assign(decay * smoothed + (1 - decay) * now)
        before.assign(now)
        return ratios

    class Monitor(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            restart()
            self.ratios = []

        def on_train_batch_end(self, batch, logs=None):
            self.ratios.append(record())

        def on_train_end(self, logs=None):
            parts = np.split(smoothed.numpy(), np.cumsum(sizes)[:-1])
            self.average = [p.reshape(w.shape) for p, w in zip(parts, weights, strict=True)]

    return Monitor()


### END SOLUTION

# %% [markdown]
# Try it in a real `fit`, with the model and the data from above. What does your callback add?

# %%
monitor = make_monitor(model, 0.9)
model.fit(x, y, verbose=0, callbacks=[monitor])
for callbacks in ([], [monitor]):
    with observe() as seen:
        model.fit(x, y, verbose=0, callbacks=callbacks)
    print(len(callbacks), "callbacks:", seen)
print("last ratios:", np.asarray(monitor.ratios)[-1])
