"""The results/ folder: one JSON file for each submission, the last thing to be written."""

import json
from collections.abc import Iterator
from pathlib import Path

from autograder.course import replaced
from autograder.course.layout import Layout
from autograder.errors import InputError
from autograder.files import write_atomically
from autograder.results import SubmissionResult, from_json, to_json


class StoredResults:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def __iter__(self) -> Iterator[SubmissionResult]:
        for path in sorted((self._layout.root / "results").glob("*/*.json")):
            try:
                yield _read(path)
            except ValueError as error:
                raise InputError(
                    f"{path} is not a stored result: {str(error).splitlines()[0]}. "
                    "Grade that submission again, or delete the file."
                ) from error

    def get(self, student: str, assignment: str) -> SubmissionResult | None:
        try:
            return _read(self._layout.result(student, assignment))
        except (FileNotFoundError, ValueError):
            return None

    def begin(self, student: str, assignment: str) -> None:
        """From now until `finish`, the earlier result may not describe the course directory."""
        write_atomically(self._marker(student, assignment), "")

    def is_unfinished(self, student: str, assignment: str) -> bool:
        return self._marker(student, assignment).exists()

    def finish(self, result: SubmissionResult) -> None:
        document = json.dumps(to_json([result]), indent=1).encode()
        path = self._layout.result(result.student, result.assignment)
        replaced.replace(self._layout.root, path, document)
        self._marker(result.student, result.assignment).unlink()

    def _marker(self, student: str, assignment: str) -> Path:
        return self._layout.result(student, assignment).with_suffix(".unfinished")


def _read(path: Path) -> SubmissionResult:
    (result,) = from_json(json.loads(path.read_bytes()))
    return result
