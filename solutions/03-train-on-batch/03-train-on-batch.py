# %% [markdown]
# # Assignment 3: Around `train_on_batch`
#
# `train_on_batch` and `predict` wrap a fast graph in convenient Python. On a small model the
# wrapping costs more than the graph. Here you take it off, and find out which parts of it you
# were relying on. Read chapter 3 first.
#
# Edit each answer cell, run it, and run the `check` cell below it. You may add cells of your own.
# Hidden cases use other layers, regularisers, losses, metrics, optimizers and sizes, so work with
# whatever model you are given.

# %% setup=true
import keras
import numpy as np
import tensorflow as tf

# %% [markdown]
# ## Many steps, less overhead
#
# Write `make_trainer(model)`. It takes a compiled Keras model and returns `train(xs, ys)`.
#
# - `xs` and `ys` are float32 NumPy arrays of batches stacked on axis 0. Their number varies
#   between calls.
# - `train` applies one update per batch, in order, to `model`.
# - It returns the mean of that call's batch losses, as a float.
#
# The starter is the baseline. `make_trainer` and the first calls of `train` are outside the clock.


# %% task="fast_steps"
def make_trainer(model):
    def train(xs, ys):
        history = []
        for i in range(len(xs)):
            logs = model.train_on_batch(xs[i], ys[i], return_dict=True)
            history.append(logs["loss"])
        return sum(history) / len(history)

    return train


### BEGIN SOLUTION
def make_trainer(model):
    @tf.function(jit_compile=True, reduce_retracing=True)
    def run_all(xs, ys):
        model.reset_metrics()
        mean_so_far = tf.zeros(())
        for index in tf.range(tf.shape(xs)[0]):
            mean_so_far = model.train_step((xs[index], ys[index]))["loss"]
        return mean_so_far

    return lambda xs, ys: float(run_all(xs, ys))


### END SOLUTION

# %% [markdown]
# ## The loss of this batch
#
# A colleague replaced `train_on_batch` with the step below. The model learns just the same, but
# the loss curve has turned suspiciously smooth, and a spike that they were hunting is gone.
#
# Repair `make_step(model)`. It returns `step(x, y)`, which applies one update and returns, as a
# scalar tensor, the very loss that `train_on_batch(x, y)` would have reported.
#
# The checker calls `step` from inside a `tf.function`, with tensors. So `step` can't call
# `.numpy()`, and its Python code runs only while it is traced.


# %% task="batch_losses"
def make_step(model):
    @tf.function
    def step(x, y):
        return model.train_step((x, y))["loss"]

    return step


### BEGIN SOLUTION
def make_step(model):
    @tf.function
    def step_from_clean_metrics(x, y):
        model.reset_metrics()
        return model.train_step((x, y))["loss"]

    return step_from_clean_metrics


### END SOLUTION

# %% [markdown]
# ## Serve one sample at a time
#
# Requests reach a service one by one, and can't wait to be batched.
#
# Write `make_server(model)`. It returns `serve(sample)`, which takes one float32 NumPy vector of
# features and returns the vector of predictions that `model.predict` would give for it.
#
# The model goes on learning between requests, so `serve` must use its current weights.
# `make_server` and the first requests are outside the clock.


# %% task="serve_one"
def make_server(model):
    def serve(sample):
        return model.predict(sample[np.newaxis], verbose=0)[0]

    return serve


### BEGIN SOLUTION
def make_server(model):
    @tf.function(jit_compile=True)
    def predict_vector(sample):
        return model(sample[tf.newaxis], training=False)[0]

    return lambda sample: predict_vector(sample).numpy()


### END SOLUTION
