# %% [markdown]
# # Assignment 10: A physics-informed network
#
# The Fisher-KPP equation describes a population $u$ that spreads by diffusion and grows until it
# fills its habitat:
#
# $$\frac{\partial u}{\partial t} = D \, \nabla^2 u + r \, u \, (1 - u)$$
#
# A physics-informed network $u(t, x)$ is trained to satisfy it at a set of points, and to match
# the known values at the start and at the edges. That takes thousands of tiny steps, so nearly
# everything in this course applies. Read chapter 10 first.
#
# Edit each answer cell, run it, and run the `check` cell below it. You may add cells of your own.
# Hidden cases vary the network's widths and depth, $D$, $r$ and the number of points.

# %% setup=true
import keras
import numpy as np
import tensorflow as tf

# %% [markdown]
# ## Only the derivatives that you need
#
# The residual is what is left of the equation when both sides are subtracted:
# $u_t - D \, \nabla^2 u - r \, u \, (1 - u)$. The Laplacian $\nabla^2 u$ is the sum of the second
# derivatives along each axis of space, $u_{xx} + u_{yy} + \dots$
#
# Make `residual(u, points, diffusion, growth)` fast.
#
# - `points` is a float32 tensor `(n, 1 + dimensions)`. Column 0 is time, and the others are space.
#   Hidden cases vary the number of dimensions too.
# - `u` is a smooth Keras model that maps `points` to `(n, 1)`, each row on its own. `diffusion`
#   and `growth` are the Python floats $D$ and $r$.
# - It returns the `n` residuals as a vector. They are trained on, so their gradients with respect
#   to the weights of `u` must be right as well.
#
# The starter is the baseline. The checker calls `residual` from a `tf.function`, with known shapes.
# The clock covers the residuals and the gradient of their mean square, but not the tracing.


# %% task="pde_residual"
def residual(u, points, diffusion, growth):
    with tf.GradientTape() as outer:
        outer.watch(points)
        with tf.GradientTape() as inner:
            inner.watch(points)
            values = u(points)[:, 0]
        slopes = inner.gradient(values, points)
    jacobian = outer.jacobian(slopes, points)
    laplacian = tf.reduce_sum(tf.einsum("iaia->ia", jacobian)[:, 1:], axis=1)
    return slopes[:, 0] - diffusion * laplacian - growth * values * (1 - values)


### BEGIN SOLUTION
def residual(u, points, diffusion, growth):
    with tf.GradientTape(persistent=True) as outer:
        outer.watch(points)
        with tf.GradientTape() as inner:
            inner.watch(points)
            values = u(points)[:, 0]
        columns = tf.unstack(inner.gradient(values, points), axis=1)
    curvatures = [outer.gradient(columns[a], points)[:, a] for a in range(1, len(columns))]
    return columns[0] - diffusion * tf.add_n(curvatures) - growth * values * (1 - values)


### END SOLUTION

# %% [markdown]
# Try it on a function whose derivatives you know. For $u = t + x^2 y + x y$, with $D = 1$ and
# $r = 0$, the residual is $1 - 2y$.


# %%
def known(points):
    t, x, y = tf.unstack(points, axis=1)
    return (t + x * x * y + x * y)[:, None]


points = tf.random.uniform([4, 3])
print("yours   :", residual(known, points, 1.0, 0.0).numpy())
print("expected:", 1 - 2 * points[:, 2].numpy())

