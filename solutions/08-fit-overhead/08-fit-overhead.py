# %% [markdown]
# # Assignment 8: The overhead of `fit`
#
# When epochs are short, `fit` spends most of its time getting ready for them. You remove that
# cost in two ways: by batching the data yourself, and by choosing `fit`'s own options. In between
# you write the part that is easiest to get wrong without noticing, the shuffle. Read chapter 8
# first.
#
# Edit each answer cell, run it, and run the `check` cell below it. You may add cells of your own.
# Hidden cases vary the number of samples and the batch size: the last batch may be short or full,
# and there may be fewer samples than one batch holds. Where there is a model, they also vary its
# layers, regularisers, loss, metrics and optimizer.

# %% setup=true
import keras
import numpy as np
import tensorflow as tf

# %% [markdown]
# ## A fit without iterators
#
# The starter gets a new, reproducible order in each epoch by calling `model.fit` once per epoch.
#
# Make `make_fit(model, batch_size)` return a fast `fit(x, y, epochs, rng)`.
#
# - `x` and `y` are float32 NumPy arrays, and `rng` is a NumPy `Generator`.
# - Each epoch visits the samples in the order of the next `rng.permutation(len(x))`. Draw nothing
#   else from `rng`.
# - Each batch is one update of `model`, and so is a last, smaller batch.
# - It returns the loss of each epoch, as `History` would have it, in a list or an array.
#
# The starter is the baseline. `make_fit` and the first call with each number of epochs are
# outside the clock.
#
# If you use XLA, index in two steps: `orders[epoch][-3:]`. In TensorFlow 2.22, `orders[epoch, -3:]`
# inside a compiled loop over `epoch` can silently return the *first* three entries.


# %% task="direct_fit"
def make_fit(model, batch_size):
    def fit(x, y, epochs, rng):
        losses = []
        for _ in range(epochs):
            order = rng.permutation(len(x))
            history = model.fit(x[order], y[order], batch_size, shuffle=False, verbose=0)
            losses.append(history.history["loss"][0])
        return losses

    return fit


### BEGIN SOLUTION
def make_fit(model, batch_size):
    @tf.function(jit_compile=True)
    def run_orders(x, y, orders):
        def train_on(rows):
            return model.train_step((tf.gather(x, rows), tf.gather(y, rows)))["loss"]

        full, left_over = divmod(len(x), batch_size)
        epoch_losses = tf.TensorArray(tf.float32, size=len(orders))
        for epoch in tf.range(len(orders)):
            model.reset_metrics()
            running = tf.zeros(())
            if full:
                for rows in tf.reshape(orders[epoch][: full * batch_size], [full, batch_size]):
                    running = train_on(rows)
            if left_over:
                running = train_on(orders[epoch][full * batch_size :])
            epoch_losses = epoch_losses.write(epoch, running)
        return epoch_losses.stack()

    def fit(x, y, epochs, rng):
        orders = np.stack([rng.permutation(len(x)) for _ in range(epochs)])
        return run_orders(x, y, orders).numpy()

    return fit


### END SOLUTION

# %% [markdown]
# Try it: what does a call do, once it is warm?

# %%
from autograder.probes import observe

model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
model.compile("sgd", "mse", jit_compile=False)
x = np.random.standard_normal((110, 8)).astype("float32")
y = x.sum(axis=1, keepdims=True)
fit = make_fit(model, 32)
fit(x, y, 3, np.random.default_rng(0))
with observe() as seen:
    print(fit(x, y, 3, np.random.default_rng(1)))
print(seen)

# %% [markdown]
# ## Shuffle inside the graph
#
# Orders drawn in advance need memory for every epoch. A long run draws them inside the graph.
# The starter tries to, and a model trained by it does learn. It is wrong in three ways.
#
# Repair `run_epochs(step, data, batch_size, epochs, seed)`. It calls `step(batch)` for each batch
# of each epoch, and returns nothing.
#
# - `data` is a nest of tensors, such as `({"audio": a, "speaker": s}, labels)`, with the samples
#   along axis 0 of each. Hidden cases vary the nest. A batch has the same structure.
# - An epoch serves each sample exactly once, in batches of `batch_size` and then, if any samples
#   are left, one smaller batch.
# - Each epoch has a new, uniformly random order of all the samples.
# - The orders depend on `seed` alone: the same seed repeats them, and runs with different seeds
#   share none, not even in different epochs.
#
# The checker calls `run_epochs` from a `tf.function`, without XLA, and traces it once. `epochs`
# and `seed` are scalar int32 tensors. `batch_size` is a Python int, and the shapes in `data` are
# known.


