# %% [markdown]
# # Assignment 1: Measuring
#
# Every later assignment asks you to make something faster. This one is about knowing whether you
# did. You will write a timer that an asynchronous device can't fool, compare two functions on a
# machine that won't hold still, and then earn a real speedup. Read chapter 1 first.
#
# Edit each answer cell, run it, and run the `check` cell below it. You may add cells of your own.

# %% setup=true
import random
import statistics

import keras
import numpy as np
import tensorflow as tf

# %% [markdown]
# ## An honest timer
#
# Write `time_call(function, wait, clock)`. It returns the seconds that one typical call of
# `function()` takes, from its start until its work is done, to within 5%.
#
# The checker gives you a simulated GPU, so that it knows the true answer:
#
# - `function()` queues work on the device and returns at once. Its first call also traces.
# - `wait()` returns when the device is idle. It may be busy with other work when you start.
# - `clock()` reads the simulated time in seconds. Use no other clock.
# - One call in ten is interrupted and takes far longer. Those calls are not typical.
#
# You may call `function` 200 times at most.


# %% task="honest_timer"
def time_call(function, wait, clock):
    start = clock()
    function()
    return clock() - start


### BEGIN SOLUTION
def time_call(function, wait, clock):
    function()
    wait()
    durations = []
    for _ in range(21):
        start = clock()
        function()
        wait()
        durations.append(clock() - start)
    return statistics.median(durations)


### END SOLUTION

# %% [markdown]
# ## A speedup on a drifting machine
#
# Write `speedup(old, new, clock)`. It returns how many times faster `new()` is than `old()`, to
# within 5%.
#
# Both functions are warm, and both finish their work before they return. The trouble is the
# simulated machine: with each call it gets a little slower or a little faster, as a laptop does
# when it heats up, and about one call in ten is interrupted. You may make 200 calls in all.
#
# The starter uses medians, as a careful person would. Find out why that isn't enough.


# %% task="paired_speedup"
def speedup(old, new, clock):
    def seconds(function):
        start = clock()
        function()
        return clock() - start

    old_times = [seconds(old) for _ in range(30)]
    new_times = [seconds(new) for _ in range(30)]
    return statistics.median(old_times) / statistics.median(new_times)


### BEGIN SOLUTION
def speedup(old, new, clock):
    def seconds(function):
        start = clock()
        function()
        return clock() - start

    ratios = []
    for _ in range(41):
        taken = {function: seconds(function) for function in random.sample([old, new], 2)}
        ratios.append(taken[old] / taken[new])
    return statistics.median(ratios)


### END SOLUTION

# %% [markdown]
# ## Speed up an eager training loop
#
# Now for real hardware. `make_epoch(model)` takes a compiled Keras model and returns
# `run_epoch(x, y, batch_size)`, where `x` and `y` are float32 NumPy arrays.
#
# `run_epoch` goes through the samples in order and applies one update of `model.optimizer` per
# batch, for the mean squared error. The last batch may be smaller. It returns the loss averaged
# over all samples, as a float.
#
# The starter is right, and slow. Make it fast without changing what it computes. Before you change
# anything, use what you built above to find out where the time goes. `make_epoch` and the first
# calls of `run_epoch` are outside the clock. Hidden cases use other layers, optimizers and sizes.


# %% task="eager_loop"
def make_epoch(model):
    def run_epoch(x, y, batch_size):
        total = 0.0
        for start in range(0, len(x), batch_size):
            xb, yb = x[start : start + batch_size], y[start : start + batch_size]
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(xb, training=True) - yb))
            gradients = tape.gradient(loss, model.trainable_variables)
            model.optimizer.apply(gradients, model.trainable_variables)
            total += float(loss) * len(xb)
        return total / len(x)

    return run_epoch


### BEGIN SOLUTION
def make_epoch(model):
    @tf.function(jit_compile=True)
    def summed_loss(x, y, batch_size):
        def step(xb, yb):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(xb, training=True) - yb))
            gradients = tape.gradient(loss, model.trainable_variables)
            model.optimizer.apply(gradients, model.trainable_variables)
            return loss * xb.shape[0]

        full, rest = divmod(x.shape[0], batch_size)
        total = 0.0
        if full:
            xs = tf.reshape(x[: full * batch_size], (full, batch_size, *x.shape[1:]))
            ys = tf.reshape(y[: full * batch_size], (full, batch_size, *y.shape[1:]))
            for i in tf.range(full):
                total += step(xs[i], ys[i])
        if rest:
            total += step(x[-rest:], y[-rest:])
        return total

    return lambda x, y, batch_size: float(summed_loss(x, y, batch_size)) / len(x)


### END SOLUTION
