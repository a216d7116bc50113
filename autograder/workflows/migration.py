"""Opening a course of format 1, which kept one attempt and one result for each student.

Nothing of it is changed or regraded: each result becomes the first attempt of a history.
"""

import json
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import nbformat
from nbgrader import api, utils
from sqlalchemy.orm import Session

from autograder.course import replaced
from autograder.course.attempts import Attempt
from autograder.course.history import Decisions, Grading, History, Pick, Received, Shown
from autograder.course.layout import CONFIG_FILE, CONFIG_TEMPLATE, Layout
from autograder.course.names import read_label
from autograder.course.store import Store
from autograder.errors import InputError, Say
from autograder.files import write_atomically
from autograder.gradebook.database import find_entry
from autograder.gradebook.masters import is_timed
from autograder.gradebook.sources import Sources
from autograder.lms.downloads.attempts import content_of
from autograder.lms.downloads.layouts import TIMESTAMP
from autograder.notebooks.reading import read_notebook
from autograder.notebooks.records import Handout, Master, Notebook
from autograder.notebooks.work import work_in
from autograder.results import Status, SubmissionResult, from_json
from autograder.trees import digest, files_in

FORMAT = 2
_FIRST_CONFIG = "15ca3e16ed49cbde99b54798aeff1d8aa419db4bcbd5f2bcbad74d29c70865d8"
"""A digest of the nbgrader_config.py that format 1 wrote."""


def upgrade_config(root: Path) -> None:
    """Only a file that nobody has edited."""
    path = root / CONFIG_FILE
    if digest(path.read_bytes()) == _FIRST_CONFIG:
        replaced.replace(root, path, CONFIG_TEMPLATE.encode())


def is_current(layout: Layout) -> bool:
    path = layout.bookkeeping / "format"
    found = int(path.read_text()) if path.exists() else 1
    if found > FORMAT:
        raise InputError(f"{layout.root} is from a later release. Upgrade the autograder.")
    return found == FORMAT


def mark_current(layout: Layout) -> None:
    write_atomically(layout.bookkeeping / "format", str(FORMAT))


def upgrade(session: Session, layout: Layout, store: Store, sources: Sources, say: Say) -> None:
    """Safe to repeat after an interruption."""
    for path in sorted((layout.root / "results").glob("*/*.json")):
        try:
            (result,) = from_json(json.loads(path.read_bytes()))
        except ValueError:
            say(f"Warning: {path} is damaged. Grade that submission again.")
            continue
        history = store.history(result.student, result.assignment)
        if not store.shown(history).attempt and not result.attempt:
            replaced.keep(layout.root, path)
            entry = find_entry(session, result.student, result.assignment)
            unfinished = path.with_suffix(".unfinished").exists()
            _Upgrade(layout, store, sources, history, result, entry).run(unfinished)


