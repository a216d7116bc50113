"""A process of the student's own, in which `autograder check` runs cells and judges one answer.

Nothing is contained. The process is there so that a crash or a hang costs only one task.
"""

import faulthandler
import multiprocessing
import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from autograder.errors import cause_of
from autograder.notebooks.program import Cell
from autograder.results import TaskResult
from autograder.sandbox import cells
from autograder.sandbox.failures import SideFailed, failure_in_dump, locate
from autograder.sandbox.reports import CellReport, cell_report
from autograder.sandbox.wire import Arrays, Channel, Message, WireError, encode
from autograder.tasks import scoring
from autograder.tasks.catalog import load
from autograder.tasks.local import judge_here
from autograder.tasks.spec import Task
from autograder.tasks.trial import WrongAnswer
from autograder.trees import write_files


class _CheckService:
    """Each public method serves the request of that name."""

    def __init__(self, scratch: Path, task_id: str, stack_file: int) -> None:
        os.chdir(scratch)
        self._assignment, self._stack_file = load(scratch), stack_file
        self._assignment.task(task_id).adapter.load()
        sys.path.insert(0, str(scratch))
        self._cells = cells.Cells(stack_file)

    @contextmanager
    def _limit(self, seconds: float) -> Iterator[None]:
        faulthandler.dump_traceback_later(seconds, file=self._stack_file, exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def run_cell(self, request: dict[str, Any], arrays: Arrays) -> Message:
        with self._limit(request["seconds"]):
            return self._cells.run(**request["cell"]), {}

    def remember(self, request: dict[str, Any], arrays: Arrays) -> Message:
        self._cells.remember()
        return {}, {}

    def judge(self, request: dict[str, Any], arrays: Arrays) -> Message:
        task = self._assignment.task(request["task"]).adjusted(**request["changes"])
        return asdict(self._judged(task, request["untouched"], request["seconds"])), {}

    def _judged(self, task: Task, untouched: bool, seconds: float) -> TaskResult:
        try:
            answer = self._cells.answer(task.defines)
            # Only the answer's own rounds are limited, and each on its own.
            return judge_here(task, answer, locate, untouched, lambda: self._limit(seconds))
        except SideFailed as failed:
            if failed.kind == "missing":
                return scoring.lost(task, None, failed.kind, str(WrongAnswer.of(failed)))
            return _fault(task, failed)
        except Exception as error:
            return _fault(task, error)


def _fault(task: Task, error: Exception) -> TaskResult:
    return replace(scoring.fault(task, ""), message=f"The check itself failed: {cause_of(error)}")


def _serve(connection: socket.socket, scratch: Path, task_id: str, dump: Path) -> None:
    with open(os.devnull, "r+") as null, dump.open("a") as stack:
        for descriptor in (0, 1, 2):
            os.dup2(null.fileno(), descriptor)
        faulthandler.enable(stack, all_threads=False)
        Channel(connection).serve(_CheckService(scratch, task_id, stack.fileno()))


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Hides the log lines of a process that starts inside this, such as its framework's."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def _context(task: Task) -> Any:
    """Chooses how processes start. On Linux, they are forks of one that has the framework."""
    os.environ.update(cells.ENVIRONMENT | task.adapter.environment(), TF_CPP_MIN_LOG_LEVEL="3")
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *task.adapter.packages])
    return context


class StudentKernel:
    def __init__(self, task: Task, files: Mapping[str, bytes], seconds: float) -> None:
        """`seconds` is the limit for one round of the answer."""
        self._seconds = seconds
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        scratch, self._dump = Path(self._folder.name, "work"), Path(self._folder.name, "stack")
        write_files(scratch, files)
        context = _context(task)
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours, self._watch)
        self._process = context.Process(target=_serve, args=(theirs, scratch, task.id, self._dump))
        with theirs, _without_stderr():
            self._process.start()

    def _watch(self) -> None:
        if not self._process.is_alive():  # Something that it started may hold the channel open.
            raise EOFError

    def _ask(self, method: str, seconds: float, **request: Any) -> dict[str, Any]:
        try:
            return self._channel.call(encode({"do": method, "seconds": seconds, **request}))[0]
        except WireError as error:
            raise SideFailed("error", "gave an output that can't be read") from error
        except (EOFError, ConnectionError):
            dump = self._dump.read_text(errors="replace")
            if "Timeout (" in dump:  # faulthandler's own heading
                raise failure_in_dump(
                    dump, "timeout", f"was still running after {seconds:g} s"
                ) from None
            raise failure_in_dump(dump, "crash", "ended its process") from None

    def run_cell(
        self, cell: Cell, until: int | None, watch: list[str], seconds: float
    ) -> CellReport:
        start = time.monotonic()
        own = {"source": cell.source, "number": cell.number, "until": until, "watch": watch}
        said = self._ask("run_cell", seconds, cell=own)
        return cell_report(said, time.monotonic() - start)

    def remember(self) -> None:
        self._ask("remember", self._seconds)

    def judge(self, task: Task, changes: Mapping[str, Any], untouched: bool) -> TaskResult:
        try:
            said = self._ask(
                "judge", self._seconds, task=task.id, changes=changes, untouched=untouched
            )
            return TypeAdapter(TaskResult).validate_python(said)
        except SideFailed as failed:
            return scoring.lost(task, None, failed.kind, str(WrongAnswer.of(failed)))

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._channel.close()
        self._folder.cleanup()
