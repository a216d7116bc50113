"""Writing into each op's name which layer made it, and reading that back.

Keras's own name scopes aren't enough: two layers can share a name, TensorFlow renames scopes that
repeat, and nothing marks the sums of gradients. So while the step is traced, each layer, the
optimizer and `tape.gradient` open one more scope. The ops themselves stay the same.
"""

import functools
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import keras
import tensorflow as tf

from autograder.frameworks import tensorflow_internals

_LAYER = re.compile(r"layer(\d+)mark")
_BACKWARD, _OPTIMIZER = "backwardmark", "optimizermark"
_GRADIENT = re.compile(r"gradient_tape|^gradients(_\d+)?/")
_CALL = re.compile(r".*?PartitionedCall(_\d+)?")
_FUSED = re.compile(r"_(Mkl\w*)?Fused(Conv|Depthwise|MatMul|BatchNorm)|_Mkl\w*(WithBias|FusedConv)")
_CONTAINERS = (keras.Model, keras.layers.TimeDistributed, keras.layers.Pipeline)
_FUNCTION = type(tf.function(print))


@dataclass(frozen=True)
class OpOwner:
    phase: str
    """One of forward, backward and optimizer."""
    layer: int | None
    """A key of `LayerMarks.layers`."""


class _OpenCalls(threading.local):
    def __init__(self) -> None:
        self.open: list[Any] = []


class LayerMarks:
    def __init__(self) -> None:
        self.layers: dict[int, Any] = {}
        """By `id`. A layer comes after those that it calls."""
        self.dropped_xla = False
        """Whether one of the user's own functions asked for XLA."""
        self._paths: dict[int, list[str]] = {}
        self._calls = _OpenCalls()
        self._copies: dict[Any, Any] = {}
        self._gradient_calls: dict[str, int | None] = {}

    @contextmanager
    def written(self) -> Iterator[None]:
        """Mark what is traced inside the block."""
        changes: list[tuple[type, str, Callable[[Any], Any]]] = [
            (keras.Layer, "__call__", self._layer_call),
            (keras.Operation, "__call__", self._layer_call),
            (tf.GradientTape, "gradient", functools.partial(_scoped, _BACKWARD)),
            (_FUNCTION, "__call__", self._function_call),
        ]
        for kind in _family(keras.optimizers.Optimizer):
            changes += [
                (kind, "apply", functools.partial(_scoped, _OPTIMIZER)),
                (kind, "update_step", self._update_step),
            ]
        # All originals are read first, so that no subclass inherits a wrapper and wraps it again.
        wrappers = [(kind, name, wrap(getattr(kind, name))) for kind, name, wrap in changes]
        with ExitStack() as stack:
            for kind, name, wrapper in wrappers:
                if name in vars(kind) or kind is keras.optimizers.Optimizer:
                    stack.enter_context(patch.object(kind, name, wrapper))
            yield

    def follow_calls(self, graph: Any) -> None:
        """Give the gradient of each `tf.function` the mark of the forward call that it reads."""
        for op in graph.get_operations():
            if op.type.endswith("PartitionedCall") and _phase(op.name) == "backward":
                for made_by in (tensor.op for tensor in op.inputs):
                    if made_by.type.endswith("Call") and _phase(made_by.name) == "forward":
                        self._gradient_calls[op.name] = self._marked(made_by.name)

    def names(self) -> dict[int, str]:
        """Give each layer the shortest name that tells it from the others."""
        names = {key: layer.name for key, layer in self.layers.items()}
        uses = Counter(names.values())
        return {
            key: name if uses[name] == 1 else "/".join([*self._paths[key], name])
            for key, name in names.items()
        }

    def owner(self, name: str, op: str, nodes: Mapping[str, Any]) -> OpOwner:
        """Say whose work the op is. `nodes` is the graph as it ran, and may be empty."""
        phase, layer = _phase(name), self._marked(name)
        inputs = [source for source, _ in node_inputs(nodes[name])] if name in nodes else []
        if _FUSED.match(op) and len(inputs) > 1:
            # Conv2D, BatchNormalization and ReLU can become one op, named after the last. The
            # work is nearly all the first's, whose weights are the second input.
            layer = self._marked(inputs[1]) or layer
        elif layer is None and phase == "backward" and not _GRADIENT.search(name):
            call = _CALL.match(name)
            if call:
                layer = self._gradient_calls.get(call[0])
            else:  # A sum of gradients goes to a layer that sent one.
                layer = next(filter(None, map(self._marked, inputs)), None)
        return OpOwner(phase, layer)

    def _marked(self, name: str) -> int | None:
        keys = reversed(list(map(int, _LAYER.findall(name))))
        return next((key for key in keys if key in self.layers), None)

    def _layer_call(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
            around = self._calls.open
            if around and (around[-1] is layer or _is_whole(around[-1])):
                return original(layer, *args, **kwargs)
            self._paths.setdefault(id(layer), [outer.name for outer in around])
            around.append(layer)
            try:
                with tf.name_scope(f"layer{id(layer)}mark"):
                    return original(layer, *args, **kwargs)
            finally:
                self.layers.setdefault(id(layer), around.pop())

        return call

    def _update_step(self, original: Callable[..., Any]) -> Callable[..., Any]:
        owners: dict[int, int] = {}

        @functools.wraps(original)
        def update_step(optimizer: Any, gradient: Any, variable: Any, *args: Any, **kw: Any) -> Any:
            if id(variable) not in owners:
                owners.update(self._weights())
            with tf.name_scope(f"{_OPTIMIZER}/layer{owners.get(id(variable), 0)}mark"):
                return original(optimizer, gradient, variable, *args, **kw)

        return update_step

    def _weights(self) -> dict[int, int]:
        """Map the `id` of each variable, and of its copies on devices, to its innermost layer."""
        return {
            id(variable): key
            for key, layer in reversed(self.layers.items())
            for weight in getattr(layer, "trainable_weights", ())
            for value in [getattr(weight, "value", weight)]
            for variable in (weight, value, *getattr(value, "values", ()))
        }

    def _function_call(self, original: Callable[..., Any]) -> Callable[..., Any]:
        # A function that `fit` has traced would bring its old graph, which has no marks.
        @functools.wraps(original)
        def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            code = function.python_function
            library = str(getattr(code, "__module__", "")).partition(".")[0]
            if tf.executing_eagerly() or library in ("keras", "tensorflow"):
                return original(function, *args, **kwargs)
            if function not in self._copies:
                jit_compile, autograph = tensorflow_internals.function_options(function)
                self.dropped_xla |= jit_compile
                self._copies[function] = tf.function(code, function.input_signature, autograph)
            return original(self._copies[function], *args, **kwargs)

        return call


def node_inputs(node: Any) -> list[tuple[str, int]]:
    """List the node that makes each input of a node, and the number of that output."""
    split = [name.split(":") for name in node.input if not name.startswith("^")]
    return [(name, int(rest[-1]) if rest and rest[-1].isdigit() else 0) for name, *rest in split]


def _phase(name: str) -> str:
    if _OPTIMIZER in name:
        return "optimizer"
    return "backward" if _BACKWARD in name or _GRADIENT.search(name) else "forward"


def _is_whole(layer: Any) -> bool:
    """Tell whether its parts, such as an LSTM's cell, are not layers that the user wrote."""
    return type(layer).__module__.startswith("keras.") and not isinstance(layer, _CONTAINERS)


def _family(kind: type) -> set[type]:
    return {kind}.union(*map(_family, kind.__subclasses__()))


def _scoped(mark: str, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        with tf.name_scope(mark):
            return original(*args, **kwargs)

    return scoped