class _Upgrade:
    def __init__(
        self,
        layout: Layout,
        store: Store,
        sources: Sources,
        history: History,
        result: SubmissionResult,
        entry: api.SubmittedAssignment | None,
    ) -> None:
        self._layout, self._store, self._sources = layout, store, sources
        self._history, self._result, self._entry = history, result, entry
        self._refused = result.status == Status.REFUSED
        self._grades = [grade for row in (entry.notebooks if entry else ()) for grade in row.grades]

    def run(self, unfinished: bool) -> None:
        history, result = self._history, self._result
        graded = self._graded_notebooks()
        doubt = self._doubt()
        found_at = result.graded_at or datetime.now(UTC)
        if not history.attempts:
            others = tuple(file for file in result.attempts if file not in result.file.split(", "))
            self._add(Received(1, self._attempt(), found_at, "", others, doubt), graded)
        is_open = bool(doubt) and self._release_flag()
        if doubt and not is_open:
            self._store.decide(history, Decisions(Pick(1, found_at)))
        has_result = not (self._refused or unfinished)
        if has_result and not history.grading(1):
            fault = "" if result.key or result.tasks else result.message
            stored = replace(result, message=fault, warnings=())
            self._store.add_grading(history, 1, Grading(stored, None), graded)
        self._store.note_shown(history, Shown(1, int(has_result), held=is_open or not has_result))

    def _attempt(self) -> Attempt:
        result = self._result
        label = read_label(result.file.split(", ")[-1].partition("/")[0], ())
        label = label or read_label(result.file.rpartition("/")[2], ())
        time = result.submitted_at
        if not time and self._entry and self._entry.timestamp:  # That of the attempt before it.
            time = self._entry.timestamp.replace(tzinfo=UTC)
        return Attempt(
            result.file,
            refusal=result.message if self._refused else "",
            warnings=result.warnings,
            name=result.name,
            lms_id=result.lms_id,
            upload=label.upload if label else 0,
            submitted_at=time,
            marked_late=result.marked_late,
        )

    def _doubt(self) -> str:
        """Format 1 kept a doubt about the attempt only as the end of the result's message."""
        if self._result.status != Status.NEEDS_REVIEW:
            return ""
        found = re.search(
            r"(^| )(Graded \S.*?)( To grade another attempt.*)?$", self._result.message
        )
        return found[2] if found else ""

    def _release_flag(self) -> bool:
        """Such a doubt was a flag on a task. Says whether the review is still open."""
        undecided = {f"check_{task.id}" for task in self._result.tasks if task.needs_review}
        tests = {task.id for task in self._result.tasks}
        is_open = False
        for grade in self._grades:
            name = grade.cell.name
            if (
                grade.needs_manual_grade
                and grade.manual_score is None
                and grade.auto_score is not None
            ):
                is_open = True
                if name not in undecided and tests & {name, name.removeprefix("check_")}:
                    grade.needs_manual_grade = False
        return is_open

    def _graded_notebooks(self) -> dict[str, Notebook]:
        """Without the banner that we put above their cells."""
        folder = self._layout.autograded(self._result.student, self._result.assignment or "_")
        paths = [] if self._refused else sorted(folder.glob("*.ipynb"))
        notebooks = {path.stem: nbformat.read(path, as_version=4) for path in paths}
        for notebook in notebooks.values():
            notebook.cells = [cell for cell in notebook.cells if cell.get("id") != "notices"]
        return notebooks

    def _add(self, received: Received, graded: Mapping[str, Notebook]) -> None:
        result = self._result
        if self._refused:
            self._store.add(self._history, received, {}, {})
            return
        folder = self._layout.submitted(result.student, result.assignment)
        files = {name: path for name, path in files_in(folder).items() if name != TIMESTAMP}
        if len(graded) == 1 and (own := files.get(result.file.rpartition("/")[2])):
            files[f"{next(iter(graded))}.ipynb"] = own  # Graded in place, under another name.
        masters: Mapping[str, Master] = {}
        with suppress(InputError):
            masters = self._sources.read(result.assignment)
        timed = {"any": ""} if any(is_timed(master.full) for master in masters.values()) else {}
        handout = Handout(result.assignment, {n: m.release for n, m in masters.items()}, timed)
        with tempfile.TemporaryDirectory() as temporary:
            read, work = {}, []
            for name in sorted(n for n in masters if n in graded or f"{n}.ipynb" in files):
                path = files.get(f"{name}.ipynb")
                if not path or (
                    name in graded and not _was_graded(path, graded[name], masters[name].release)
                ):
                    # `nbgrader collect` has since put newer work there.
                    path = (
                        self._layout.autograded(result.student, result.assignment) / f"{name}.ipynb"
                    )
                files[f"{name}.ipynb"], notebook = path, read_notebook(path)[0]
                read[name] = Path(temporary, name)
                read[name].write_text(json.dumps(notebook))
                work.append(work_in(notebook, handout, name))
            content = content_of({f"{name}.ipynb": files[f"{name}.ipynb"] for name in read})
            attempt = received.attempt
            if read:
                attempt = attempt.with_work(content, work, content_of({}))
            self._store.add(self._history, replace(received, attempt=attempt), files, read)


def _was_graded(path: Path, graded: Notebook, release: Notebook) -> bool:
    try:
        cells = read_notebook(path)[0].cells
    except InputError:
        return False
    known = {cell.source.strip() for cell in (*graded.cells, *release.cells)}
    own = (c for c in cells if c.cell_type == "code" and not utils.is_locked(c))
    return all(cell.source.strip() in known for cell in own)
