"""Counts of what TensorFlow and JAX do inside a block: the evidence for hints and `explain_fit`.

    with observe() as seen:
        train(xs, ys)
    seen.traces

The counts are live, so they can be read inside the block too. They cover every thread. The code
under observation could forge them, so they may feed a hint but never a score.
"""

import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from autograder.frameworks import tensorflow_internals

_JAX_EVENTS = "/jax/core/compile/"
_QUICKEST_COMPILE = 0.002
"""Seconds. XLA needs several times this for a single addition."""


@dataclass
class Observed:
    traces: int = 0
    """Traces of a `tf.function`, apart from those nested in another and tf.data's own."""
    iterators: int = 0
    """tf.data iterators built from Python."""
    eager_ops: int = 0
    """Ops run one at a time from Python. Reading a variable or fetching a batch is one too."""
    graph_calls: int = 0
    """Calls of a graph function from Python."""
    xla_compiles: int = 0
    """Calls that brought XLA new input shapes and took long enough to have compiled.

    TensorFlow doesn't expose its own count. This one misses shapes that arise inside a graph, and
    may count a slow call whose shapes were compiled before any block was watching. JAX reports
    each of its compiles, and nothing else of it is counted.
    """
    trace_microseconds: int = field(default=0, compare=False)
    """Spent on those traces and on each one's first call, in which its graph is optimised."""
    xla_microseconds: int = field(default=0, compare=False)
    """Spent in the calls that `xla_compiles` counts."""


class _Nesting(threading.local):
    in_trace = False
    in_graph_call = False
    jax_tracing = jax_lowering = 0.0
    """The seconds that JAX has spent on the function that it will compile next."""


_nesting = _Nesting()
_watchers: list[Observed] = []
_patches = ExitStack()
_lock = threading.Lock()
# For each graph function, the input shapes that XLA has had, or None if it doesn't use XLA.
_xla_shapes: weakref.WeakKeyDictionary[Any, set[Any] | None] = weakref.WeakKeyDictionary()
_never_called: weakref.WeakSet[Any] = weakref.WeakSet()


@contextmanager
def observe() -> Iterator[Observed]:
    """Count what happens inside the block, without changing it. Blocks may be nested."""
    seen = Observed()
    try:
        with _lock:
            _watchers.append(seen)
            if len(_watchers) == 1:
                _install()
        yield seen
    finally:
        with _lock:
            _watchers[:] = [other for other in _watchers if other is not seen]
            if not _watchers:
                _patches.close()


def _install() -> None:
    if sys.modules.get("jax"):
        _listen_to_jax()
    if sys.modules.get("keras") and not sys.modules.get("tensorflow"):
        return  # Keras runs on another backend, and loading TensorFlow would take seconds.
    for name, counting in (
        ("trace", _counting_traces),
        ("create_iterator", _counting_iterators),
        ("execute_fast", _counting_ops),
        ("execute", _counting_ops),
        ("call_graph", _counting_graph_calls),
    ):
        _patches.enter_context(tensorflow_internals.MODULES.wrapped(name, counting))


@cache
def _listen_to_jax() -> None:
    # Older versions can't remove a listener. It changes nothing while no block is watching.
    sys.modules["jax"].monitoring.register_event_duration_secs_listener(_hear_jax)


def _hear_jax(event: str, seconds: float, **_: Any) -> None:
    if not _watchers:
        return
    if event == _JAX_EVENTS + "jaxpr_trace_duration":
        _nesting.jax_tracing = max(_nesting.jax_tracing, seconds)  # The longest holds the others.
    elif event == _JAX_EVENTS + "jaxpr_to_mlir_module_duration":
        _nesting.jax_lowering = seconds
    elif event == _JAX_EVENTS + "backend_compile_duration":
        seconds += _nesting.jax_tracing + _nesting.jax_lowering
        _nesting.jax_tracing = _nesting.jax_lowering = 0.0
        for seen in _watchers:
            seen.xla_compiles += 1
            seen.xla_microseconds += round(seconds * 1e6)


def _counting_traces(trace: Callable[..., Any]) -> Callable[..., Any]:
    def counted(function_type: Any, type_context: Any, graph: Any, options: Any) -> Any:
        nested, _nesting.in_trace = _nesting.in_trace, True
        start = time.perf_counter()
        try:
            concrete = trace(function_type, type_context, graph, options)
            _never_called.add(concrete.inference_fn)
            return concrete
        finally:
            _nesting.in_trace = nested
            if not nested and not tensorflow_internals.is_trace_of_tf_data(options):
                seconds = time.perf_counter() - start
                for seen in _watchers:
                    seen.traces += 1
                    seen.trace_microseconds += round(seconds * 1e6)

    return counted


def _counting_iterators(create: Callable[..., Any]) -> Callable[..., Any]:
    from tensorflow import executing_eagerly

    def counted(iterator: Any, dataset: Any) -> Any:
        if executing_eagerly():
            for seen in _watchers:
                seen.iterators += 1
        return create(iterator, dataset)

    return counted


def _counting_ops(execute: Callable[..., Any]) -> Callable[..., Any]:
    def counted(*arguments: Any) -> Any:
        # Counted afterwards: the fast path raises to hand an op on to the slow one.
        result = execute(*arguments)
        if not _nesting.in_graph_call:
            for seen in _watchers:
                seen.eager_ops += 1
        return result

    return counted


def _counting_graph_calls(call: Callable[..., Any]) -> Callable[..., Any]:
    from tensorflow import executing_eagerly

    def counted(function: Any, *inputs: Any) -> Any:
        if not executing_eagerly():
            return call(function, *inputs)
        new_to_xla = _is_new_to_xla(function, inputs)
        nested, _nesting.in_graph_call = _nesting.in_graph_call, True
        start = time.perf_counter()
        try:
            return call(function, *inputs)
        finally:
            _nesting.in_graph_call = nested
            seconds = time.perf_counter() - start
            first_call = function in _never_called
            _never_called.discard(function)
            for seen in _watchers:
                seen.graph_calls += 1
                if new_to_xla and seconds > _QUICKEST_COMPILE:
                    seen.xla_compiles += 1
                    seen.xla_microseconds += round(seconds * 1e6)
                elif first_call:
                    seen.trace_microseconds += round(seconds * 1e6)

    return counted


def _is_new_to_xla(function: Any, inputs: tuple[Any, ...]) -> bool:
    if function not in _xla_shapes:
        _xla_shapes[function] = set() if tensorflow_internals.uses_xla(function) else None
    known = _xla_shapes[function]
    if known is None:
        return False
    before = len(known)
    known.add(tuple(map(tensorflow_internals.quick_shape, inputs)))
    return len(known) > before
