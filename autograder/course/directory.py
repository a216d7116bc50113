"""An ordinary nbgrader course directory, as the grader reads and writes it."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import filelock
import nbformat
from nbgrader import api, preprocessors
from sqlalchemy.orm import Session

from autograder.course import folders, ordinary, replaced
from autograder.course.gradebook import assignments, database, grades
from autograder.course.lateness import Deadlines
from autograder.course.layout import CONFIG_FILE, CONFIG_TEMPLATE, Layout
from autograder.course.settings import SETTINGS_FILE, SETTINGS_TEMPLATE, read_settings
from autograder.errors import InputError
from autograder.files import write_atomically
from autograder.gradebook.masters import Master, derive, is_ours, read_masters
from autograder.gradebook.standings import Standing, standings
from autograder.gradebook.stored import StoredResults
from autograder.intake.records import AssignmentSettings, Handout, Notebook, Submission
from autograder.notebooks.reading import read_notebook
from autograder.notebooks.restore import restore
from autograder.report import class_report, student_report
from autograder.report.autograded import graded_notebook
from autograder.results import Status, SubmissionResult


class Course:
    """Get one from `Course.open`, and use it from one thread. See docs/course-directory.md."""

    def __init__(self, layout: Layout, gradebook: api.Gradebook, deadlines: Deadlines) -> None:
        self.path = layout.root
        self.warnings: list[str] = []
        """About notebooks in source/ that `ordinary_handouts` had to leave out."""
        self._layout = layout
        self._gradebook = gradebook
        self._stored = StoredResults(layout)
        self._deadlines = deadlines
        self._masters: dict[str, dict[str, Master]] = {}
        self._unmatched_now: set[str] = set()

    @classmethod
    @contextlib.contextmanager
    def open(cls, path: Path | str) -> Iterator["Course"]:
        """Creates what is missing, keeps other runs out, and applies course.toml's deadlines."""
        root = Path(path).resolve()
        with contextlib.ExitStack() as stack:
            with database.storage_errors(root):
                stack.enter_context(_lock(root))
                settings = read_settings(root)
                for name, text in (
                    (CONFIG_FILE, CONFIG_TEMPLATE),
                    (SETTINGS_FILE, SETTINGS_TEMPLATE),
                ):
                    if not (root / name).exists():
                        write_atomically(root / name, text)
                layout = Layout.read(root)
                gradebook = stack.enter_context(database.open_gradebook(layout))
                course = cls(layout, gradebook, Deadlines(layout, settings))
                with course._transaction() as session:
                    course._deadlines.apply_to_course(session)
                course._deadlines.remember()
            yield course

    @property
    def cell_timeout(self) -> int | None:
        """The seconds that nbgrader's configuration allows a cell of an ordinary assignment."""
        timeout = preprocessors.Execute(config=self._layout.config).timeout
        return timeout if timeout and timeout > 0 else None

    def install(
        self, assignment_id: str, source_notebook: Notebook, settings: AssignmentSettings
    ) -> None:
        """Puts one of our assignments into source/, release/ and the gradebook."""
        master = derive(self._layout, assignment_id, assignment_id, source_notebook)
        self._deadlines.settings[assignment_id] = settings
        self._describe(assignment_id, {assignment_id: master})
        with database.storage_errors(self.path):
            for folder, notebook in (
                (self._layout.source(assignment_id), source_notebook),
                (self._layout.release(assignment_id), master.release),
            ):
                content = f"{nbformat.writes(notebook)}\n".encode()
                replaced.replace(self.path, folder / f"{assignment_id}.ipynb", content)

    def ordinary_handouts(self, exclude: Collection[str] = ()) -> list[Handout]:
        """The instructor's own assignments. Each enters the gradebook with its first submission."""
        handouts = []
        for name in self._layout.source_assignments():
            if name in exclude:
                continue
            try:
                masters = read_masters(self._layout, name, autotests=False)
            except InputError as error:
                self.warnings.append(str(error))
                continue
            notebooks = {notebook: master.release for notebook, master in masters.items()}
            if not any(map(is_ours, notebooks.values())):
                handouts.append(Handout(name, notebooks))
        return handouts

    def prepare(self, submission: Submission) -> dict[str, Notebook]:
        """Every notebook of the assignment, with its tests restored, for `score_ordinary` once run.

        Equal work and equal tests give equal notebooks, so they can go into a result's key.
        """
        return {
            name: ordinary.prepare(_read(submission, name), master, self._layout.config)
            for name, master in self._masters_of(submission.assignment).items()
        }

    def support_files(self, submission: Submission) -> dict[str, Path]:
        """What lies beside the notebooks as they run: the student's files under the source's."""
        return folders.support_files(self._layout, submission)

    def stored(self, student: str, assignment: str) -> SubmissionResult | None:
        """The result, if storing it was completed and the gradebook still holds it."""
        with self._transaction(write=False) as session:
            result = self._stored.get(student, assignment)
            if result is None or self._stored.is_unfinished(student, assignment):
                return None
            if not assignment:
                self._unmatched_now.add(student)
            in_gradebook = grades.agrees(database.find_entry(session, student, assignment), result)
            return result if in_gradebook and self.report_path(result).exists() else None

    def results(self) -> list[SubmissionResult]:
        """All that are stored, as the grader gave them."""
        with database.storage_errors(self.path):
            return list(self._stored)

    def standings(self) -> list[Standing]:
        """The scores to give out, with manual grades and late penalties."""
        with self._transaction() as session:
            self._deadlines.apply_to_course(session)
            return standings(session, self._stored)

    def record(
        self,
        result: SubmissionResult,
        submission: Submission,
        executed: Mapping[str, Notebook] | None = None,
    ) -> None:
        """`executed` is what `prepare` gave, with outputs; our own assignments have none."""
        student, assignment = result.student, result.assignment
        refused = result.status == Status.REFUSED or not assignment
        notebooks: Mapping[str, Notebook] = {}
        if not refused:
            self._masters_of(assignment)
            notebooks = executed or self._restored(submission)
        earlier = self._stored.get(student, assignment)
        with self._transaction() as session:
            self._stored.begin(student, assignment)
            if submission.notebooks and assignment:
                folders.write_submitted(self._layout, submission, result.submitted_at)
            if not refused:
                changed = earlier is None or earlier.key != result.key
                entry = grades.save(session, result, notebooks, changed)
                self._write_autograded(result, submission, notebooks, entry)
            elif entry := database.find_entry(session, student, assignment):
                grades.withdraw(entry)
                folders.remove_autograded(self._layout, student, assignment)
            if entry:
                session.flush()
                session.expire_all()
                self._deadlines.apply_to_submission(entry, result)
        with database.storage_errors(self.path):
            write_atomically(self.report_path(result), student_report(result))
            self._supersede_unmatched(result)
            self._stored.finish(result)

    def report_path(self, result: SubmissionResult) -> Path:
        return self._layout.report(result.student, result.assignment)

    def write_class_report(self, anonymous: bool = False) -> Path:
        """On every stored result, with what the instructor has since settled in formgrader."""
        path = self.path / "reports" / ("class-anonymous.html" if anonymous else "class.html")
        results = []
        with self._transaction(write=False) as session:
            for result in self._stored:
                entry = database.find_entry(session, result.student, result.assignment)
                results.append(grades.as_reviewed(entry, result) if entry else result)
            write_atomically(path, class_report(results, anonymous))
        return path

    @contextlib.contextmanager
    def _transaction(self, write: bool = True) -> Iterator[Session]:
        errors = database.storage_errors(self.path)
        with errors, database.transaction(self._gradebook, write) as session:
            yield session

    def _describe(self, assignment: str, masters: dict[str, Master]) -> None:
        with self._transaction() as session:
            assignments.describe(session, self._layout.nbgrader.course_id, assignment, masters)
            self._deadlines.apply_to_assignment(database.find_assignment(session, assignment))
        with database.storage_errors(self.path):
            self._deadlines.remember()
        self._masters[assignment] = masters

    def _masters_of(self, assignment: str) -> dict[str, Master]:
        if assignment not in self._masters:
            if not (masters := read_masters(self._layout, assignment)):
                raise InputError(f"{self._layout.source(assignment)} holds no notebook.")
            self._describe(assignment, masters)
        return self._masters[assignment]

    def _restored(self, submission: Submission) -> dict[str, Notebook]:
        return {
            name: restore(notebook, master, keep_edits=True)
            for name, master in self._masters_of(submission.assignment).items()
            if (notebook := _read(submission, name))
        }

    def _write_autograded(
        self,
        result: SubmissionResult,
        submission: Submission,
        notebooks: Mapping[str, Notebook],
        entry: api.SubmittedAssignment,
    ) -> None:
        masters, config = self._masters[result.assignment], self._layout.config
        shown = {
            name: graded_notebook(name, notebook, masters[name], result, config)
            for name, notebook in notebooks.items()
            if not ordinary.is_missing(notebook)
        }
        folders.write_autograded(self._layout, submission, shown, entry.timestamp)

    def _supersede_unmatched(self, result: SubmissionResult) -> None:
        """A file that an earlier run couldn't place is taken to be what has now been handed in."""
        if not result.assignment:
            self._unmatched_now.add(result.student)
        elif result.student not in self._unmatched_now:
            replaced.remove(self.path, self._layout.result(result.student, ""))
            self._layout.report(result.student, "").unlink(missing_ok=True)


def _read(submission: Submission, name: str) -> Notebook | None:
    path = submission.notebooks.get(name)
    return read_notebook(path)[0] if path else None


def _lock(root: Path) -> filelock.AcquireReturnProxy:
    """The system drops it when the process ends, however that happens."""
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file. The course must be a folder.")
    (root / ".autograder").mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(root / ".autograder" / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another autograder command is using {root}. Wait for it to finish, or stop it."
        ) from None
