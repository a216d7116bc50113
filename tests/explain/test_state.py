"""The real fit afterwards is the fit that would have run anyway."""

import random
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

from autograder.explain import backends, state


class Noisy(keras.Model):
    """Unbuilt, with a `tf.function` and a variable of its own, and two kinds of randomness."""

    def __init__(self):
        super().__init__()
        self.net = keras.Sequential([keras.layers.Dense(2), keras.layers.Dropout(0.5)])
        self.steps = tf.Variable(0)

    def call(self, x, training=False):
        return self.net(x + tf.random.normal(tf.shape(x)), training=training)[:, :1]

    @tf.function
    def train_step(self, data):
        self.steps.assign_add(1)
        return super().train_step(data)


def draws():
    return (
        random.random(),
        np.random.rand(),
        float(tf.random.normal([])),
        float(keras.random.normal([])),
    )


def test_a_seeded_training_is_bit_identical_with_and_without_explain_fit(explain, xy):
    def train(before_each_fit):
        keras.backend.clear_session()  # In Keras 3.12, a new seed keeps the old generator.
        keras.utils.set_random_seed(3)
        model = Noisy()
        model.compile("adam", "mse", metrics=["mae"], jit_compile=False)
        data = tf.data.Dataset.from_tensor_slices(xy).shuffle(32).batch(8)
        seen = []
        callbacks = [
            keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2),
            keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(draws())),
        ]
        for _ in range(2):
            before_each_fit(model, data, callbacks=callbacks)
            history = model.fit(data, epochs=2, callbacks=callbacks, shuffle=False, verbose=0)
        variables = [*model.variables, *model.optimizer.variables, model.steps]
        return [v.numpy() for v in variables], history.history, seen

    np.testing.assert_equal(train(explain), train(lambda *args, **kwargs: None))


def test_an_unbuilt_model_stays_unbuilt(explain, xy):
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("adam", "mse", jit_compile=False)
    explain(model, *xy)
    assert (model.built, model.optimizer.built, model.weights) == (False, False, [])
    assert model.train_function is None
    assert not hasattr(model, "history")


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_everything_is_put_back_after_an_interrupt(explain, model, xy, error):
    def interrupt(batch, logs):
        np.random.rand()
        if batch:
            raise error

    history = model.fit(*xy, verbose=0)
    function = model.train_function

    def snapshot():
        values = [v.numpy() for v in model.variables + model.optimizer.variables]
        return values, model.get_metrics_result(), np.random.get_state(), dict(history.history)

    before = snapshot()
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)
    with pytest.raises(error):
        explain(model, *xy, batch_size=4, callbacks=[callback])
    np.testing.assert_equal(snapshot(), before)
    assert model.history is history
    assert model.train_function is function


def test_an_error_in_fit_reaches_the_user_and_changes_nothing(explain, model, xy):
    x, y = xy
    weights = model.get_weights()
    with pytest.raises(ValueError, match="shape"):
        explain(model, x, y, validation_data=(x[:, :2], y))
    np.testing.assert_equal(model.get_weights(), weights)
    assert not model.optimizer.built


def test_a_second_interrupt_waits_until_everything_is_back(request):
    # A shell starts its background jobs with this signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    class Interrupting(tf.Variable):
        def __init__(self):
            pass

        def numpy(self):
            return 0

        def assign(self, value):
            signal.raise_signal(signal.SIGINT)

    first, last = [1], [1]
    roots = [first, object.__new__(Interrupting), last]
    with pytest.raises(KeyboardInterrupt), state.preserved(roots, []):
        first[0] = last[0] = 2
    assert first == last == [1]


def test_an_undo_that_fails_is_reported_and_the_rest_is_put_back():
    first, locked, last, notes = [1], np.zeros(3), [1], []
    with pytest.warns(UserWarning), state.preserved([first, locked, last], notes):
        first[0] = locked[0] = last[0] = 2
        locked.flags.writeable = False
    assert first == last == [1]
    assert ["read-only" in note for note in notes] == [True]


def test_an_array_too_large_to_copy_is_reported_if_it_changes(monkeypatch):
    monkeypatch.setattr(backends, "LARGEST_COPY", 100)
    small, large, notes = np.zeros(3), np.zeros(100), []
    with state.preserved([small, large], notes):
        small += 1
        large += 1
    assert not small.any()
    assert len(notes) == 1
    assert "(100,)" in notes[0]
