"""The incoming/ folder: uploads that have a receipt, and no number yet.

Putting one there needs no lock, so students can hand in while a command has the course. Whoever
opens the course next moves it into attempts/, by one rename.
"""

import json
import os
import secrets
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autograder.course.attempts import Submission
from autograder.course.history import History, Received
from autograder.course.layout import Layout
from autograder.course.store import Store, read_record, write_attempt, write_record

_OWNER = "owner.json"


def _flush(*paths: Path) -> None:
    for path in paths:
        file = os.open(path, os.O_RDONLY)
        try:
            os.fsync(file)
        finally:
            os.close(file)


class Incoming:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._store, self._folder = layout, Store(layout), layout.root / "incoming"

    def put(self, submission: Submission) -> Received:
        """When this returns, the upload is on the disk."""
        attempt, receipt = submission.attempt, secrets.token_hex(6)
        assert attempt.submitted_at
        received = Received(0, attempt, attempt.submitted_at, "the server", receipt=receipt)
        partial = self._folder / f".{receipt}"
        try:
            write_attempt(partial, received, submission.files, submission.notebooks)
            (partial / _OWNER).write_text(json.dumps([submission.student, submission.assignment]))
            _flush(*partial.rglob("*"), partial)
            partial.rename(self._folder / receipt)
            _flush(self._folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return received

    def sweep(self) -> None:
        """Removes uploads that a crash cut short. They never got a receipt."""
        for partial in self._folder.glob(".*/"):
            shutil.rmtree(partial)

    def history(self, student: str, assignment: str) -> History:
        """Needs no lock. Attempts that are still here come last, with the number 0."""
        # In this order, one that is moved meanwhile is seen twice, and not missed.
        waiting = [received for key, received in self._waiting() if key == (student, assignment)]
        history = self._store.history(student, assignment)
        moved = {received.receipt for received in history.attempts}
        new = (received for received in waiting if received.receipt not in moved)
        return replace(history, attempts=(*history.attempts, *new))

    def move_into_attempts(self) -> None:
        for key, received in self._waiting():
            number = 1 + max((r.number for r in self._store.history(*key).attempts), default=0)
            source, parent = self._folder / received.receipt, self._layout.attempts(*key)
            write_record(source / "attempt.json", replace(received, number=number))
            parent.mkdir(parents=True, exist_ok=True)
            source.rename(parent / str(number))

    def _waiting(self) -> list[tuple[tuple[str, str], Received]]:
        found = []
        for folder in self._folder.glob("[!.]*/"):
            with suppress(FileNotFoundError):  # It has just been moved.
                student, assignment = json.loads((folder / _OWNER).read_bytes())
                received = replace(read_record(folder / "attempt.json", Received), number=0)
                found.append(((student, assignment), received))
        return sorted(found, key=lambda entry: entry[1].found_at)
