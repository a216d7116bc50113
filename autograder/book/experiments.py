"""What the chapters experiment with: four kinds of network, and a process of its own."""

import inspect
import os
import pickle
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

CLASSES = 10
_WORDS = 1000


@dataclass(frozen=True)
class Workload:
    """A classifier that returns logits, and random data of the right shape for it."""

    shape: tuple[int, ...]
    dtype: str
    body: Callable[[Any, Any], Any]
    """From `keras.layers` and the input to the features that the last layer gets."""

    def model(self, optimizer: Any = "adam", **options: Any) -> Any:
        """Compile a new model, always with the same first weights. `options` go to `compile`."""
        import keras

        keras.utils.set_random_seed(0)
        inputs = keras.Input(self.shape, dtype=self.dtype)
        model = keras.Model(inputs, keras.layers.Dense(CLASSES)(self.body(keras.layers, inputs)))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimizer, loss, **{"jit_compile": False, **options})
        model.optimizer.build(model.trainable_weights)
        return model

    def data(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        shape = (rows, *self.shape)
        x = rng.integers(1, _WORDS, shape) if self.dtype == "int32" else rng.random(shape)
        return x.astype(self.dtype), rng.integers(0, CLASSES, rows).astype("int32")


def _dense(layers: Any, x: Any) -> Any:
    return layers.Dense(32, activation="tanh")(layers.Dense(32, activation="tanh")(x))


def _cnn(layers: Any, x: Any) -> Any:
    for filters in (32, 64):
        x = layers.MaxPooling2D()(layers.Conv2D(filters, 3, activation="relu")(x))
    return layers.Flatten()(x)


def _lstm(layers: Any, x: Any) -> Any:
    return layers.LSTM(64)(layers.Embedding(_WORDS, 32)(x))


def _attention(layers: Any, x: Any) -> Any:
    x = layers.Embedding(_WORDS, 64)(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(128, activation="relu")(x)))
    return layers.GlobalAveragePooling1D()(x)


WORKLOADS = {
    "dense": Workload((16,), "float32", _dense),
    "CNN": Workload((28, 28, 1), "float32", _cnn),
    "LSTM": Workload((32,), "int32", _lstm),
    "attention": Workload((32,), "int32", _attention),
}


Result = TypeVar("Result")

_ENVIRONMENT = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONUTF8": "1"}
_CALL = """

import pathlib as _pathlib, pickle as _pickle
_file = _pathlib.Path("call.pickle")
_file.write_bytes(_pickle.dumps({name}(*_pickle.loads(_file.read_bytes()))))
"""


def in_fresh_process(
    function: Callable[..., Result], *arguments: Any, env: Mapping[str, str] | None = None
) -> Result:
    """Return `function(*arguments)`, run by a new Python with `env` added to its environment.

    Only the function's source travels, so it must import what it uses. What it prints is printed.
    """
    source = textwrap.dedent(inspect.getsource(function)) + _CALL.format(name=function.__name__)
    with tempfile.TemporaryDirectory() as folder:
        # A file, not `python -c`: AutoGraph reads the source of what it converts.
        Path(folder, "experiment.py").write_text(source, encoding="utf-8")
        call = Path(folder, "call.pickle")
        call.write_bytes(pickle.dumps(arguments))
        done = subprocess.run(
            [sys.executable, "experiment.py"],
            cwd=folder,
            env={**os.environ, **_ENVIRONMENT, **(env or {})},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        print(done.stdout, end="")
        if done.returncode:
            raise RuntimeError(f"{function.__name__} failed in its process:\n{done.stderr[-3000:]}")
        return pickle.loads(call.read_bytes())
