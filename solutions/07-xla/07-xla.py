# %% [markdown]
# # Assignment 7: Working with XLA
#
# `jit_compile=True` is one keyword, and on its own it helps with neither of the slow functions
# below. XLA wants simple ops on a few fixed shapes. Here you give it those, without changing the
# results. Read chapter 7 first.
#
# Edit each answer cell, run it, and run the `check` cell below it. You may add cells of your own.
# Each task says what its hidden cases vary.

# %% setup=true
import numpy as np
import tensorflow as tf

# %% [markdown]
# ## Give XLA something to fuse
#
# A fluid simulation needs the density around each particle. Every *other* particle $j$ within
# `radius` of particle $i$ adds its share:
#
# $$\rho_i = \sum_{j \ne i,\; q_{ij} < 1} m_j \, W(q_{ij}),
# \qquad q_{ij} = \frac{\lVert p_i - p_j \rVert}{\text{radius}}$$
#
# The kernel $W$ is the quintic spline in the cell below. It is zero from $q = 1$ on.
#
# Make `density(points, masses, radius)` fast.
#
# - The arguments are float32 tensors of shapes `(n, dimensions)`, `(n,)` and `()`. It returns the
#   `n` densities.
# - The radius changes from call to call. Two different particles may be at the same place.
# - Hidden cases vary `n`, the number of dimensions and the radius. In the timed case, most pairs
#   are within the radius.
#
# The starter is the baseline. The first call with each shape is outside the clock.


# %% setup=true
def kernel(q):
    def fifth(v):
        return tf.square(tf.square(v)) * v

    outer, middle, inner = (fifth(tf.nn.relu(edge - 3 * q)) for edge in (3, 2, 1))
    return outer - 6 * middle + 15 * inner


# %% task="fused_density"
@tf.function
def density(points, masses, radius):
    distances = tf.norm(points[:, None] - points[None], axis=-1) / radius
    pairs = tf.where((distances < 1) & ~tf.eye(len(points), dtype=tf.bool))
    q = tf.gather_nd(distances, pairs)
    shares = tf.gather(masses, pairs[:, 1]) * kernel(q)
    return tf.math.unsorted_segment_sum(shares, pairs[:, 0], len(points))


### BEGIN SOLUTION
@tf.function(jit_compile=True)
def density(points, masses, radius):
    squared = sum(tf.square(axis[:, None] - axis) for axis in tf.unstack(points / radius, axis=1))
    index = tf.range(len(points))
    return tf.linalg.matvec(
        tf.where(index[:, None] == index, 0.0, kernel(tf.sqrt(squared))), masses
    )


### END SOLUTION

# %% [markdown]
# Try it: this lists the steps of the program that XLA makes of your function. Each result of
# shape `[100,100]` or larger is a trip through memory.

# %%
import re

particles = tf.random.uniform([100, 3]), tf.ones(100), tf.constant(0.8)
compiled = tf.function(lambda *arguments: density(*arguments), jit_compile=True)
program = compiled.experimental_get_compiler_ir(*particles)(stage="optimized_hlo")
for shape, op in re.findall(r"= (\w+\[[^\]]*\])\S* ([\w-]+)\(", program.split("ENTRY")[1]):
    print(f"{op:<20} {shape}")

# %% [markdown]
# ## Keep the padding out
#
# A recording is a matrix of positive numbers: the power in each frequency band, frame by frame.
# The starter pools each recording of a batch into one vector. It is right as long as all
# recordings are equally long. They are not, so they have been padded.
#
# Repair `pool(power, lengths, query)`.
#
# - `power` is a float32 tensor `(recordings, longest, bands)`. Only the first `lengths[i]` frames
#   of recording `i` are real, and there is at least one. `query` has shape `(bands,)`.
# - Row `i` of the result is what the starter returns for recording `i` alone, without its padding.
# - The result is used for training. Its gradients with respect to `power` and `query` must be
#   those of the unpadded recordings too, and zero in the padding.
# - The padding may hold anything: hidden cases put NaN there, and vary all three sizes.
#
# The checker calls `pool` from an XLA function that is traced for any number of recordings, so a
# Python loop over them won't work. The other two sizes are known while it is traced.


# %% task="masked_pool"
def pool(power, lengths, query):
    level = tf.math.log(power)
    centred = level - tf.reduce_mean(level, axis=1, keepdims=True)
    attention = tf.nn.softmax(tf.reduce_sum(centred * query, axis=2), axis=1)
    summary = tf.reduce_sum(attention[:, :, None] * centred, axis=1)
    return tf.concat([summary, tf.reduce_max(level, axis=1)], axis=1)


### BEGIN SOLUTION
def pool(power, lengths, query):
    real = tf.sequence_mask(lengths, power.shape[1])[:, :, None]
    level = tf.math.log(tf.where(real, power, 1.0))  # Zero in the padding.
    mean = tf.reduce_sum(level, axis=1) / tf.cast(lengths[:, None], tf.float32)
    centred = level - mean[:, None]
    scores = tf.reduce_sum(centred * query, axis=2, keepdims=True)
    attention = tf.nn.softmax(tf.where(real, scores, -np.inf), axis=1)
    peak = tf.reduce_max(tf.where(real, level, -np.inf), axis=1)
    return tf.concat([tf.reduce_sum(attention * centred, axis=1), peak], axis=1)


