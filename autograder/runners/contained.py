"""Cells and sides that run in contained workers, while the clock stays in this process."""

import math
import re
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from autograder.notebooks.program import Cell
from autograder.runners.turns import Turns
from autograder.sandbox.launcher import ForkServer
from autograder.sandbox.peaks import held_mb, watching
from autograder.sandbox.reports import CellReport, cell_report
from autograder.sandbox.watch import MB, Limits
from autograder.sandbox.worker import Reply, Worker
from autograder.tasks.catalog import PublicCode
from autograder.tasks.checks import Data
from autograder.tasks.memory import Peak
from autograder.tasks.spec import Case
from autograder.tasks.stage import Played

_CELLS_MAY_HOLD_MB = 200
"""An answer could work in memory that its cells have set aside, so more than this is a doubt."""


class Contained:
    """One worker with an assignment's code: first a `Kernel`, and after `take` a `Side`."""

    def __init__(
        self,
        server: ForkServer,
        turns: Turns,
        code: PublicCode,
        limits: Limits,
        files: Mapping[str, bytes] | None = None,
        is_baseline: bool = False,
    ) -> None:
        self._turns, self._busy, self._is_answer = turns, threading.Lock(), False
        # The task's code is the instructor's, whatever was handed in under the same name.
        taken = {re.split("[./]", name)[0] for name in code.files if name.endswith(".py")}
        own = {n: data for n, data in (files or {}).items() if re.split("[./]", n)[0] not in taken}
        given = own | dict(code.files)
        with turns.shared(), ExitStack() as undo:
            scratch = undo.enter_context(server.scratch(given))
            worker = Worker(server, limits.beside(given), scratch, True, is_baseline)
            self.worker = undo.enter_context(worker)
            self._resources = undo.pop_all()
        self._given_mb = sum(map(len, given.values())) / MB
        self._at_start = self._at_take = held_mb(worker.pid)

    def run_cell(
        self, cell: Cell, until: int | None, watch: list[str], seconds: float
    ) -> CellReport:
        own = {"source": cell.source, "number": cell.number, "until": until, "watch": watch}
        with self._turns.shared():
            reply = self.worker.request({"do": "run_cell", "cell": own}, seconds=seconds)
            if not cell.given:
                self.worker.check_limits()
        return cell_report(reply.body, reply.seconds)

    def remember(self) -> None:
        with self._turns.shared():
            self.worker.request({"do": "remember"})

    def take(self, task_id: str, answer: bool) -> None:
        """From now on it plays the answer that its cells have defined, or else the baseline."""
        self._is_answer = answer
        with self._turns.shared():
            self.worker.request({"do": "take", "task": task_id, "answer": answer})
            self.worker.start_counting()
            self._at_take = held_mb(self.worker.pid)

    def _round(self, action: str, case: Case, seed: int, inputs: Data) -> Reply:
        with self._turns.shared(), self._busy:
            self.worker.request({"do": "prepare", "case": case, "seed": seed}, more_follows=True)
            reply = self.worker.request({"do": action}, inputs)
            if self._is_answer:
                self.worker.check_totals()
            return reply

    def run(self, case: Case, seed: int, inputs: Data) -> Played:
        reply = self._round("play", case, seed, inputs)
        return Played(reply.arrays, reply.seconds)

    def run_for_memory(self, case: Case, seed: int, inputs: Data) -> Played:
        """All that the worker has come to hold since `take` counts."""
        worker = self.worker
        # Alone, because another student's round on a shared baseline would reset its peak.
        with self._turns.alone(), watching(worker.pid, worker.scratch, self._given_mb) as seen:
            played = self.run(case, seed, inputs)
        peak, in_cells = Peak(seen.highest_mb - self._at_take), self._at_take - self._at_start
        if seen.elsewhere:
            note = "The answer used other processes or large files, which are not measured."
            peak = replace(peak, unseen=math.inf, note=note)
        elif in_cells > _CELLS_MAY_HOLD_MB:
            note = (
                f"The notebook's cells already hold {in_cells:.0f} MB, which the answer may be "
                "using. Delete large arrays that you no longer need."
            )
            peak = replace(peak, unseen=in_cells - _CELLS_MAY_HOLD_MB, note=note)
        return replace(played, peak=peak)

    def observe(self, case: Case, seed: int, inputs: Data) -> dict[str, int]:
        return self._round("observe", case, seed, inputs).body

    def close(self) -> None:
        with self._turns.shared():
            self._resources.close()
