"""Spotting, on any device, TensorFlow graphs that are known to fail on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from autograder.frameworks import internals
from autograder.frameworks.deferred import keras, tf

_VARIABLE_OPS = ("ReadVariableOp", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
_PYTHON_OPS = ("EagerPyFunc", "PyFunc", "PyFuncStateless")

_INT32 = (
    "On a GPU this may fail: it uses an int32 `tf.Variable` in code that XLA compiles. TensorFlow "
    "keeps such a variable on the CPU, where compiled code can't reach it. Use `dtype=tf.int64`."
)
_AUTO = (
    'On a GPU this may fail: there, Keras\'s default `jit_compile="auto"` turns XLA on. XLA '
    "can't compile a Python function inside a graph, or use an int32 `tf.Variable`. Pass "
    "`jit_compile=False` to `compile`."
)


def _nodes(function: Any, compiled: bool = False) -> Iterator[tuple[Any, bool]]:
    """Each op of a graph function and of those that it calls, and whether XLA compiles it."""
    definition = function.cached_definition
    if "_XlaMustCompile" in definition.attr:
        compiled = compiled or definition.attr["_XlaMustCompile"].b
    yield from ((node, compiled) for node in definition.node_def)
    for child in function.children:
        yield from _nodes(child, compiled)


def _uses_int32_variable(node: Any) -> bool:
    is_variable = node.op in _VARIABLE_OPS or node.op.startswith("Resource")
    return is_variable and "dtype" in node.attr and node.attr["dtype"].type == tf.int32


@contextmanager
def hazards() -> Iterator[list[str]]:
    """The list is filled when the block ends."""
    called: set[Any] = set()
    left_to_auto: list[Any] = []
    compile = keras.Model.compile

    def recording(call: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(function: Any, *inputs: Any) -> Any:
            called.add(function)
            return call(function, *inputs)

        return recorded

    def recording_compile(model: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("jit_compile", "auto") == "auto":
            left_to_auto.append(model)
        return compile(model, *arguments, **options)

    found: list[str] = []
    with (
        internals.wrapped("call_graph", recording),
        mock.patch.object(keras.Model, "compile", recording_compile),
    ):
        yield found
    nodes = [(function.name, *node) for function in called for node in _nodes(function)]
    if any(compiled and _uses_int32_variable(node) for _, node, compiled in nodes):
        found.append(_INT32)
    in_keras_step = (node for name, node, _ in nodes if b"one_step_on_data" in name)
    if left_to_auto and any(n.op in _PYTHON_OPS or _uses_int32_variable(n) for n in in_keras_step):
        found.append(_AUTO)
