"""What `explain_fit` and `profile_step` both demand of their arguments."""

import math
from numbers import Real
from typing import Any

import keras

from autograder.errors import InputError
from autograder.frameworks import internals


def check_model(model: Any, caller: str) -> None:
    if (backend := keras.backend.backend()) != "tensorflow":
        raise InputError(
            f"{caller} measures Keras on TensorFlow, but the backend is {backend}. "
            "Set KERAS_BACKEND=tensorflow before Keras is imported."
        )
    if internals.find("epochs") is None:
        raise InputError(" ".join([*internals.notes(), "Keras 3.12 to 3.16 are known to work."]))
    if not isinstance(model, keras.Model):
        kind = type(model)
        raise InputError(
            f"The first argument of {caller} must be a Keras 3 model (keras.Model), "
            f"not {kind.__module__}.{kind.__qualname__}."
        )
    if not model.compiled:
        raise InputError("The model is not compiled. Call model.compile(...) first, as for fit.")


def check_budget(budget: Any) -> None:
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < float(budget) < math.inf:
        raise InputError(f"budget is the seconds to spend, so it must be above 0, not {budget!r}.")
