"""Running a notebook's cells through IPython, as a kernel would."""

import base64
import io
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout
from itertools import count
from types import CodeType
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import autograder
from autograder.sandbox.failures import SideFailed, failure_of, file_name, locate, statement_note

ENVIRONMENT = {
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "NBGRADER_EXECUTION": "autograde",
    # For a pip that is started in some way that `_NOT_RUN` doesn't see.
    "PIP_DRY_RUN": "1",
    "PIP_NO_INDEX": "1",
}
"""To be set before anything is imported."""

_MAX_STREAM_CHARACTERS = 100_000
_MAX_DISPLAY_CHARACTERS = 8_000_000
_NOT_RUN = re.compile(
    r"\b(pip3?|uv|conda|(micro)?mamba|apt(-get)?)\b.* ((un)?install|add|remove|update)\b"
    r"|\bautograder +(check|submit)\b"
)
# These say more about where a cell runs than about the cell: it may have worked for its author.
_OF_THE_PLACE = (ImportError, OSError, EOFError, UsageError, MemoryError)


class _Outputs:
    """Those of the cell that is running, in nbformat's form."""

    def __init__(self) -> None:
        self.kept: list[dict[str, Any]] = []
        self._room = dict.fromkeys(["stdout", "stderr"], _MAX_STREAM_CHARACTERS)
        self._room["display"] = _MAX_DISPLAY_CHARACTERS

    def show(self, kind: str, data: dict[str, Any]) -> None:
        text = {
            mime: base64.b64encode(value).decode() if isinstance(value, bytes) else value
            for mime, value in data.items()
            if isinstance(value, str | bytes)
        }
        self._room["display"] -= 100 + sum(map(len, text.values()))
        if self._room["display"] > 0 or kind == "execute_result":
            self.kept.append({"output_type": kind, "data": text})

    def write(self, name: str, text: str) -> None:
        kept = text[: self._room[name]]
        if kept:
            self._room[name] -= len(kept)
            if not self.kept or self.kept[-1].get("name") != name:
                self.kept.append({"output_type": "stream", "name": name, "text": ""})
            self.kept[-1]["text"] += kept


class _Result(DisplayHook):
    def quiet(self) -> bool:
        # IPython's own looks for the cell in a history, which isn't kept here.
        return self.semicolon_at_end_of_expression(shell().transform_cell(shell().source) or "\n")

    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict[str, Any], md_dict: Any = None) -> None:
        shell().outputs.show("execute_result", format_dict)


class _Display(DisplayPublisher):
    def publish(self, data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        shell().outputs.show("display_data", data)


class _Stream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, name: str) -> None:
        self._name = name

    def write(self, text: str) -> int:
        shell().outputs.write(self._name, text)
        return len(text)


class _Compiler(CachingCompiler):
    next_name = ""
    inner_name: Callable[[], str]
    _parsed = ""

    def ast_parse(self, source: str, *args: Any, **kwargs: Any) -> Any:
        self._parsed = source
        return super().ast_parse(source, *args, **kwargs)

    def __call__(self, tree: Any, filename: str, *args: Any, **kwargs: Any) -> CodeType:
        # IPython keeps no source of what %%time runs, and AutoGraph can't work without it.
        if filename == "<timed exec>":
            self.next_name = self.inner_name()
            filename = self.cache(self._parsed)
        return super().__call__(tree, filename, *args, **kwargs)

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        name, self.next_name = self.next_name, ""
        return name or super().get_code_name(raw_code, transformed_code, number)


