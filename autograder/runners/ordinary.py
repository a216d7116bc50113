"""Running an ordinary nbgrader notebook in a contained worker, cell by cell."""

import copy
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

from nbformat.v4 import new_output

from autograder.engine.stage import SideFailed
from autograder.intake.records import Notebook, Statement
from autograder.runners.turns import Turns
from autograder.sandbox.launcher import ForkServer
from autograder.sandbox.places import PLACE
from autograder.sandbox.watch import MB, Limits
from autograder.sandbox.worker import Worker

_GRACE_SECONDS = 5
"""For a cell to heed its interrupt, before its process is ended."""
_SHOWN = ("text/plain", "text/latex", "image/png")
"""Not HTML or JavaScript, which would run in the instructor's browser."""


def _error(name: str, text: str, where: str) -> Any:
    line = f"{name}: {text}" + (f" ({where})" if PLACE.fullmatch(where) else "")
    return new_output("error", ename=name, evalue=text, traceback=[line])


def _output(said: dict[str, Any]) -> Any:
    """Rebuilt from known fields, since a worker may send anything."""
    kind = said["output_type"]
    if kind == "error":
        return _error(str(said["ename"]), str(said["evalue"]), str(said["where"]))
    if kind == "stream":
        name = "stdout" if said["name"] == "stdout" else "stderr"
        return new_output(kind, name=name, text=str(said["text"]))
    data = {mime: str(said["data"][mime]) for mime in _SHOWN if mime in said["data"]}
    return new_output("execute_result" if kind == "execute_result" else "display_data", data=data)


class _Kernel:
    """After a cell kills it, it comes back with the earlier cells run again."""

    def __init__(
        self, server: ForkServer, turns: Turns, files: Mapping[str, bytes], limits: Limits
    ) -> None:
        self._server, self._turns, self._files, self._limits = server, turns, files, limits
        self._worker: Worker | None = None
        self._survived: list[Statement] = []

    def _request(self, worker: Worker, cell: Statement) -> Any:
        seconds = self._limits.seconds
        request = {"do": "execute", "cell": asdict(cell), "seconds": seconds}
        with self._turns.shared():
            return worker.request(request, seconds=seconds + _GRACE_SECONDS).body.get("outputs")

    def _ready(self) -> Worker:
        if self._worker is None:
            with self._turns.shared():
                self._worker = Worker(self._server, self._limits)
                for name, content in self._files.items():
                    (self._worker.scratch / name).parent.mkdir(parents=True, exist_ok=True)
                    (self._worker.scratch / name).write_bytes(content)
            for cell in self._survived:
                self._request(self._worker, cell)
        return self._worker

    def run(self, cell: Statement) -> list[Any]:
        try:
            outputs = self._request(self._ready(), cell)
        except SideFailed as failed:
            self.close()
            return [_error("KernelDied", f"The cell {failed.what}.", failed.where)]
        self._survived.append(cell)
        try:
            return [_output(output) for output in outputs]
        except (TypeError, KeyError):
            return [_error("KernelDied", "The cell's output can't be read.", "")]

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None


def execute(
    notebook: Notebook, files: Mapping[str, bytes], server: ForkServer, turns: Turns, limits: Limits
) -> Notebook:
    language = notebook.metadata.get("kernelspec", {}).get("language") or "python"
    if language.lower() != "python":
        raise RuntimeError(f"The assignment is in {language}, and this grader runs only Python.")
    # The files that a notebook is given don't count against what it may write.
    limits = replace(limits, disk_mb=limits.disk_mb + sum(map(len, files.values())) // MB)
    executed = copy.deepcopy(notebook)
    with closing(_Kernel(server, turns, files, limits)) as kernel:
        for number, cell in enumerate(executed.cells, 1):
            if cell.cell_type == "code" and cell.source.strip():
                cell.outputs = kernel.run(Statement(cell.source, number, 1))
    return executed
