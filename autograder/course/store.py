"""The attempts/ folder. An attempt or a result appears whole, by a rename, and then stays."""

import json
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import nbformat
from pydantic import TypeAdapter

from autograder.course.history import Decisions, Grading, History, Received, Shown
from autograder.course.layout import UNMATCHED, Layout
from autograder.errors import InputError
from autograder.files import write_atomically
from autograder.notebooks.records import Notebook
from autograder.trees import files_in, read_files, write_files

T = TypeVar("T")
_ADAPTERS: dict[type, TypeAdapter[Any]] = {
    kind: TypeAdapter(kind) for kind in (Received, Grading, Decisions, Shown)
}


def read_record(path: Path, kind: type[T]) -> T:
    try:
        return _ADAPTERS[kind].validate_python(json.loads(path.read_bytes()))
    except ValueError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is damaged: {cause}. Restore it from a backup.") from error


def write_record(path: Path, record: object) -> None:
    document = _ADAPTERS[type(record)].dump_python(record, mode="json")
    write_atomically(path, json.dumps(document, indent=1))


def write_attempt(
    folder: Path, received: Received, files: Mapping[str, Path], notebooks: Mapping[str, Path]
) -> None:
    write_files(folder / "files", read_files(files))
    for name, path in notebooks.items():
        write_atomically(folder / "read" / f"{name}.json", path.read_bytes())
    write_record(folder / "attempt.json", received)


def _numbered(folder: Path, pattern: str) -> list[Path]:
    return sorted(folder.glob(pattern), key=lambda path: (len(str(path)), str(path)))


class Store:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def keys(self) -> Iterator[tuple[str, str]]:
        """Each student and assignment that has an attempt."""
        for folder in sorted((self._layout.root / "attempts").glob("*/*/")):
            if any(folder.glob("[0-9]*/attempt.json")):
                yield folder.name, "" if folder.parent.name == UNMATCHED else folder.parent.name

    def history(self, student: str, assignment: str) -> History:
        folder = self._layout.attempts(student, assignment)
        attempts = [
            read_record(path, Received) for path in _numbered(folder, "[0-9]*/attempt.json")
        ]
        gradings = {
            own.number: tuple(
                read_record(p, Grading) for p in _numbered(folder, f"{own.number}/result-*")
            )
            for own in attempts
        }
        path = folder / "decisions.json"
        decisions = read_record(path, Decisions) if path.exists() else Decisions()
        attempts = [
            replace(own, attempt=own.attempt.at(decisions.times.get(own.number)))
            for own in attempts
        ]
        return History(student, assignment, tuple(attempts), gradings, decisions)

    def add(
        self,
        history: History,
        received: Received,
        files: Mapping[str, Path],
        notebooks: Mapping[str, Path],
    ) -> None:
        folder = self._folder(history, received.number)
        partial = folder.with_name(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        write_attempt(partial, received, files, notebooks)
        partial.rename(folder)

    def add_grading(
        self, history: History, number: int, grading: Grading, executed: Mapping[str, Notebook]
    ) -> None:
        folder = self._folder(history, number)
        serial = 1 + max(
            (int(p.stem.partition("-")[2]) for p in folder.glob("result-*")), default=0
        )
        if executed:
            write_atomically(folder / "executed.json", json.dumps(executed))
        write_record(folder / f"result-{serial}.json", grading)

    def decide(self, history: History, decisions: Decisions) -> None:
        write_record(
            self._layout.attempts(history.student, history.assignment) / "decisions.json", decisions
        )

    def files(self, history: History, number: int) -> dict[str, Path]:
        return files_in(self._folder(history, number) / "files")

    def notebooks(self, history: History, number: int) -> dict[str, Notebook]:
        """As they were read when the attempt was found."""
        paths = sorted(self._folder(history, number).glob("read/*.json"))
        return {path.stem: nbformat.from_dict(json.loads(path.read_bytes())) for path in paths}

    def executed(self, history: History, number: int) -> dict[str, Notebook]:
        """The notebooks with the outputs of the attempt's last run."""
        path = self._folder(history, number) / "executed.json"
        return nbformat.from_dict(json.loads(path.read_bytes())) if path.exists() else {}

    def shown(self, history: History) -> Shown:
        path = self._layout.memo(history.student, history.assignment, "shown")
        return read_record(path, Shown) if path.exists() else Shown()

    def note_shown(self, history: History, shown: Shown) -> None:
        write_record(self._layout.memo(history.student, history.assignment, "shown"), shown)

    def _folder(self, history: History, number: int) -> Path:
        return self._layout.attempts(history.student, history.assignment) / str(number)
