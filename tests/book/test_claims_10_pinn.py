"""What chapter 10 (the capstone) says about Keras and TensorFlow."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf

POINTS = np.linspace(-1, 1, 8, dtype="float32").reshape(8, 1)
ZEROS = np.zeros_like(POINTS)
STEPS = 6


class Residual(keras.Model):
    """A model whose output is a derivative of its network, as in the chapter."""

    def __init__(self):
        super().__init__()
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)]
        self.net = keras.Sequential([keras.Input((1,)), *layers])
        self(POINTS)
        self.compile(keras.optimizers.Adam(0.01), "mse", jit_compile=False)
        self.optimizer.build(self.trainable_variables)

    def call(self, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            u = self.net(x)
        return tape.gradient(u, x) - u


def flat_weights(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


@pytest.fixture(scope="module")
def plain_fit():
    model = Residual()
    start = flat_weights(model)
    history = model.fit(POINTS, ZEROS, batch_size=8, epochs=STEPS, verbose=0)
    return start, flat_weights(model) - start, history.history["loss"]


def test_chapter_10_full_batch_epochs_are_steps_of_one_epoch_whose_loss_is_their_mean(plain_fit):
    start, change, losses = plain_fit
    model = Residual()
    data = tf.data.Dataset.from_tensors((POINTS, ZEROS)).repeat()
    history = model.fit(data, steps_per_epoch=STEPS, shuffle=False, verbose=0)
    np.testing.assert_allclose(flat_weights(model) - start, change, atol=1e-5)
    assert history.history["loss"] == pytest.approx([np.mean(losses)], rel=1e-4)


def test_chapter_10_an_xla_loop_around_train_step_makes_the_updates_of_fit(plain_fit):
    start, change, _ = plain_fit
    model = Residual()

    @tf.function(jit_compile=True)
    def train(x, y, steps):
        for _ in tf.range(steps):
            model.train_step((x, y))

    train(POINTS, ZEROS, tf.constant(STEPS))
    assert int(model.optimizer.iterations) == STEPS
    np.testing.assert_allclose(flat_weights(model) - start, change, atol=1e-5)


def test_chapter_10_keras_compiles_the_step_but_not_the_loop_around_it():
    model = Residual()
    model.compile("sgd", "mse", jit_compile=True, steps_per_execution=2)
    model.make_train_function()
    loop = inspect.getclosurevars(model.train_function).nonlocals["multi_step_on_iterator"]
    step = inspect.getclosurevars(model.train_function).nonlocals["one_step_on_data"].__wrapped__
    assert step._jit_compile
    assert not loop._jit_compile


def test_chapter_10_a_new_learning_rate_reaches_a_traced_step():
    model = Residual()
    step = tf.function(model.train_step)
    step((POINTS, ZEROS))
    before = flat_weights(model)
    model.optimizer.learning_rate = 0.0
    step((POINTS, ZEROS))
    np.testing.assert_array_equal(flat_weights(model), before)
    assert step.experimental_get_tracing_count() == 1
