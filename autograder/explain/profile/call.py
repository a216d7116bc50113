"""`profile_step`: checking a call, taking one batch, and leaving the model as it was."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import keras
import tensorflow as tf

from autograder.errors import InputError, cause_of
from autograder.explain.checks import check_budget, check_model
from autograder.explain.profile.result import Profile
from autograder.explain.profile.step import check_strategy, measure
from autograder.explain.sources import opened, spare, state_of
from autograder.explain.state import preserved
from autograder.frameworks import internals


def profile_step(
    model: Any,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    batch_size: int = 32,
    *,
    budget: float = 3.0,
) -> Profile:
    """Measure where one training step spends its time. The model is left as it was.

    Args:
        model: A compiled Keras model.
        x, y, sample_weight: The training data, as for `fit`. The first batch is used.
        batch_size: The rows to take from arrays. A dataset's batches are used as they are.
        budget: The seconds to aim for. The step is always traced once and run twice.

    Returns:
        The time by layer and by op, and the least time that this machine would need.

    Raises:
        InputError: An argument is wrong, or the step can't run as a graph.
    """
    _check(model, x, batch_size, budget)
    notes: list[str] = []
    data = spare(x, "x", 0, notes, {})
    with preserved([model, *state_of(x)], notes):
        batch = _first_batch(model, opened(data), y, sample_weight, int(batch_size))
        profile = measure(model, batch, budget)
    return replace(profile, notes=[*profile.notes, *notes])


def _check(model: Any, x: Any, batch_size: Any, budget: Any) -> None:
    check_model(model, "profile_step")
    check_budget(budget)
    check_strategy(model)
    if x is None:
        raise InputError("profile_step needs the training data x, as fit does.")
    if isinstance(x, Iterator):
        raise InputError(
            "x is a generator or an iterator, which would lose the batch that is profiled. Take "
            "one yourself: x, y = next(batches), then profile_step(model, x, y, batch_size=len(y))."
        )
    if not isinstance(batch_size, Integral) or batch_size < 1:
        raise InputError(f"batch_size must be a whole number from 1 up, not {batch_size!r}.")


def _first_batch(model: Any, x: Any, y: Any, sample_weight: Any, batch_size: int) -> Any:
    """Through Keras's own iterator, which converts and distributes the data as `fit` does."""
    try:
        # Keras would copy whole arrays.
        x, y, sample_weight = keras.tree.map_structure(
            lambda part: part[:batch_size] if getattr(part, "ndim", 0) else part,
            (x, y, sample_weight),
        )
        epochs = internals.find("epochs")(
            x=x,
            y=y,
            sample_weight=sample_weight,
            batch_size=batch_size,
            distribute_strategy=model.distribute_strategy,
        )
        return next(iter(epochs._get_iterator()))
    except StopIteration:
        raise InputError("x holds no batch.") from None
    except (ValueError, TypeError, IndexError, tf.errors.OpError) as error:
        raise InputError(f"No batch can be read from the data. {cause_of(error)}") from error
