import itertools
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf


def numbered(count, *, rng=None):
    for number in range(count):
        yield (
            np.full((4, 3), number, "float32") / count,
            np.full((4, 1), rng.random() if rng else 0.0),
        )


def numbers(batches, count):
    return [round(float(x[0, 0]) * count) for x, _ in batches]


def test_an_unstarted_generator_is_not_advanced(explain, model):
    train, check = numbered(500, rng=np.random.default_rng(0)), numbered(4)
    report = explain(model, train, steps_per_epoch=5, validation_data=check)
    np.testing.assert_equal(list(train), list(numbered(500, rng=np.random.default_rng(0))))
    assert numbers(check, 4) == [0, 1, 2, 3]
    assert report.rewound == {}
    assert "validation" in [finding.cause for finding in report.findings]


@pytest.mark.parametrize("started", [True, False])
def test_batches_taken_from_any_other_generator_are_announced_and_given_back(
    explain, model, started
):
    generator = numbered(100) if started else (batch for batch in numbered(100))
    if started:
        next(generator)
    with pytest.warns(UserWarning, match=r"\d+ batches were taken"):
        report = explain(model, generator, steps_per_epoch=5)
    assert any("report.rewound['x']" in note for note in report.notes)
    assert numbers(report.rewound["x"], 100) == list(range(started, 100))


def test_a_generator_hidden_in_a_dataset_is_announced(explain, model):
    generator = numbered(100_000)
    spec = tf.TensorSpec([4, 3]), tf.TensorSpec([4, 1])
    data = tf.data.Dataset.from_generator(lambda: generator, output_signature=spec)
    with pytest.warns(UserWarning, match="can't be rewound"):
        explain(model, data, steps_per_epoch=3)


def test_endless_data_without_steps_per_epoch_gives_a_lower_bound(explain, model, xy):
    report = explain(model, tf.data.Dataset.from_tensors(xy).repeat())
    assert report.at_least
    assert "at least" in report.summary
    assert any("steps_per_epoch" in note for note in report.notes)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_pydataset_keeps_its_order_and_leaves_no_reader_running(explain, model, workers):
    class Shuffled(keras.utils.PyDataset):
        num_batches = 400

        def __init__(self):
            super().__init__(workers=workers)
            self.order = np.arange(400)

        def __getitem__(self, index):
            return next(itertools.islice(numbered(400), self.order[index] % 3, None))

        def on_epoch_end(self):
            np.random.shuffle(self.order)

    data = Shuffled()
    explain(model, data)
    assert list(data.order) == list(range(400))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("Worker_")]
