# %% [markdown]
# # Assignment 5: Tracing
#
# A `tf.function` runs your Python once to record a graph, and from then on runs the graph. Here
# that goes wrong in three ways: it is recorded too often, it takes too long to record, and it
# leaves out something that you needed. Read chapter 5 first.
#
# Edit each answer cell, run it, and run the `check` cell below it. The experiments after the hints
# are yours to change.

# %% setup=true
import time

import keras
import numpy as np
import tensorflow as tf

# %% [markdown]
# ## Stop a retrace storm
#
# A service boils each text down to one vector: a weighted mean of its tokens' embeddings, which
# favours recent tokens. The arithmetic takes microseconds, and yet each request takes milliseconds
# and the process keeps growing.
#
# Speed up `make_summariser(embed)`. It returns `summarise(tokens, temperature)`, which returns the
# starter's vector, as a tensor or an array.
#
# - `tokens` is a Python list of 1 to 500 ints, and `temperature` a positive Python float. Expect
#   new values and a new length in each request.
# - `embed` takes an int32 vector and returns one float32 row per token. Its table changes between
#   requests. It must run inside a graph, so removing `tf.function` is no way out.
#
# The starter is the baseline. Before each timed round, the checker calls `make_summariser` anew and
# sends two short requests, of different lengths, outside the clock. Any later trace is inside it.
# Hidden cases use other lengths and embedding widths.


# %% task="retrace_storm"
def make_summariser(embed):
    @tf.function
    def summarise(tokens, temperature):
        vectors = embed(tf.constant(tokens))
        recency = np.arange(1, len(tokens) + 1, dtype="float32") / len(tokens)
        attention = tf.nn.softmax((vectors[:, 0] + recency) / temperature)
        return tf.reduce_sum(attention[:, None] * vectors, axis=0)

    return summarise


### BEGIN SOLUTION
def make_summariser(embed):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.float32)])
    def for_any_text(tokens, temperature):
        vectors, length = embed(tokens), tf.cast(tf.size(tokens), tf.float32)
        attention = tf.nn.softmax((vectors[:, 0] + (tf.range(length) + 1) / length) / temperature)
        return tf.reduce_sum(attention[:, None] * vectors, axis=0)

    return lambda tokens, temperature: for_any_text(np.int32(tokens), np.float32(temperature))


### END SOLUTION

# %% [markdown]
# **Experiment.** This `embed` counts how often its Python runs, which is once per trace.

# %%
table, traces = tf.random.stateless_normal((100, 4), seed=(0, 0)), []


def counting_embed(tokens):
    traces.append(tokens.shape)
    return tf.gather(table, tokens)


series = {
    "the same request": [([5, 6], 1.0)] * 4,
    "new tokens": [([5, n], 1.0) for n in range(4)],
    "new temperatures": [([5, 6], 1.0 + n) for n in range(4)],
    "new lengths": [([5] * (2 + n), 1.0) for n in range(4)],
}
for name, requests in series.items():
    traces.clear()
    summariser = make_summariser(counting_embed)
    for request in requests:
        summary = summariser(*request)
    print(f"{name:17} {len(traces)} traces in 4 calls; the last gave {np.array(summary)}")

# %% [markdown]
# ## A graph that doesn't grow with its loop
#
# A nightly job traces a forecast, runs it once, and exits. Nearly all of its time goes into
# building the graph.
#
# Speed up `forecast(advance, state, days)`. It applies `state = advance(state, day)` for `day` from
# 0 to `days - 1`, and returns the state after each day, stacked on a new first axis.
#
# - `state` is a float32 matrix, as a tensor, and keeps its shape. `days` is a Python int, at
#   least 1.
# - `advance` takes `day` as a Python int or an int32 tensor. It must run inside a graph.
# - The checker calls `forecast` from inside a new `tf.function`, with a new `advance` each time.
#   **Here the clock covers tracing**, optimising the graph and running it once.
#
# The starter is the baseline. Hidden cases use other shapes and numbers of days.


