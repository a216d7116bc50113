"""Noticing that an answer left its work to the very Keras method that it should rebuild.

Both sides are watched alike and only the answer's report is checked. So the baseline may be stock
Keras, and handing in the baseline earns nothing.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from autograder.tasks.checks import Data, Holds
from autograder.tasks.frameworks import keras, tf


class Shortcuts:
    """Which of the named methods of `keras.Model` have run, or been traced, while watched."""

    def __init__(self, *methods: str) -> None:
        self._methods = methods
        self._taken: set[str] = set()

    def _noting(self, name: str, method: Any) -> Any:
        def noted(*args: Any, **kwargs: Any) -> Any:
            self._taken.add(name)
            return method(*args, **kwargs)

        return tf.autograph.experimental.do_not_convert(noted)

    @contextmanager
    def watched(self) -> Iterator[None]:
        with ExitStack() as patches:
            for name in self._methods:
                owner = next(base for base in keras.Model.__mro__ if name in vars(base))
                noted = self._noting(name, vars(owner)[name])
                patches.enter_context(mock.patch.object(owner, name, noted))
            yield

    def report(self) -> dict[str, str]:
        return {"shortcuts": " and ".join(f"Model.{name}" for name in sorted(self._taken))}


def _taken(inputs: Data, got: Data) -> str | None:
    names = str(got["shortcuts"])
    return f"It called {names:.80}." if names else None


NO_SHORTCUT = Holds("contract", "Your answer uses the Keras method that it should rebuild.", _taken)
