"""Putting back everything that a sample of training changes.

Values alone are not enough. A first `fit` also builds the model, the optimizer and the metrics,
and fills `tf.function` caches with graphs that are tied to the new variables. So each reachable
object gets its old contents back in place, which keeps every reference that the user holds valid.
"""

import operator
import random
import signal
import threading
import traceback
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from autograder.explain.reach import global_names, has_state, is_users, reachable, slots
from autograder.frameworks import internals

LARGEST_COPY = 2**27
"""Bytes. A larger NumPy array is only watched for changes."""

_ABSENT = object()
Undo = Callable[[], object]


@contextmanager
def preserved(roots: Iterable[Any], notes: list[str]) -> Iterator[None]:
    """Restore all that `roots` reach, and the global random state, however the block ends."""
    context = internals.find("context")
    shared = [
        getattr(internals.find("keras_state"), "__dict__", None),
        getattr(internals.find("random_ops"), "global_generator", None),
    ]
    undos = [undo for thing in reachable([*roots, *shared]) for undo in _undos(thing, notes)]
    undos += [
        partial(random.setstate, random.getstate()),
        partial(np.random.set_state, np.random.get_state()),
        partial(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly()),
    ]
    try:
        if context and context.global_seed() is not None:
            # An eager random op keeps its position in a kernel that is cached by op seed, where it
            # can't be rewound. Drawing other op seeds leaves the user's kernels alone.
            undos.append(partial(setattr, context.context(), "_rng", context.context()._rng))
            context.context()._rng = random.Random()
        yield
    except BaseException as error:
        # The frames hold tf.data iterators, whose threads would go on calling the user's code.
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        with _interrupts_held():
            for undo in undos:
                undo()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or handler is None:
        yield
        return
    held: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)


def _undos(thing: Any, notes: list[str]) -> Iterator[Undo]:
    kind = type(thing)
    if issubclass(kind, tf.Variable):
        yield partial(thing.assign, thing.numpy())
    elif issubclass(kind, np.ndarray):
        if thing.flags.writeable and not thing.dtype.hasobject:
            yield _array_undo(thing, notes)
    elif issubclass(kind, np.random.Generator):
        yield partial(setattr, thing.bit_generator, "state", thing.bit_generator.state)
    elif issubclass(kind, np.random.RandomState):
        yield partial(thing.set_state, thing.get_state(legacy=False))
    elif kind is random.Random:
        yield partial(thing.setstate, thing.getstate())
    elif kind is types.CellType:
        with suppress(ValueError):  # The cell is still empty.
            yield partial(setattr, thing, "cell_contents", thing.cell_contents)
    elif kind is types.FunctionType:
        for name in global_names(thing):
            yield partial(_set_global, thing, name, thing.__globals__.get(name, _ABSENT))
    elif issubclass(kind, type):
        if is_users(thing.__module__):
            yield partial(_set_class_attributes, thing, dict(vars(thing)))
    else:
        yield from _container_undos(thing)
        if has_state(kind):
            yield from (partial(slot.__set__, thing, value) for slot, value in slots(thing).items())


def _container_undos(thing: Any) -> Iterator[Undo]:
    # Through the base class, because Keras's subclasses register whatever is put into them.
    bases: tuple[Any, ...] = (OrderedDict, dict, list, deque, set)
    base = next((base for base in bases if issubclass(type(thing), base)), None)
    if base is not None:
        yield partial(_refill, base, thing, _contents(base, thing))


def _contents(base: Any, container: Any) -> list[Any]:
    if issubclass(base, dict):
        return [*base.keys(container), *base.values(container)]
    return list(base.__iter__(container))


def _refill(base: Any, container: Any, contents: list[Any]) -> None:
    now = _contents(base, container)
    if len(now) == len(contents) and all(map(operator.is_, now, contents)):
        return
    base.clear(container)
    if issubclass(base, dict):
        half = len(contents) // 2
        for key, value in zip(contents[:half], contents[half:], strict=True):
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, contents)


def _set_global(function: types.FunctionType, name: str, value: Any) -> None:
    if value is _ABSENT:
        function.__globals__.pop(name, None)
    else:
        function.__globals__[name] = value


def _set_class_attributes(kind: type, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if vars(kind).get(name, _ABSENT) is not value:
            setattr(kind, name, value)


def _array_undo(array: np.ndarray, notes: list[str]) -> Undo:
    copied = array.nbytes <= LARGEST_COPY
    part = slice(None, None, 1 if copied else max(array.size // 4096, 1))
    before = array.copy() if copied else array.flat[part]

    def undo() -> None:
        if (array if copied else array.flat[part]).tobytes() == before.tobytes():
            return
        if copied:
            array[...] = before
        else:
            notes.append(
                f"Your code changed an array of shape {array.shape} in place during the sample. "
                "It was too large to copy, so it has not been put back."
            )

    return undo
