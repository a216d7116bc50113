# %% [markdown]
# Other answers to this assignment, each with the outcome that it must get. Wrong answers that
# differ from a right one in a single step share its code, and name the step that they get wrong.

# %% setup=true
import functools

import numpy as np
import tensorflow as tf


def filter_step(motion, sensor, mistake=None):
    """One reading, with no branch: a lost reading gets a gain of zero."""
    transition, row = tf.constant(motion), tf.constant(sensor[None])

    def step(state, reading):
        mean, covariance = state
        mean = transition @ mean
        covariance = transition @ covariance @ motion.T + 0.01 * np.eye(len(motion), dtype="f")
        present = tf.math.is_finite(reading)
        if mistake != "zero times NaN":
            reading = tf.where(present, reading, 0.0)
        cross = covariance @ sensor[:, None]
        gain = cross / (row @ cross + 0.25)
        if mistake != "lost is zero":
            gain *= tf.cast(present, tf.float32)
        return mean + gain * (reading - row @ mean), covariance - gain * tf.transpose(cross)

    return step


def tracker_by_fold(motion, sensor, mistake=None):
    step = filter_step(motion, sensor, mistake)

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def track(readings):
        if mistake == "drops lost":
            readings = readings[tf.math.is_finite(readings)]
        start = tf.zeros((len(motion), 1)), tf.eye(len(motion))
        mean, covariance = tf.foldl(step, readings, start)
        return mean[:, 0], covariance

    return track


def descend(feature, y, line=(0.0, 0.0), steps=range(40)):
    slope, offset = line
    for _ in steps:
        pull = tf.tanh(y - slope * feature - offset)
        slope += 0.05 * tf.reduce_mean(pull * feature)
        offset += 0.05 * tf.reduce_mean(pull)
    return slope, offset


def descend_in_a_loop(feature, y, line=(0.0, 0.0)):
    return descend(feature, y, line, tf.range(40))


def clipper_by_layers(model, mistake=None):
    """Never forms an example's gradient: its norm follows from each layer's input and error."""

    @tf.function
    def clipped(x, y, limit):
        seen, mixed = [], []
        with tf.GradientTape() as tape:
            for layer in model.layers[1:]:
                seen.append(x)
                mixed.append(x @ layer.kernel + layer.bias)
                x = layer.activation(mixed[-1])
            losses = tf.reduce_mean(tf.square(x - y), axis=1)
            loss = tf.reduce_mean(losses) if mistake == "batch mean" else tf.reduce_sum(losses)
        errors = tape.gradient(loss, mixed)
        bias = 0.0 if mistake == "no biases" else 1.0
        squares = [
            (tf.reduce_sum(a * a, 1) + bias) * tf.reduce_sum(e * e, 1)
            for a, e in zip(seen, errors, strict=True)
        ]
        norms = tf.sqrt(tf.add_n(squares))
        sums = []
        for a, e, own in zip(seen, errors, squares, strict=True):
            factors = limit / (tf.sqrt(own) if mistake == "each layer" else norms)
            e *= (factors if mistake == "scales up" else tf.minimum(factors, 1.0))[:, None]
            sums += [tf.matmul(a, e, transpose_a=True), tf.reduce_sum(e, 0)]
        return sums, norms

    return lambda x, y, limit: clipped(x, y, tf.constant(limit))


# %% task="many_small_ops" name="fold_without_a_branch" expect="right"
make_tracker = tracker_by_fold


# %% task="many_small_ops" name="graph_per_reading" expect="slow"
def make_tracker(motion, sensor):
    step = tf.function(filter_step(motion, sensor))

    def track(readings):
        state = tf.zeros((len(motion), 1)), tf.eye(len(motion))
        for reading in tf.unstack(readings):
            state = step(state, reading)
        return state[0][:, 0], state[1]

    return track


# %% task="many_small_ops" name="masks_nan_by_multiplying" expect="means"
make_tracker = functools.partial(tracker_by_fold, mistake="zero times NaN")

# %% task="many_small_ops" name="takes_a_lost_reading_for_zero" expect="covariances"
make_tracker = functools.partial(tracker_by_fold, mistake="lost is zero")

# %% task="many_small_ops" name="drops_the_lost_readings" expect="covariances"
make_tracker = functools.partial(tracker_by_fold, mistake="drops lost")


# %% task="misplaced_graph" name="no_graph_and_numpy" expect="right"
def make_fitter():
    def fit_line(formula, x, y):
        design = np.stack([formula(x).numpy(), np.ones(len(x), "float32")])
        line, y = np.zeros(2, "float32"), y.numpy()
        for _ in range(40):
            line += design @ np.tanh(y - line @ design) * (0.05 / len(y))
        return tuple(line)

    return fit_line


# %% task="misplaced_graph" name="only_drops_the_decorator" expect="slow"
def make_fitter():
    return lambda formula, x, y: descend(formula(x), y)


# %% task="misplaced_graph" name="decorates_both" expect="slow"
def make_fitter():
    inner = tf.function(descend_in_a_loop)
    return tf.function(lambda formula, x, y: inner(formula(x), y))


# %% task="misplaced_graph" name="hides_the_formula_from_the_cache" expect="lines"
def make_fitter():
    current = {}
    graph = tf.function(lambda x, y: descend_in_a_loop(current["formula"](x), y))

    def fit_line(formula, x, y):
        current["formula"] = formula
        return graph(x, y)

    return fit_line


# %% task="misplaced_graph" name="starts_from_the_last_fit" expect="lines"
def make_fitter():
    graph, line = tf.function(descend_in_a_loop), (tf.zeros(()), tf.zeros(()))

    def fit_line(formula, x, y):
        nonlocal line
        line = graph(formula(x), y, line)
        return line

    return fit_line


# %% task="per_example_gradients" name="norms_from_layer_inputs_and_errors" expect="right"
make_clipper = clipper_by_layers


# %% task="per_example_gradients" name="map_fn_in_parallel" expect="slow"
def make_clipper(model):
    @tf.function
    def clipped(x, y, limit):
        def one(example):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(example[0][None]) - example[1]))
            return tf.clip_by_global_norm(tape.gradient(loss, model.trainable_weights), limit)

        types = [tf.float32] * len(model.trainable_weights), tf.float32
        stacks, norms = tf.map_fn(one, (x, y), fn_output_signature=types, parallel_iterations=256)
        return [tf.reduce_sum(stack, 0) for stack in stacks], norms

    return lambda x, y, limit: clipped(x, y, tf.constant(limit))


# %% task="per_example_gradients" name="gradient_of_the_batch_mean" expect="norms"
make_clipper = functools.partial(clipper_by_layers, mistake="batch mean")

# %% task="per_example_gradients" name="norm_without_the_biases" expect="norms"
make_clipper = functools.partial(clipper_by_layers, mistake="no biases")

# %% task="per_example_gradients" name="clips_each_layer" expect="sums"
make_clipper = functools.partial(clipper_by_layers, mistake="each layer")

# %% task="per_example_gradients" name="scales_small_gradients_up" expect="sums"
make_clipper = functools.partial(clipper_by_layers, mistake="scales up")