# %% task="cold_start"
def forecast(advance, state, days):
    states = []
    for day in range(days):
        state = advance(state, day)
        states.append(state)
    return tf.stack(states)


### BEGIN SOLUTION
def forecast(advance, state, days):
    collected = tf.TensorArray(state.dtype, size=days, element_shape=state.shape)
    for day in tf.range(days):
        state = advance(state, day)
        collected = collected.write(day, state)
    return collected.stack()


### END SOLUTION

# %% [markdown]
# **Experiment.** The size of the graph, and the time of its first and second call.


# %%
def cool_down(state, day):
    return 0.9 * state + tf.cast(day, tf.float32)


for days in (3, 30, 100):
    job, start, milliseconds = tf.function(forecast), tf.ones((1, 2)), []
    for _ in range(2):
        began = time.perf_counter()
        states = job(cool_down, start, days).numpy()
        milliseconds.append(round(1000 * (time.perf_counter() - began), 1))
    nodes = len(job.get_concrete_function(cool_down, start, days).graph.get_operations())
    print(f"{days:3} days: {nodes:3} nodes, {milliseconds} ms, starts with {states[:3, 0, 0]}")

# %% [markdown]
# ## Thaw what the trace froze
#
# `Jitter` augments training data with noise. It passed all of its tests, which ran eagerly. Inside
# a training step it raises no error either, and three things about it stop working.
#
# Repair `Jitter(seed, scale)`, whose arguments are a positive Python int and a float.
#
# - `jitter(x)` takes a float32 matrix with one sample per row, and adds independent normal noise
#   with mean 0 and standard deviation `scale` to each entry. No noise is ever used twice, also when
#   the batch size changes.
# - The noise depends on the object's seed and its own calls alone. Two objects with the same seed
#   draw the same noise, even if they are called in turn. Another seed gives other noise. It need
#   not be NumPy's.
# - `jitter.set_scale(scale)` takes effect in the next call.
# - `jitter.samples_seen()` returns the number of rows in all calls so far, as an int.
#
# The checker calls `jitter(x)` from inside a `tf.function`, which is traced once for each batch
# size, and the other methods from Python. Hidden cases use other sizes and scales.


# %% task="frozen_state"
class Jitter:
    def __init__(self, seed, scale):
        self.random = np.random.default_rng(seed)
        self.scale = scale
        self.seen = 0

    def __call__(self, x):
        self.seen += x.shape[0]
        return x + self.scale * self.random.standard_normal(x.shape, dtype="float32")

    def set_scale(self, scale):
        self.scale = scale

    def samples_seen(self):
        return self.seen


### BEGIN SOLUTION
class Jitter:
    def __init__(self, seed, scale):
        self.stream = tf.random.Generator.from_seed(seed)
        self.deviation = tf.Variable(scale, trainable=False)
        self.rows = tf.Variable(0, dtype=tf.int64, trainable=False)

    def __call__(self, x):
        self.rows.assign_add(tf.shape(x, tf.int64)[0])
        return x + self.deviation * self.stream.normal(tf.shape(x))

    def set_scale(self, scale):
        self.deviation.assign(scale)

    def samples_seen(self):
        return int(self.rows.numpy())


### END SOLUTION

# %% [markdown]
# **Experiment.** The same calls, eagerly and from a graph. The two blocks should be equal.

# %%
for mode, wrap in [("eager", lambda function: function), ("graph", tf.function)]:
    jitter = Jitter(seed=1, scale=1.0)
    augment = wrap(jitter.__call__)
    for rows, scale in [(2, 1.0), (2, 1.0), (2, 100.0), (1, 100.0)]:
        jitter.set_scale(scale)
        noise = augment(tf.zeros((rows, 3))).numpy()[0].round(2)
        print(f"{mode}: scale {scale:5}, seen {jitter.samples_seen()}, first row {noise}")
