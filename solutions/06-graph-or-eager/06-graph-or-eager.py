# %% [markdown]
# # Assignment 6: Graph or eager
#
# Three slow programs. In one `tf.function` is missing, in one it is in the wrong place, and in one
# it is not enough. In each, count the ops and the calls before you change anything. Read chapter 6
# first.
#
# Edit each answer cell, run it, and run the `check` cell below it. Each starter is its task's
# baseline. The experiments after the hints are yours to change.

# %% setup=true
import time

import keras
import numpy as np
import tensorflow as tf


def show_call(label, function, *args):
    """One call and its results: enough to see a factor of five, not a difference of 20%."""
    began = time.perf_counter()
    results = [np.array(result) for result in tf.nest.flatten(function(*args))]
    milliseconds = 1000 * (time.perf_counter() - began)
    print(f"{label:22}{milliseconds:7.1f} ms  ", *(result.ravel()[:2] for result in results[-2:]))


# %% [markdown]
# ## Many small ops
#
# A Kalman filter follows a hidden state through noisy readings. Each reading needs the result of
# the one before, so the loop can't be vectorised. You don't need the theory: keep the arithmetic.
#
# Speed up `make_tracker(motion, sensor)`. It takes a square float32 matrix and a vector of the same
# width, and returns `track(readings)`.
#
# - `readings` is a float32 NumPy vector, whose length varies between calls.
# - A NaN is a lost reading. The state still moves on, but is not corrected. Any readings may be
#   lost, even all of them.
# - Each call starts afresh, and returns the final `(mean, covariance)`, as tensors or arrays.
#
# `make_tracker` and the first call at each length are outside the clock. Hidden cases use other
# widths, lengths and shares of lost readings.


# %% task="many_small_ops"
def make_tracker(motion, sensor):
    transition, row = tf.constant(motion), tf.constant(sensor[None])
    drift = 0.01 * tf.eye(len(motion))

    def track(readings):
        mean, covariance = tf.zeros((len(motion), 1)), tf.eye(len(motion))
        for reading in readings:
            mean = transition @ mean
            covariance = tf.matmul(transition @ covariance, transition, transpose_b=True) + drift
            if not np.isnan(reading):
                cross = tf.matmul(covariance, row, transpose_b=True)
                gain = cross / (row @ cross + 0.25)
                mean += gain * (reading - row @ mean)
                covariance -= tf.matmul(gain, cross, transpose_b=True)
        return mean[:, 0], covariance

    return track


### BEGIN SOLUTION
def make_tracker(motion, sensor):
    transition, row = tf.constant(motion), tf.constant(sensor[None])
    drift = 0.01 * tf.eye(len(motion))

    @tf.function(input_signature=[tf.TensorSpec([None])], jit_compile=True)
    def track(readings):
        mean, covariance = tf.zeros((len(motion), 1)), tf.eye(len(motion))
        for reading in readings:
            mean = transition @ mean
            covariance = tf.matmul(transition @ covariance, transition, transpose_b=True) + drift
            if not tf.math.is_nan(reading):
                cross = tf.matmul(covariance, row, transpose_b=True)
                gain = cross / (row @ cross + 0.25)
                mean += gain * (reading - row @ mean)
                covariance -= tf.matmul(gain, cross, transpose_b=True)
        return mean[:, 0], covariance

    return track


### END SOLUTION

# %% [markdown]
# **Experiment.** How does the time grow with the number of readings? Note the starter's results.

# %%
tracker = make_tracker(np.float32([[1, 0.1], [0, 0.9]]), np.float32([1, 0]))
for length in (20, 200):
    series = np.sin(np.arange(length, dtype="float32") / 10)
    series[::7] = np.nan
    for call in ("first", "second"):
        show_call(f"{length} readings, {call}", tracker, series)

# %% [markdown]
# ## A decorator in the wrong place
#
# A search for a law of nature tries thousands of formulas. For each, it fits
# `y ≈ slope * formula(x) + offset` by 40 steps of gradient descent on a robust loss. Its author
# followed the usual advice, and decorated the outermost function.
#
# Speed up `make_fitter()`. It returns `fit_line(formula, x, y)`, which returns the starter's
# `(slope, offset)`, as scalar tensors or floats.
#
# - `formula` is a Python function of a few TensorFlow ops. It takes `x` and returns a tensor of the
#   same shape. Each call brings a new one, which never comes again.
# - `x` and `y` are float32 vectors, as tensors. Their length stays the same for one fitter.
# - Each fit starts from zero and takes exactly 40 steps, converged or not.
#
# Before each timed round, the checker calls `make_fitter` anew and fits one formula outside the
# clock. Hidden cases use other lengths and longer formulas.


# %% task="misplaced_graph"
def make_fitter():
    @tf.function
    def fit_line(formula, x, y):
        feature = formula(x)
        slope, offset = tf.zeros(()), tf.zeros(())
        for _ in tf.range(40):
            pull = tf.tanh(y - slope * feature - offset)
            slope += 0.05 * tf.reduce_mean(pull * feature)
            offset += 0.05 * tf.reduce_mean(pull)
        return slope, offset

    return fit_line


