import keras
import numpy as np
import pytest

from autograder import explain_fit


@pytest.fixture
def xy():
    x = np.random.default_rng(0).normal(size=(32, 3)).astype("float32")
    return x, x.sum(axis=1, keepdims=True)


@pytest.fixture
def model():
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=False)
    return model


@pytest.fixture
def explain():
    """With so little time, the sample is as short as it can be and no fix is tried."""

    def briefly(*args, **kwargs):
        return explain_fit(*args, **{"budget": 0.05, "progress": False, "epochs": 8} | kwargs)

    return briefly