# %% task="graph_shuffle"
def run_epochs(step, data, batch_size, epochs, seed):
    samples = len(tf.nest.flatten(data)[0])

    def take(rows):
        return tf.nest.map_structure(lambda part: tf.gather(part, rows), data)

    for _ in tf.range(epochs):
        order = tf.constant(np.random.permutation(samples))
        for i in tf.range(samples // batch_size):
            step(take(order[i * batch_size : (i + 1) * batch_size]))


### BEGIN SOLUTION
def run_epochs(step, data, batch_size, epochs, seed):
    samples = len(tf.nest.flatten(data)[0])

    def take(rows):
        return tf.nest.map_structure(lambda part: tf.gather(part, rows), data)

    for epoch in tf.range(epochs):
        this_epoch = tf.stack([seed, epoch])
        shuffled = tf.random.experimental.stateless_shuffle(tf.range(samples), this_epoch)
        for first_row in tf.range(0, samples, batch_size):
            step(take(shuffled[first_row : first_row + batch_size]))


### END SOLUTION


# %% [markdown]
# Try it: seven samples in batches of three, for two epochs.


# %%
@tf.function
def batches_of(seed):
    def show(batch):
        tf.numpy_function(lambda samples: print(samples, end=" "), [batch], [])

    run_epochs(show, tf.range(7), 3, tf.constant(2), seed)


for seed in (1, 1, 2):
    print(f"\nseed {seed}: ", end="")
    batches_of(tf.constant(seed))

# %% [markdown]
# ## Make stock `fit` fast
#
# Often you can't leave `fit`, because other code relies on its callbacks and its `History`. This
# time the checker calls `compile` and `fit`, and you only choose their arguments:
#
# ```python
# options, arguments = tune_fit(len(x), batch_size)
# model.compile(optimizer, loss, **options)
# model.fit(**arguments(x, y), epochs=epochs, verbose=0)   # inside the clock
# ```
#
# - `options` is a dict that may set `jit_compile` (False unless you set it), `run_eagerly` and
#   `steps_per_execution`.
# - `arguments(x, y)` gets float32 NumPy arrays. It returns a dict that may set `x`, `y`,
#   `batch_size`, `shuffle` and `steps_per_epoch`. Its `x` is anything that `fit` accepts.
# - The training must stay the same: the same batches, unshuffled, the last smaller one included,
#   and the same loss in the `History` for each epoch.
#
# The starter is the baseline. The first `fit` is outside the clock.


# %% task="tuned_fit"
def tune_fit(samples, batch_size):
    def arguments(x, y):
        return {"x": x, "y": y, "batch_size": batch_size, "shuffle": False}

    return {}, arguments


### BEGIN SOLUTION
def tune_fit(samples, batch_size):
    steps = -(-samples // batch_size)

    def arguments(x, y):
        endless = tf.data.Dataset.from_tensor_slices((x, y)).batch(batch_size).cache().repeat()
        return {"x": endless, "steps_per_epoch": steps, "shuffle": False}

    return {"steps_per_execution": steps, "jit_compile": True}, arguments


### END SOLUTION

# %% [markdown]
# Try it: five epochs of 25 batches should be 125 updates. How many iterators and graph calls do
# they need?

# %%
x = np.random.standard_normal((395, 8)).astype("float32")
y = x.sum(axis=1, keepdims=True)
options, arguments = tune_fit(len(x), 16)
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
model.compile("sgd", "mse", **{"jit_compile": False, **options})
with observe() as seen:
    model.fit(**arguments(x, y), epochs=5, verbose=0)
print(int(model.optimizer.iterations), "updates;", seen)
