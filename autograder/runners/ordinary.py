"""Running an ordinary nbgrader assignment's notebooks in contained workers, cell by cell."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

from autograder.notebooks.program import Cell
from autograder.runners.jobs import Graded, Job
from autograder.runners.slot import Slot
from autograder.sandbox.failures import SideFailed
from autograder.sandbox.reports import cell_report, error_output
from autograder.sandbox.watch import Limits
from autograder.sandbox.worker import Worker

_GRACE_SECONDS = 5
"""For a cell to heed its interrupt, before its process is ended."""


class _Kernel:
    """After a cell kills it, it comes back with the earlier cells run again."""

    def __init__(self, slot: Slot, scratch: Path, limits: Limits, stopped_by: set[str]) -> None:
        self._slot, self._scratch, self._limits = slot, scratch, limits
        self._stopped_by = stopped_by
        self._worker: Worker | None = None
        self._survived: list[Cell] = []

    def _request(self, worker: Worker, cell: Cell) -> list[Any]:
        seconds = self._limits.seconds
        own = {"source": cell.source, "number": cell.number, "seconds": seconds}
        with self._slot.turns.shared():
            request = {"do": "run_with_interrupt", "cell": own}
            reply = worker.request(request, seconds=seconds + _GRACE_SECONDS)
        if reply.seconds >= seconds:
            self._stopped_by.add("timeout")
        return cell_report(reply.body).outputs

    def _ready(self) -> Worker:
        if self._worker is None:
            with self._slot.turns.shared():
                self._worker = Worker(self._slot.server, self._limits, self._scratch)
            for cell in self._survived:
                self._request(self._worker, cell)
        return self._worker

    def run(self, cell: Cell) -> list[Any]:
        try:
            outputs = self._request(self._ready(), cell)
        except SideFailed as failed:
            self.close()
            self._stopped_by.add(failed.kind)
            return [error_output("KernelDied", f"The cell {failed.what}.", failed.where)]
        self._survived.append(cell)
        return outputs

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None


def grade_ordinary(job: Job, slot: Slot) -> Graded:
    """As under nbgrader, the notebooks run by the order of their names, in one folder."""
    runner = slot.runner
    notebooks = {f"{name}.ipynb": json.dumps(n).encode() for name, n in job.notebooks.items()}
    files = {**job.files, **notebooks}
    outputs: dict[str, dict[int, list[Any]]] = {}
    stopped_by: set[str] = set()
    with slot.server.scratch(files) as scratch:
        for name, notebook in sorted(job.notebooks.items()):
            language = notebook.metadata.get("kernelspec", {}).get("language") or "python"
            if language.lower() != "python":
                fault = f"The assignment is in {language}, and this grader runs only Python."
                return Graded(runner, fault=fault)
            with closing(_Kernel(slot, scratch, job.limits.beside(files), stopped_by)) as kernel:
                outputs[name] = {
                    number: kernel.run(Cell(number, cell.source))
                    for number, cell in enumerate(notebook.cells, 1)
                    if cell.cell_type == "code" and cell.source.strip()
                }
    return Graded(runner, outputs=outputs, stopped_by=frozenset(stopped_by))