### END SOLUTION

# %% [markdown]
# Try it: one recording of three frames, with no padding and with two kinds. The results should
# agree, and each gradient should begin with the same three numbers and go on with zeros.

# %%
for padding in ([], [0.0, 0.0], [np.nan]):
    recording = tf.reshape([0.2, 0.7, 0.4, *padding], [1, -1, 1])
    with tf.GradientTape() as tape:
        tape.watch(recording)
        pooled = pool(recording, tf.constant([3]), tf.constant([1.5]))
    print(np.ravel(pooled), "gradient", np.ravel(tape.gradient(pooled, recording)))

# %% [markdown]
# ## Every length, few compilations
#
# Sensor signals arrive one at a time, and hardly two have the same length. Each is standardised
# and run through a small recurrent network. Its code is the last state, followed by the root mean
# square of all the states.
#
# Make `make_encoder(w_in, w_state)` return a fast `encode(signal)`.
#
# - The weights are constant float32 tensors, of shapes `(channels, units)` and `(units, units)`.
# - `signal` is a float32 NumPy array `(length, channels)`. `encode` returns the starter's code.
# - In the timed case, lengths lie between 500 and 2,000 and are drawn afresh for each round.
#   Hidden cases vary the channels and units, and have much shorter and longer signals. Set no
#   upper limit.
#
# The starter is the baseline. `make_encoder` and the first few signals are outside the clock.
# Any compilation after that is inside it.


# %% task="any_length"
def make_encoder(w_in, w_state):
    @tf.function(input_signature=[tf.TensorSpec([None, len(w_in)])])
    def encode(signal):
        length = tf.shape(signal)[0]
        mean, variance = tf.nn.moments(signal, axes=[0])
        drive = ((signal - mean) * tf.math.rsqrt(variance + 1e-3)) @ w_in
        state = total = tf.zeros(len(w_state))
        for t in tf.range(length):
            state = 0.9 * state + 0.1 * tf.tanh(drive[t] + tf.linalg.matvec(w_state, state))
            total += tf.square(state)
        return tf.concat([state, tf.sqrt(total / tf.cast(length, tf.float32))], axis=0)

    return lambda signal: encode(signal).numpy()


### BEGIN SOLUTION
def make_encoder(w_in, w_state):
    signature = [tf.TensorSpec([None, len(w_in)]), tf.TensorSpec([], tf.int32)]

    @tf.function(input_signature=signature, jit_compile=True)
    def encode_padded(padded, length):
        count = tf.cast(length, tf.float32)
        real = tf.range(tf.shape(padded)[0])[:, None] < length
        centred = tf.where(real, padded - tf.reduce_sum(padded, axis=0) / count, 0.0)
        variance = tf.reduce_sum(tf.square(centred), axis=0) / count
        drive = (centred * tf.math.rsqrt(variance + 1e-3)) @ w_in
        state = total = tf.zeros(len(w_state))
        t = tf.constant(0)
        while t < length:
            state = 0.9 * state + 0.1 * tf.tanh(drive[t] + tf.linalg.matvec(w_state, state))
            total += tf.square(state)
            t += 1
        return tf.concat([state, tf.sqrt(total / count)], axis=0)

    def encode(signal):
        padded = np.zeros((max(64, 1 << (len(signal) - 1).bit_length()), len(w_in)), np.float32)
        padded[: len(signal)] = signal
        return encode_padded(padded, np.int32(len(signal))).numpy()

    return encode


### END SOLUTION

# %% [markdown]
# Try it: which of these calls pay for a compilation?

# %%
import time

encode = make_encoder(tf.random.normal([2, 8]), 0.2 * tf.random.normal([8, 8]))
for length in (700, 700, 701, 702, 1500, 1501):
    signal = np.random.standard_normal((length, 2)).astype("float32")
    start = time.perf_counter()
    encode(signal)
    print(f"length {length:>4}: {1000 * (time.perf_counter() - start):6.1f} ms")

# %% [markdown]
# ## Why?
#
# A colleague adds `jit_compile=True` to the starter of the last task. Their benchmark, which
# encodes one signal a thousand times, gets much faster. The live service gets slower, although
# `experimental_get_tracing_count()` stays at 1. Explain all three observations. Then say what you
# gain and what you pay when you make your buckets finer.

# %% [markdown] question="why_recompiles" points=2
# ### BEGIN SOLUTION
# The signature leaves the length open, so one trace serves every signal. XLA has a cache of its
# own behind the trace, keyed by exact shapes. The benchmark has one shape: it compiles once and
# then runs a fused loop, without the cost of dispatching each op. The service meets a new length
# on nearly every call, and a compilation takes longer than the plain graph needs for the whole
# signal. (1 point)
#
# Finer buckets waste less work and memory on padding, but each is one more compilation, one more
# slow request, and one more program kept in memory. If the loop stops at the true length, padding
# is nearly free, so a few coarse buckets are best. (1 point)
# ### END SOLUTION
