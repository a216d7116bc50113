"""Running one side of a task, answer or baseline, in the process that holds it."""

import json
import re
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from autograder.tasks.checks import Data, as_data
from autograder.tasks.spec import BrokenContract, Case, Player, Task

Locate = Callable[[str, int], str]
"""A file name and line -> "cell 4, line 2" if that is the student's code, else ""."""

_FRAME = re.compile(r'File "([^"\n]+)", line (\d{1,9})')


class SideFailed(Exception):
    """A side gave no result."""

    def __init__(self, kind: str, what: str, detail: str = "", where: str = "") -> None:
        super().__init__(f"{what}{f' ({where})' if where else ''}. {detail}".strip())
        self.kind = kind
        self.what = what
        """Completes "Your answer ...". Like `where`, it is safe to show for a hidden case."""
        self.detail = detail
        self.where = where


@dataclass(frozen=True)
class Outcome:
    results: Data
    seconds: float


class Side(Protocol):
    """An answer or a baseline, wherever it runs. Both methods raise SideFailed."""

    def run(self, case: Case, seed: int, inputs: Data) -> Outcome: ...

    def observe(self, case: Case, seed: int, inputs: Data) -> dict[str, int]: ...


class Stage:
    """Keeps a player for each case, so that each is set up and traced once."""

    def __init__(self, task: Task, function: Any) -> None:
        self._task, self._function = task, function
        self._players: dict[str, Player] = {}

    def prepare(self, case: Case, seed: int) -> None:
        key = json.dumps(case, sort_keys=True)
        if key not in self._players:
            self._players[key] = self._task.drive(self._function, case)
        self._player = self._players[key]
        self._player.reset(seed)

    def play(self, inputs: Data) -> Data:
        return as_data(self._player.play(inputs))

    def observe(self, inputs: Data) -> dict[str, int]:
        from autograder.probes import observe

        with observe() as seen:
            self.play(inputs)
        return asdict(seen)


def own_answer(task: Task, answer: Any) -> Any:
    """A driver may tell the oracle by its identity, so an answer must never have that identity."""
    if answer is not None and answer is task.baseline:
        return lambda *arguments, **options: answer(*arguments, **options)
    return answer


def frames_in(text: str) -> list[tuple[str, int]]:
    return [(file, int(line)) for file, line in _FRAME.findall(text)]


def frames_of(error: BaseException) -> list[tuple[str, int]]:
    """Innermost first. AutoGraph moves the student's frames from the traceback to the message."""
    called = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    return [*called, *frames_in(_text(error))][::-1]


def _text(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).partition(": ")[2]


def summary_of(error: BaseException) -> str:
    """The message without AutoGraph's stack and Keras's list of call arguments."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", _text(error))
    if text.startswith("in user code:"):
        text = re.split(r"\n {4}[\w.]+(?:Error|Exception): ", text, maxsplit=1)[-1]
    return " ".join(text.partition("Arguments received by")[0].split())[:600]


def failure_of(error: BaseException, locate: Locate) -> SideFailed:
    if isinstance(error, BrokenContract):
        return SideFailed("contract", "broke the task's contract", summary_of(error))
    where = next(filter(None, (locate(*frame) for frame in frames_of(error))), "")
    return SideFailed("error", f"raised {type(error).__name__}", summary_of(error), where)