class _Shell(InteractiveShell):
    source, outputs = "", _Outputs()
    may_run: Callable[[CodeType], bool]

    def init_user_ns(self) -> None:
        super().init_user_ns()
        self.user_ns.update(exit=sys.exit, quit=sys.exit)

    def init_magics(self) -> None:
        super().init_magics()
        for installer in ("pip", "uv", "conda", "mamba", "micromamba"):
            self.register_magic_function(lambda line: None, "line", installer)

    def enable_gui(self, gui: Any = None) -> None:
        pass

    def enable_matplotlib(self, gui: Any = None) -> Any:
        return super().enable_matplotlib("inline")  # There is no window and no browser here.

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        pass  # The caller reports the error. IPython's own rendering takes seconds in Keras.

    showsyntaxerror = showtraceback

    def system(self, command: str) -> None:
        # IPython's own needs a terminal device, which a contained worker can't open.
        command = self.var_expand(command, depth=1)
        if not _NOT_RUN.search(command):
            done = subprocess.run(command, shell=True, capture_output=True, errors="replace")
            print(done.stdout + done.stderr, end="")

    async def run_code(self, code: CodeType, *args: Any, **kwargs: Any) -> bool:
        """IPython calls this for each top-level statement. True ends the cell."""
        return await super().run_code(code, *args, **kwargs) if self.may_run(code) else True


def shell() -> Any:
    """Gives this process's one shell. It starts no thread, so it can be made before a fork."""
    if not _Shell.initialized():
        _Shell.instance(
            config=Config({"HistoryManager": {"enabled": False}}),
            compiler_class=_Compiler,
            displayhook_class=_Result,
            display_pub_class=_Display,
        )
    return _Shell.instance()


class Cells:
    """The cells of one notebook, in a process that runs no other."""

    def __init__(self, stack_file: int) -> None:
        self._stack_file, self._serial = stack_file, count()
        self._watched: dict[str, Any] = {}
        self._remembered: dict[str, Any] = {}
        # The judge calls the answers, and has imported the framework.
        vars(autograder).update(dict.fromkeys(["prepare", "submit"], lambda *a, **k: None))
        vars(autograder).update(check=lambda *a, **k: 0.0)

    def run(
        self, source: str, number: int, until: int | None = None, watch: Iterable[str] = ()
    ) -> dict[str, Any]:
        """Runs a cell, but no statement from line `until` on.

        Returns its `outputs`, its `error`, and the watched names that it `bound`, each with
        whether it can be called.
        """
        # IPython drops the empty lines at the top.
        skipped = source[: len(source) - len(source.lstrip())].count("\n")
        name, line = file_name(number, skipped + 1, next(self._serial)), 1

        def may_run(code: CodeType) -> bool:
            nonlocal line
            if code.co_filename != name:  # A magic runs it.
                return True
            line = skipped + min((n for *_, n in code.co_lines() if n), default=1)
            os.write(self._stack_file, statement_note(line))
            return until is None or line < until

        own = shell()
        own.source, own.outputs, own.may_run = source, _Outputs(), may_run
        own.compile.next_name = name
        own.compile.inner_name = lambda: file_name(number, line + 1, next(self._serial))
        with redirect_stdout(_Stream("stdout")), redirect_stderr(_Stream("stderr")):
            result = own.run_cell(source, store_history=False)
        report = {"outputs": own.outputs.kept, "error": None, "bound": self._bound(watch)}
        error = result.error_before_exec or result.error_in_exec
        if error is not None:
            report["error"] = failure_of(error, locate).report() | {
                "name": type(error).__name__,
                "statement": line,
                "stopped": isinstance(error, _OF_THE_PLACE) or not isinstance(error, Exception),
            }
        return report

    def run_with_interrupt(self, source: str, number: int, seconds: float) -> dict[str, Any]:
        """Runs a cell, and interrupts it as nbgrader does if it takes too long."""
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        report = self.run(source, number)
        seconds_left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        if not seconds_left and report["error"]:
            detail = f"The cell ran for more than {seconds:g} s."
            report["error"] |= {"name": "CellTimeoutError", "detail": detail}
        return report

    def remember(self) -> None:
        """Notes the names that exist now. They get these values back when the answer is taken."""
        self._remembered = dict(shell().user_ns)

    def answer(self, name: str) -> Any:
        shell().user_ns.update(self._remembered)
        if name not in shell().user_ns:
            raise SideFailed("missing", "was not found", f"No cell defined `{name}`.")
        return shell().user_ns[name]

    def _bound(self, names: Iterable[str]) -> dict[str, bool]:
        now = {name: shell().user_ns[name] for name in names if name in shell().user_ns}
        before, self._watched = self._watched, now
        return {n: callable(v) for n, v in now.items() if n not in before or before[n] is not v}
