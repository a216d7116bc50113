"""Running notebook code through IPython, so that magics work and AutoGraph finds the source."""

import io
import signal
import subprocess
import sys
import traceback
from collections.abc import Iterable
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from autograder.engine.stage import SideFailed, failure_of
from autograder.intake.records import Statement
from autograder.sandbox.places import file_name, locate

_MAX_STREAM_CHARACTERS = 100_000
_outputs: list[dict[str, Any]] = []
"""Those of the cell that is running, in nbformat's form."""


def _keep(kind: str, data: dict[str, Any]) -> None:
    text = {mime: value for mime, value in data.items() if isinstance(value, str)}
    _outputs.append({"output_type": kind, "data": text, "metadata": {}})


class _Result(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict[str, Any], md_dict: Any = None) -> None:
        _keep("execute_result", format_dict)


class _Display(DisplayPublisher):
    def publish(self, data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        _keep("display_data", data)


class _Stream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, name: str) -> None:
        self._name, self._room = name, _MAX_STREAM_CHARACTERS

    def write(self, text: str) -> int:
        if kept := text[: self._room]:
            self._room -= len(kept)
            if not _outputs or _outputs[-1].get("name") != self._name:
                _outputs.append({"output_type": "stream", "name": self._name, "text": ""})
            _outputs[-1]["text"] += kept
        return len(text)


class _Compiler(CachingCompiler):
    next_name = ""

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        name, self.next_name = self.next_name, ""
        return name or super().get_code_name(raw_code, transformed_code, number)


class _Shell(InteractiveShell):
    def init_user_ns(self) -> None:
        super().init_user_ns()
        self.user_ns.update(exit=sys.exit, quit=sys.exit)

    def enable_gui(self, gui: Any = None) -> None:
        pass

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        pass  # The caller reports the error. IPython's own rendering takes seconds in Keras.

    showsyntaxerror = showtraceback

    def system(self, command: str) -> None:
        # IPython's own needs a terminal device, which a contained worker can't open.
        done = subprocess.run(
            self.var_expand(command, depth=1), shell=True, text=True, capture_output=True
        )
        print(done.stdout + done.stderr, end="")


def shell() -> Any:
    """This process's one shell. It starts no thread, so it can be made before a fork."""
    if not _Shell.initialized():
        _Shell.instance(
            config=Config({"HistoryManager": {"enabled": False}}),
            compiler_class=_Compiler,
            displayhook_class=_Result,
            display_pub_class=_Display,
        )
    return _Shell.instance()


def forget_everything() -> None:
    shell().reset()


def _run(statement: Statement, number: int) -> BaseException | None:
    _outputs.clear()
    shell().compile.next_name = file_name(statement, number)
    result = shell().run_cell(statement.source, store_history=False)
    return result.error_before_exec or result.error_in_exec


def define(statements: Iterable[Statement], name: str) -> tuple[Any, SideFailed | None]:
    """What `name` is after the statements, and the first error among those it depends on.

    Like Run All under nbgrader, this goes on after an exception: a later cell may make up for it.
    """
    errors: list[tuple[bool, SideFailed]] = []
    for number, statement in enumerate(statements):
        if (error := _run(statement, number)) is not None:
            if not isinstance(error, Exception):
                raise failure_of(error, locate)
            errors.append((statement.needed, failure_of(error, locate)))
    if name not in shell().user_ns:
        raise errors[0][1] if errors else SideFailed("missing", "was not found", f"Define {name}.")
    return shell().user_ns[name], next((error for needed, error in errors if needed), None)


def execute(cell: Statement, seconds: float) -> list[dict[str, Any]]:
    """A whole cell's outputs. Like nbgrader, this interrupts a cell that takes too long."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    with redirect_stdout(_Stream("stdout")), redirect_stderr(_Stream("stderr")):
        error = _run(cell, 0)
    signal.setitimer(signal.ITIMER_REAL, 0)
    if error is not None:
        said = "".join(traceback.format_exception_only(error)).partition(": ")[2].strip()[:2000]
        name, where = type(error).__name__, failure_of(error, locate).where
        if isinstance(error, KeyboardInterrupt):
            name, said = "CellTimeoutError", f"The cell ran for more than {seconds:g} s."
        _outputs.append({"output_type": "error", "ename": name, "evalue": said, "where": where})
    return list(_outputs)
