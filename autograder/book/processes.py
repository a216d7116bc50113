"""Experiments that need a process of their own: Keras 2, allocator settings, a cold start."""

import inspect
import os
import pickle
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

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
            env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONUTF8": "1", **(env or {})},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        print(done.stdout, end="")
        if done.returncode:
            raise RuntimeError(f"{function.__name__} failed in its process:\n{done.stderr[-3000:]}")
        return pickle.loads(call.read_bytes())
