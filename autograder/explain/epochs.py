"""Keras's own way to read epochs of batches, with a way to cut them short."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import tensorflow as tf

from autograder.explain.sources import opened
from autograder.explain.training import Training
from autograder.frameworks import internals

_DATA_ARGUMENTS = (
    "x",
    "y",
    "sample_weight",
    "batch_size",
    "steps_per_epoch",
    "shuffle",
    "class_weight",
)
_KerasEpochs: Any = internals.find("epochs") or object


class Epochs(_KerasEpochs):
    """Keras's epoch iterator, with a way to end an epoch early as if it had run its course."""

    cutting = False
    after_epoch: Callable[[], None] | None = None

    @property
    def batches(self) -> int | None:
        known = [n for n in (self.steps_per_epoch, self.data_adapter.num_batches) if n]
        return min(known, default=None)

    def __next__(self) -> Any:
        if self.cutting:
            self.cutting = False
            if not self._num_batches or self.batches != self._num_batches:
                self.data_adapter.on_epoch_end()
                raise StopIteration
            self._steps_seen = self._num_batches
        begin, end, iterator = super().__next__()
        self.iterator = weakref.ref(iterator)
        return begin, end, iterator

    @contextmanager
    def catch_stop_iteration(self) -> Iterator[None]:
        with super().catch_stop_iteration():
            yield
        if self.after_epoch:
            self.after_epoch()

    def close(self) -> None:
        """Stop the threads that read ahead."""
        self._current_iterator = self._epoch_iterator = self.after_epoch = None
        if enqueuer := getattr(self.data_adapter, "enqueuer", None):
            with suppress(Exception):  # It re-raises the errors of batches that nobody needs now.
                enqueuer.stop()


@contextmanager
def collecting_epochs() -> Iterator[list[Epochs]]:
    made: list[Epochs] = []

    def make(*args: Any, **kwargs: Any) -> Epochs:
        made.append(Epochs(*args, **kwargs))
        return made[-1]

    try:
        with internals.wrapped("epochs", lambda _: make):
            yield made
    finally:
        for epochs in made:
            epochs.close()


def epochs_of(training: Training, steps_per_execution: int = 1) -> Epochs:
    """The training data as `fit` reads it, but whole: not split among devices."""
    return Epochs(
        distribute_strategy=tf.distribute.get_strategy(),
        steps_per_execution=steps_per_execution,
        **{name: opened(training.arguments[name]) for name in _DATA_ARGUMENTS},
    )