### BEGIN SOLUTION
def make_fitter():
    @tf.function
    def descend(feature, y):
        slope, offset = tf.zeros(()), tf.zeros(())
        for _ in tf.range(40):
            pull = tf.tanh(y - slope * feature - offset)
            slope += 0.05 * tf.reduce_mean(pull * feature)
            offset += 0.05 * tf.reduce_mean(pull)
        return slope, offset

    return lambda formula, x, y: descend(formula(x), y)


### END SOLUTION

# %% [markdown]
# **Experiment.** Three formulas, each fitted twice. The search pays for first calls only.

# %%
fitter, grid = make_fitter(), tf.linspace(-2.0, 2.0, 64)
candidates = {"sin": tf.sin, "square": tf.square, "tanh": tf.tanh}
for name, candidate in candidates.items():
    for call in ("first", "second"):
        show_call(f"{name}, {call}", fitter, candidate, grid, 1 + tf.sin(grid))

# %% [markdown]
# ### Why not the outermost function?
#
# Measure `fit_line` in three forms: as in the starter, with no decorator, and as in your answer.
# Say where the time goes in each. Then suppose that each formula were fitted to $n$ data sets of
# one length. From your measurements, estimate the $n$ above which the starter beats having no
# decorator. Would it ever beat your answer by much?

# %% [markdown] question="why_not_outermost" points=2
# ### BEGIN SOLUTION
# A function argument is part of the cache key, so the starter traces and optimises the whole loop
# for each formula, at a cost $F$, and runs it once. With no decorator nothing is traced, but some
# 400 small ops are dispatched from Python, at a cost $T_e$. The answer pays for a few eager ops and
# one call of a graph, $T_g$, that was traced once (1 point). The starter beats eager execution when
# $F + n T_g < n T_e$, so for $n > F / (T_e - T_g)$: a handful of data sets. Accept any estimate
# that follows from the student's own numbers (half a point). Against the answer it can save only
# the dispatch of the formula's few ops, so it needs hundreds of data sets to break even, and never
# wins by much (half a point).
# ### END SOLUTION

# %% [markdown]
# ## Per-example gradients
#
# Differentially private training limits how far any one example can move the model. It clips each
# example's gradient before adding them up, so the gradient of the batch's loss is of no use.
#
# Speed up `make_clipper(model)`. It returns `clipped(x, y, limit)`, which takes two float32 NumPy
# batches and a positive Python float, and returns `(sums, norms)`, as tensors or arrays.
#
# - An example's loss is its mean squared error. `norms[i]` is the L2 norm of its gradient $g_i$,
#   over all the trainable weights together, before clipping.
# - `sums` is $\sum_i g_i \min(1, \mathrm{limit} / \lVert g_i \rVert)$, as a list in the order and
#   shapes of `model.trainable_weights`.
# - `limit` and the model's weights change between calls. `clipped` doesn't change the model.
# - `model.layers` is an input layer and then a chain of `Dense` layers, with no regularisers.
#
# `make_clipper` and the first calls are outside the clock. Hidden cases use other depths, widths,
# limits and batch sizes.


# %% task="per_example_gradients"
def make_clipper(model):
    @tf.function
    def clipped(x, y, limit):
        sums = [tf.zeros(variable.shape) for variable in model.trainable_weights]
        norms = tf.TensorArray(tf.float32, size=len(x))
        for i in tf.range(len(x)):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(x[i][None]) - y[i]))
            gradients = tape.gradient(loss, model.trainable_weights)
            gradients, norm = tf.clip_by_global_norm(gradients, limit)
            sums = [total + gradient for total, gradient in zip(sums, gradients, strict=True)]
            norms = norms.write(i, norm)
        return sums, norms.stack()

    return lambda x, y, limit: clipped(x, y, tf.constant(limit))


### BEGIN SOLUTION
def make_clipper(model):
    def gradients_of(example):
        x, y = example
        with tf.GradientTape() as tape:
            error = tf.reduce_mean(tf.square(model(x[None]) - y))
        return tape.gradient(error, model.trainable_weights)

    @tf.function
    def clipped(x, y, limit):
        stacks = tf.vectorized_map(gradients_of, (x, y))
        squares = [tf.reduce_sum(tf.reshape(stack * stack, (len(x), -1)), 1) for stack in stacks]
        norms = tf.sqrt(tf.add_n(squares))
        factors = limit / tf.maximum(norms, limit)
        return [tf.tensordot(factors, stack, axes=1) for stack in stacks], norms

    return lambda x, y, limit: clipped(x, y, tf.constant(limit))


### END SOLUTION

# %% [markdown]
# **Experiment.** A loop's time is proportional to the batch size. Is yours?

# %%
start = keras.initializers.GlorotUniform(seed=0)
inputs = keras.Input((8,))
hidden = keras.layers.Dense(16, "tanh", kernel_initializer=start)(inputs)
clipper = make_clipper(keras.Model(inputs, keras.layers.Dense(1, kernel_initializer=start)(hidden)))
for size in (16, 512):
    examples = np.random.default_rng(0).standard_normal((size, 8), dtype="float32")
    for call in ("first", "second"):
        show_call(f"{size} examples, {call}", clipper, examples, examples[:, :1], 2.0)
