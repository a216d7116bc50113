# %% [markdown]
# Other answers to this assignment, each with the outcome that it must get.

# %% setup=true
import keras
import numpy as np
import tensorflow as tf


def derivatives(u, points, second):
    """The values, the slopes, and `second(tape, slopes, points)`."""
    with tf.GradientTape() as outer:
        outer.watch(points)
        with tf.GradientTape() as inner:
            inner.watch(points)
            values = u(points)[:, 0]
        slopes = inner.gradient(values, points)
    return values, slopes, second(outer, slopes, points)


def hessians(tape, slopes, points):
    return tape.batch_jacobian(slopes, points)


def epoch_by_epoch(epoch):
    def solve(training, validation, rates):
        losses = np.array([epoch(training, validation, rate) for rate in rates])
        return {"loss": losses[:, 0], "val_loss": losses[:, 1]}

    return solve


# %% task="pde_residual" name="batch_jacobian" expect="right"
def residual(u, points, diffusion, growth):
    values, slopes, hessian = derivatives(u, points, hessians)
    laplacian = tf.linalg.trace(hessian[:, 1:, 1:])
    return slopes[:, 0] - diffusion * laplacian - growth * values * (1 - values)


# %% task="pde_residual" name="one_point_at_a_time" expect="slow"
def residual(u, points, diffusion, growth):
    def at(point):
        value = u(point[None])[0, 0]
        slopes = tf.gradients(value, point)[0]
        laplacian = sum(tf.gradients(slopes[a], point)[0][a] for a in range(1, len(point)))
        return slopes[0] - diffusion * laplacian - growth * value * (1 - value)

    return tf.map_fn(at, points)


# %% task="pde_residual" name="adds_the_mixed_derivatives" expect="residuals"
def residual(u, points, diffusion, growth):
    values, slopes, rows = derivatives(u, points, tf.GradientTape.gradient)
    laplacian = tf.reduce_sum(rows[:, 1:], axis=1)
    return slopes[:, 0] - diffusion * laplacian - growth * values * (1 - values)


# %% task="pde_residual" name="finite_differences" expect="residuals"
def residual(u, points, diffusion, growth):
    h, values = 0.02, u(points)[:, 0]
    steps = tf.unstack(h * tf.eye(points.shape[1]))
    ahead, behind = ([u(points + sign * step)[:, 0] for step in steps] for sign in (1, -1))
    laplacian = sum(a - 2 * values + b for a, b in zip(ahead[1:], behind[1:], strict=True)) / h**2
    return (ahead[0] - behind[0]) / (2 * h) - diffusion * laplacian - growth * values * (1 - values)


# %% task="pde_residual" name="detaches_the_laplacian" expect="gradients"
def residual(u, points, diffusion, growth):
    values, slopes, hessian = derivatives(u, points, hessians)
    laplacian = tf.stop_gradient(tf.linalg.trace(hessian[:, 1:, 1:]))
    return slopes[:, 0] - diffusion * laplacian - growth * values * (1 - values)


# %% task="fast_pinn" name="own_tape_graph_per_epoch" expect="right"
def make_solver(model):
    @tf.function
    def epoch(training, validation, rate):
        model.optimizer.learning_rate = rate
        with tf.GradientTape() as tape:
            loss = model.compute_loss(*training, None)
        model.optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return tf.stack([loss, model.compute_loss(*validation, None)])

    return epoch_by_epoch(epoch)


# %% task="fast_pinn" name="fit_on_endless_datasets" expect="slow"
def make_solver(model):
    def solve(training, validation, rates):
        return model.fit(
            tf.data.Dataset.from_tensors(training).repeat(),
            validation_data=tf.data.Dataset.from_tensors(validation).repeat(),
            steps_per_epoch=1,
            validation_steps=1,
            epochs=len(rates),
            shuffle=False,
            verbose=0,
            callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch: float(rates[epoch]))],
        ).history

    return solve


# %% task="fast_pinn" name="sets_the_rate_too_late" expect="weights"
def make_solver(model):
    def epoch(training, validation, rate):
        loss = model.train_step(training)["loss"]
        model.optimizer.learning_rate = rate
        return loss, model.compute_loss(*validation, None)

    return epoch_by_epoch(epoch)


# %% task="fast_pinn" name="running_mean_of_the_losses" expect="loss"
def make_solver(model):
    def epoch(training, validation, rate):
        model.optimizer.learning_rate = rate
        return model.train_step(training)["loss"], model.test_step(validation)["loss"]

    return epoch_by_epoch(epoch)


# %% task="fast_pinn" name="validates_before_the_update" expect="val_loss"
def make_solver(model):
    def epoch(training, validation, rate):
        model.optimizer.learning_rate = rate
        val_loss = model.compute_loss(*validation, None)
        model.reset_metrics()
        return model.train_step(training)["loss"], val_loss

    return epoch_by_epoch(epoch)
