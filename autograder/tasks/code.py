"""Importing an assignment's public half: `assignment.py`, and the files beside it."""

import atexit
import shutil
import sys
import tempfile
import threading
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from unittest import mock

from autograder.errors import InputError
from autograder.tasks.spec import Assignment
from autograder.trees import digest, files_in, read_files, write_files

MODULE, HANDOUT = "assignment.py", "assignment.json"
LOADED: dict[str, ModuleType] = {}
"""By assignment id, the module that was last imported: this process's `sys.modules` for them."""

_lock = threading.RLock()
_unpacked: dict[str, Path] = {}


def load(folder: Path) -> Assignment:
    """Each folder is a package of its own, so its modules can import each other with a dot."""
    path = folder.resolve() / MODULE
    name = f"_assignment_{digest(str(path), path.read_bytes())[:16]}"
    # Cached bytecode would miss an edit that is made within a second and keeps the size.
    with _lock, mock.patch.object(sys, "dont_write_bytecode", True):
        sys.modules.setdefault(name, ModuleType(name)).__path__ = [str(path.parent)]
        try:
            module = import_module(f"{name}.{path.stem}")
        except Exception as error:
            own = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
            place = f"{path}, line {own[-1].lineno}" if own else path
            raise InputError(f"{place}: {type(error).__name__}: {error}") from error
    if not isinstance(assignment := getattr(module, "ASSIGNMENT", None), Assignment):
        raise InputError(f"{path} must define ASSIGNMENT = Assignment(...).")
    LOADED[assignment.id] = module
    return assignment


@dataclass(frozen=True)
class Code:
    """A public half as data, so that a job can carry it to another machine."""

    files: Mapping[str, bytes]

    @classmethod
    def of(cls, folder: Path) -> "Code":
        """A folder that `build` wrote also holds the handout, which is no part of the code."""
        files = files_in(folder)
        for name in (f"{folder.name}.ipynb", HANDOUT):
            files.pop(name, None)
        return cls(read_files(files))

    @cached_property
    def digest(self) -> str:
        return digest(*(part for item in sorted(self.files.items()) for part in item))

    def load(self) -> Assignment:
        with _lock:
            if self.digest not in _unpacked:
                folder = Path(tempfile.mkdtemp(prefix="assignment-"))
                atexit.register(shutil.rmtree, folder, ignore_errors=True)
                write_files(folder, self.files)
                _unpacked[self.digest] = folder
        return load(_unpacked[self.digest])
