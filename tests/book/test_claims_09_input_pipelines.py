"""What chapter 9 (Input pipelines, validation and callbacks) says about Keras and tf.data."""

import threading
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.trainers.data_adapters import get_data_adapter
from tensorflow.python.data.ops.iterator_ops import OwnedIterator

X = np.arange(8, dtype="float32").reshape(8, 1)


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return X[2 * index : 2 * index + 2], X[2 * index : 2 * index + 2]


def generator():
    return (Batches()[index] for index in range(4))


def stages(source):
    dataset, names = get_data_adapter(source).get_tf_dataset(), []
    while dataset._inputs():
        names.append(type(dataset).__name__)
        dataset = dataset._inputs()[0]
    return names


@pytest.fixture(scope="module")
def model():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(1e-3), "mse", jit_compile=False)
    return model


@pytest.fixture
def iterators():
    create = OwnedIterator._create_iterator
    with mock.patch.object(
        OwnedIterator, "_create_iterator", autospec=True, side_effect=create
    ) as spy:
        yield spy


def test_chapter_9_keras_prefetches_every_source_but_a_dataset():
    assert "_PrefetchDataset" in stages(X)[:2]
    assert stages(generator())[0] == stages(Batches())[0] == "_PrefetchDataset"
    assert "_PrefetchDataset" not in stages(tf.data.Dataset.from_tensor_slices((X, X)).batch(2))


def test_chapter_9_a_pydataset_has_a_pool_only_when_asked():
    assert get_data_adapter(Batches()).enqueuer is None
    assert get_data_adapter(Batches(workers=2)).enqueuer is not None


def test_chapter_9_a_pydataset_is_shuffled_by_whole_batches():
    adapter = get_data_adapter(Batches(), shuffle=True)
    batches = [x.numpy().ravel().tolist() for x, _ in adapter.get_tf_dataset()]
    assert batches != sorted(batches)
    assert sorted(batches) == X.reshape(4, 2).tolist()


def test_chapter_9_a_finite_generator_replays_two_batches_after_its_first_epoch(model):
    before = int(model.optimizer.iterations)
    model.fit(generator(), epochs=3, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) - before == 4 + 2 + 2


def test_chapter_9_cache_freezes_a_shuffle_before_it():
    def epochs(dataset):
        return [[int(i) for i in dataset] for _ in range(2)]

    first, second = epochs(tf.data.Dataset.range(20).shuffle(20, seed=0).cache())
    assert first == second
    first, second = epochs(tf.data.Dataset.range(20).cache().shuffle(20, seed=0))
    assert first != second


@pytest.mark.parametrize(
    ("arguments", "steps"),
    [({}, 8), ({"validation_batch_size": 8}, 2), ({"validation_freq": 2}, 4)],
)
def test_chapter_9_validation_runs_each_epoch_at_the_training_batch_size(model, arguments, steps):
    seen = []
    note = keras.callbacks.Callback()
    note.on_test_batch_end = lambda step, logs: seen.append(step)
    model.fit(
        X, X, batch_size=2, epochs=2, validation_data=(X, X), callbacks=[note], verbose=0,
        **arguments,
    )  # fmt: skip
    assert len(seen) == steps


def test_chapter_9_validation_on_arrays_adds_two_iterators_per_epoch(model, iterators):
    model.fit(X, X, epochs=2, validation_data=(X, X), verbose=0)
    assert iterators.call_count == 2 * (2 + 2)


def test_chapter_9_predict_builds_a_pipeline_and_predict_on_batch_does_not(model, iterators):
    direct = model.predict_on_batch(X)
    assert not iterators.called
    np.testing.assert_array_equal(model.predict(X, verbose=0), direct)
    assert iterators.called


def test_chapter_9_early_stopping_counts_its_patience_in_validations(model):
    never_better = keras.callbacks.EarlyStopping(patience=1, min_delta=1e9)
    with pytest.warns(UserWarning, match="not available"):
        history = model.fit(
            X, X, epochs=9, validation_data=(X, X), validation_freq=2, callbacks=[never_better],
            verbose=0,
        )  # fmt: skip
    assert history.epoch == [0, 1, 2, 3]
    assert len(history.history["val_loss"]) == 2


def test_chapter_9_callbacks_run_in_the_training_thread_and_get_floats(model):
    seen = set()
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: seen.add((threading.get_ident(), type(logs["loss"])))
    )
    note.async_safe = True
    model.fit(X, X, callbacks=[note], verbose=0)
    assert seen == {(threading.get_ident(), float)}