# %% [markdown]
# ## The same solution, twenty times sooner
#
# Now for the whole training, in one dimension of space. You are given a compiled model whose
# `compute_loss(x, y, y_pred)` holds the physics, so its stock `train_step` and `test_step` do
# the right thing. All the points form one batch. A callback sets the learning rate of each epoch,
# and a second set of points shows whether the equation also holds between those trained on.
#
# Make `make_solver(model)` return a fast `solve(training, validation, rates)`.
#
# - `training` and `validation` are pairs `(points, targets)`: the model's `x` and `y`. These and
#   `rates` are float32 NumPy arrays.
# - For each entry of `rates`, in order, `solve` applies one update on all of `training`, with
#   the model's own optimizer at that learning rate. Hidden cases vary the optimizer too.
# - It returns a dict in which `"loss"` and `"val_loss"` hold a number for each epoch, as in
#   `History`. Lists, arrays and tensors are all fine.
# - The points, the rates and their number change between calls. A call goes on from the model's
#   current weights and optimizer state.
#
# The same solution means the same updates, up to rounding. Fewer points, fewer steps or a better
# optimizer may be good ideas, but they are not this task.
#
# The starter is the baseline. `make_solver` and the first call with each number of rates are
# outside the clock.


# %% task="fast_pinn"
def make_solver(model):
    def solve(training, validation, rates):
        history = model.fit(
            *training,
            validation_data=validation,
            batch_size=len(training[0]),
            epochs=len(rates),
            shuffle=False,
            verbose=0,
            callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch: float(rates[epoch]))],
        )
        return history.history

    return solve


### BEGIN SOLUTION
def make_solver(model):
    @tf.function(jit_compile=True)
    def follow_schedule(training, validation, rates):
        curve = tf.TensorArray(tf.float32, size=len(rates))
        val_curve = tf.TensorArray(tf.float32, size=len(rates))
        for epoch in tf.range(len(rates)):
            model.optimizer.learning_rate.assign(rates[epoch])
            model.reset_metrics()
            curve = curve.write(epoch, model.train_step(training)["loss"])
            model.reset_metrics()
            val_curve = val_curve.write(epoch, model.test_step(validation)["loss"])
        return {"loss": curve.stack(), "val_loss": val_curve.stack()}

    return follow_schedule


### END SOLUTION

# %% [markdown]
# Try it: this problem has an exact solution, a front that travels to the right. Your solver gets
# two seconds to find it. Run the cell with the starter, and again after each improvement.

# %%
import time

import matplotlib.pyplot as plt

from autograder.tasks.a10_pinn import FRONT, exact_front, front_data, front_model

keras.utils.set_random_seed(0)
model = front_model(FRONT)
solve = make_solver(model)
training, validation = (front_data(FRONT, np.random.default_rng(seed)) for seed in (0, 1))
solve(training, validation, np.full(10, 0.01, "float32"))
steps, start = 10, time.perf_counter()
while time.perf_counter() - start < 2:
    solve(training, validation, np.full(10, 0.01 / (1 + steps / 1000), "float32"))
    steps += 10

x = np.linspace(-1, 1, 101)
for t, color in [(0.0, "C0"), (0.5, "C1"), (1.0, "C2")]:
    line = np.stack([np.full_like(x, t), x], axis=1).astype("float32")
    plt.plot(x, model(line)[:, 0], color=color, label=f"t = {t}")
    plt.plot(x, exact_front(FRONT, line), color="black", linestyle=":")
plt.gca().set(xlabel="x", ylabel="u", title=f"After {steps:,} steps (dotted: exact)")
plt.legend()
plt.show()

# %% [markdown]
# ## Why?
#
# Time one epoch of the starter and one step of your solver. Where did the difference go, and why
# would `jit_compile=True` in `compile` not have removed it? Then predict your speedup for a
# network whose compiled step takes a whole second, and give your reason.

# %% [markdown] question="why_the_speedup" points=2
# ### BEGIN SOLUTION
# An epoch is one step here, and for arrays `fit` builds tf.data iterators for every epoch, for
# training and again for validation. That takes tens of milliseconds, against well under one for
# the step. Callbacks, metric resets and the conversion of logs add a little. `jit_compile=True`
# compiles only the step, so it shortens only the part that was already small. (1 point)
#
# That overhead is a fixed time per epoch, not a share of it. With a step of one second the speedup
# is about (1 + 0.06) / 1, a few per cent, plus whatever XLA gains or loses on the step itself,
# which is little for large matrix products. (1 point)
# ### END SOLUTION
