"""Keeps the user's callbacks from changing files while they are timed.

A file opened for writing, by `open` or by h5py, lands in a scratch folder, so that writing it is
still timed. Other changes, and starting what could make them unseen, raise `Blocked`. This guards
against accidents: it is no sandbox.
"""

import builtins
import functools
import io
import math
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import h5py
import tensorflow as tf

from autograder.frameworks import internals

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
# Python's audit events and TensorFlow's file functions, with the arguments that they change.
_FILE_EVENTS = {
    "os.remove": (0,), "os.rmdir": (0,), "os.truncate": (0,), "os.rename": (0, 1),
    "os.link": (1,), "os.symlink": (1,), "shutil.rmtree": (0,), "sqlite3.connect": (0,),
}  # fmt: skip
_TF_FILE_FUNCTIONS = {
    "WritableFile": (0,), "WriteStringToFile": (0,), "DeleteFile": (0,), "RenameFile": (0, 1),
    "CopyFile": (1,), "DeleteRecursively": (0,), "CreateDir": (0,), "RecursivelyCreateDir": (0,),
}  # fmt: skip
_ESCAPES = {
    "subprocess.Popen": "start a process",
    "os.system": "start a process",
    "os.fork": "start a process",
    "os.posix_spawn": "start a process",
    "_thread.start_new_thread": "start a thread",
    "_thread.start_joinable_thread": "start a thread",
    "socket.getaddrinfo": "use the network",
    "socket.connect": "use the network",
    "socket.sendto": "use the network",
}
_TF_WRITING_OPS = ("Save", "Write", "CreateSummary", "MergeV2Checkpoints")


class Blocked(PermissionError):
    """The message completes "it tried to ..."."""


class TooSlow(Exception):
    """The callback was stopped, because it alone would have used up the budget."""


class _Armed(threading.local):
    guard: "Guard | None" = None


_armed = _Armed()


class Guard:
    def __init__(self, scratch: Path, longest_call: float) -> None:
        self.scratch = scratch
        self.deadline = math.inf
        self._longest_call = longest_call
        self._own = [scratch]
        self._stand_ins: dict[Path, Path] = {}

    def call(self, function: Callable[..., Any], *arguments: Any) -> None:
        _armed.guard, self.deadline = self, time.perf_counter() + self._longest_call
        try:
            function(*arguments)
        finally:
            _armed.guard = None

    def owns(self, target: Any) -> bool:
        path = _resolved(target)
        if path is None or "__pycache__" in path.parts or str(target) in (os.devnull, ":memory:"):
            return True
        return any(path.is_relative_to(own) for own in self._own)

    def check(self, target: Any, *, creates: bool = False) -> None:
        path = _resolved(target)
        if path is None or self.owns(target):
            return
        # What `tempfile` makes is new and has no other owner. AutoGraph needs such files.
        if (
            creates
            and path.parent == self.scratch.parent
            and path.name.startswith(("tmp", "__autograph"))
        ):
            self._own.append(path)
            return
        raise Blocked(f"change {os.fsdecode(target)}")

    def stand_in(self, target: Any, mode: str) -> Any:
        """Where to open `target` instead. A file that was written is read back from there too."""
        path = _resolved(target)
        if path is None or self.owns(target):
            return target
        if path not in self._stand_ins and set(mode) & set("wax+"):
            stand_in = self.scratch / f"{len(self._stand_ins)}-{path.name}"
            if "w" not in mode and path.is_file():
                shutil.copyfile(path, stand_in)
            self._stand_ins[path] = stand_in
        return str(self._stand_ins[path]) if path in self._stand_ins else target


def can_guard() -> bool:
    return all(map(internals.find, ("execute", "execute_fast", "file_io")))


@contextmanager
def guarding(longest_call: float = math.inf) -> Iterator[Guard]:
    """A guarded call that has run for `longest_call` seconds is stopped at its next op."""
    _listen()
    file_io = internals.find("file_io")
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        replacements = [
            (builtins, "open", _redirected_open(builtins.open)),
            (io, "open", _redirected_open(io.open)),
            (h5py.File, "__init__", _redirected_h5(h5py.File.__init__)),
            (tf.io.TFRecordWriter, "__init__", _checked(tf.io.TFRecordWriter.__init__, (1,))),
            *(
                (file_io, name, _checked(getattr(file_io, name), changed))
                for name, changed in _TF_FILE_FUNCTIONS.items()
                if hasattr(file_io, name)
            ),
        ]
        stack.enter_context(internals.wrapped("execute_fast", lambda run: _checked_op(run, 1)))
        stack.enter_context(internals.wrapped("execute", lambda run: _checked_op(run, 2)))
        for owner, name, replacement in replacements:
            stack.enter_context(patch.object(owner, name, replacement))
        yield Guard(Path(scratch).resolve(), longest_call)


def _resolved(target: Any) -> Path | None:
    """None for a descriptor or a buffer."""
    is_path = isinstance(target, str | bytes | os.PathLike)
    return Path(os.fsdecode(target)).resolve() if is_path else None


@functools.cache
def _listen() -> None:
    # Python can't remove an audit hook. It does nothing unless a guarded callback is running.
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    guard = _armed.guard
    if guard is None:
        return
    if event in _ESCAPES:
        raise Blocked(_ESCAPES[event])
    if event == "open" and arguments[2] & _WRITE_FLAGS and not os.path.isdir(arguments[0]):
        guard.check(arguments[0], creates=bool(arguments[2] & os.O_EXCL))
    elif event == "os.mkdir" and not os.path.isdir(arguments[0]):
        guard.check(arguments[0], creates=True)
    elif event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1):
        return  # Relative to an open folder: inside `shutil.rmtree`, whose root has been checked.
    for position in _FILE_EVENTS.get(event, ()):
        guard.check(arguments[position])


def _redirected_open(original: Callable[..., Any]) -> Callable[..., Any]:
    def redirected(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if _armed.guard is not None and kwargs.get("opener") is None:
            file = _armed.guard.stand_in(file, mode)
        return original(file, mode, *args, **kwargs)

    return redirected


def _redirected_h5(original: Callable[..., Any]) -> Callable[..., Any]:
    def redirected(self: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
        if _armed.guard is not None:
            name = _armed.guard.stand_in(name, mode)
        original(self, name, mode, *args, **kwargs)

    return redirected


def _checked(original: Callable[..., Any], changed: tuple[int, ...]) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        if _armed.guard is not None:
            given = [*args, *kwargs.values()]
            for position in changed:
                _armed.guard.check(given[position])
        return original(*args, **kwargs)

    return checked


def _checked_op(execute: Callable[..., Any], name_position: int) -> Callable[..., Any]:
    def checked(*arguments: Any) -> Any:
        if _armed.guard is not None:
            name = os.fsdecode(arguments[name_position])
            if name.startswith(_TF_WRITING_OPS):
                raise Blocked(f"write a file with TensorFlow's {name}")
            # Not inside a destructor, which runs an op whose error would be lost.
            if time.perf_counter() > _armed.guard.deadline and not name.startswith("De"):
                raise TooSlow
        return execute(*arguments)

    return checked
