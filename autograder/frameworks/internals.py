"""Every private module of Keras and TensorFlow that this package imports.

A later version may move any of them. So each is looked up by name when it is needed, and the code
that needs a missing one goes on without it. `notes` says what was lost.
"""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any
from unittest.mock import patch

_TF = "tensorflow.python."
_FUNCTIONS = _TF + "eager.polymorphic_function."

# What is lost without them, and for each name where it lives.
_PARTS = {
    "fit can't be sampled": {"epochs": "keras.src.backend.tensorflow.trainer:TFEpochIterator"},
    "the time of tracing and compiling is counted as other causes": {
        "trace": _FUNCTIONS + "tracing_compilation:_create_concrete_function",
        "call_graph": _FUNCTIONS + "atomic_function:AtomicFunction.call_flat",
    },
    "iterators are not counted": {
        "create_iterator": _TF + "data.ops.iterator_ops:OwnedIterator._create_iterator"
    },
    "eager ops are not counted, and your own callbacks are not run": {
        "execute_fast": _TF + "pywrap_tfe:TFE_Py_FastPathExecute",
        "execute": _TF + "pywrap_tfe:TFE_Py_Execute",
    },
    "your own callbacks are not run": {"file_io": _TF + "lib.io._pywrap_file_io"},
    "Python that the graph calls is counted as compute": {
        "call_python": _TF + "ops.script_ops:FuncRegistry.__call__"
    },
    "a seeded training may draw other random numbers afterwards": {
        "keras_state": "keras.src.backend.common.global_state:GLOBAL_STATE_TRACKER",
        "context": _TF + "eager.context",
        "random_ops": _TF + "ops.stateful_random_ops",
    },
    "the step is not profiled by layer": {"xplane": "tensorflow.tsl.profiler.protobuf.xplane_pb2"},
}
_HOMES = {name: home for parts in _PARTS.values() for name, home in parts.items()}


def find(name: str) -> Any:
    """The module or object, or None if this version doesn't have it."""
    try:
        return pkgutil.resolve_name(_HOMES[name])
    except (ImportError, AttributeError):
        return None


@contextmanager
def wrapped(name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Inside the block, the function is `wrap(function)`. A missing one is left alone."""
    original = find(name)
    if original is None:
        yield
        return
    with patch(_HOMES[name].replace(":", "."), wrap(original)):
        yield


def notes() -> list[str]:
    """One sentence for each thing that can't be done with the installed versions."""
    return [
        f"Keras {version('keras')} and its TensorFlow have no {_HOMES[missing[0]]}, so {loss}."
        for loss, parts in _PARTS.items()
        if (missing := [name for name in parts if find(name) is None])
    ]
