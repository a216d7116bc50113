"""An ordinary nbgrader course directory, as the grader reads and writes it."""

import contextlib
import json
import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from nbgrader import api
from sqlalchemy.orm import Session

from autograder import bundled
from autograder.course.final import Final, Mark
from autograder.course.history import History, Pick
from autograder.course.incoming import Incoming
from autograder.course.layout import CONFIG_FILE, CONFIG_TEMPLATE, Layout
from autograder.course.locks import holding
from autograder.course.people import Member, Roll
from autograder.course.scores import Key, Scoring, names_of
from autograder.course.settings import SETTINGS_FILE, SETTINGS_TEMPLATE, read_settings
from autograder.course.store import Store
from autograder.errors import InputError, Say
from autograder.files import write_atomically, write_if_changed
from autograder.gradebook import database, grades, students
from autograder.gradebook.sources import Sources
from autograder.tasks.catalog import Folder
from autograder.tasks.notebooks import files_beside
from autograder.tasks.plans import AssignmentPlan, plan_assignment
from autograder.text import printable
from autograder.trees import digest
from autograder.workflows import migration as upgrade

LOG_FILE = "autograder.log"
Known = Mapping[str, Collection[str]]
"""By assignment, the ids of its tasks."""

_log = logging.getLogger("autograder")


class Course:
    """Get one from `Course.open`, and use it from one thread. See docs/course-directory.md."""

    def __init__(self, layout: Layout, gradebook: api.Gradebook, known: Known, say: Say) -> None:
        self.path, self.layout, self.say = layout.root, layout, say
        self._gradebook = gradebook
        self.store = Store(layout)
        self.sources = Sources(layout, self._transaction)
        self.assignments = self._with_earlier(known)
        self.settings = read_settings(layout.root, self.assignments)

    @classmethod
    @contextlib.contextmanager
    def open(
        cls,
        path: Path,
        known: Known,
        say: Say = lambda text: None,
        create: bool = True,
        briefly: bool = False,
    ) -> Iterator["Course"]:
        """Creates what is missing, and keeps other commands out. All that is said is logged.

        `briefly` is for the server: a command waits for it to close the course, and isn't refused.
        """
        root = Path(path).resolve()
        if not create and not any((root / name).exists() for name in (CONFIG_FILE, "gradebook.db")):
            raise InputError(f"{path} is not a course: it has no gradebook. Grade first.")

        def say_and_log(text: str) -> None:
            _log.info(printable(text))
            say(text)

        with database.storage_errors(root), contextlib.ExitStack() as stack:
            stack.enter_context(holding(root, briefly))
            stack.enter_context(_logging_to(root / LOG_FILE))
            for name, text in ((CONFIG_FILE, CONFIG_TEMPLATE), (SETTINGS_FILE, SETTINGS_TEMPLATE)):
                # A course.toml under a wrong name is refused below, and not hidden by a new one.
                if not any(other.name.lower() in (name, f"{name}.txt") for other in root.iterdir()):
                    write_atomically(root / name, text)
            upgrade.upgrade_config(root)
            layout = Layout.read(root)
            gradebook = stack.enter_context(database.open_gradebook(layout))
            course = cls(layout, gradebook, known, say_and_log)
            for warning in () if briefly else course.settings.warnings:
                course.say(f"Warning: {warning}")
            if not upgrade.is_current(layout):
                with course._transaction() as session:
                    upgrade.upgrade(session, layout, course.store, course.sources, course.say)
                course.finals()
                upgrade.mark_current(layout)
            Incoming(layout).move_into_attempts()
            yield course

    def plan(self, folder: Folder) -> AssignmentPlan:
        """A timed assignment with this course's points and targets."""
        tasks = self.settings.of(folder.id).tasks
        changes = {id: task.model_dump(exclude_none=True) for id, task in tasks.items()}
        return plan_assignment(folder, changes)

    def install(self, folder: Folder) -> AssignmentPlan:
        """Puts a timed assignment into the course."""
        plan = self.plan(folder)
        memo = self.layout.bookkeeping / "hidden-cases" / plan.id
        if any(task.hidden for task in plan.tasks):
            write_if_changed(memo, str(folder.private))
        elif memo.exists() and folder.private_file("").is_relative_to(bundled.SOLUTIONS):
            raise InputError(
                f"This course grades {plan.id} with the hidden cases in {memo.read_text()}. "
                "Give its private folder with --solutions."
            )
        self.sources.install(plan, files_beside(plan.code, plan.release))
        self.finals(())  # For its due date.
        write_if_changed(self.layout.installed / plan.id, digest(plan.keys, plan.code.digest))
        return plan

    def release(self, assignment: str) -> None:
        """The server shows it to students from now on, unless course.toml says when it opens."""
        write_atomically(self.layout.released / assignment, "")

    def everyone(self) -> list[Key]:
        """Each student with each assignment, whether they have handed it in or not."""
        stored = set(self.store.keys())
        with self._transaction(write=False) as session:
            ids = {id for (id,) in session.query(api.Student.id)} | {id for id, _ in stored}
            names = [name for (name,) in session.query(api.Assignment.name)]
        return sorted(stored | {(id, name) for id in ids for name in names})

    def histories(self) -> list[History]:
        return [self.store.history(*key) for key in self.store.keys()]  # noqa: SIM118

    def histories_of(self, student: str, assignment: str | None) -> list[History]:
        """One student's, however the id is spelled. Raises InputError if there is none."""
        everyone = self.histories()
        id = self.roll(everyone).find(student)
        own = [history for history in everyone if history.student == id and history.assignment]
        if not (own := [history for history in own if assignment in (None, history.assignment)]):
            which = f" for {assignment}" if assignment else ""
            raise InputError(f"There is no submission of {student}{which} in {self.path}.")
        return own

    def roll(self, histories: Collection[History]) -> Roll:
        with self._transaction(write=False) as session:
            return Roll(students.members(session), histories)

    def add_students(self, members: Collection[Member]) -> None:
        """Adds them to the gradebook, or fills in what it knows of them."""
        with self._transaction() as session:
            for member in members:
                students.describe(session, member)

    def finals(self, keys: Collection[Key] | None = None, restore: bool = False) -> list[Final]:
        """The scores to give out: everyone's, or only these. Says each settled one that changes."""
        with self._transaction() as session:
            scoring = Scoring(session, self.layout, self.settings, self.store, self.sources)
            finals = scoring.everyone() if keys is None else scoring.some(keys, restore)
        for change in scoring.commit_files():
            self.say(change)
        if keys is None:
            self._warn_of_unused_extensions(finals)
        return finals

    def pick(self, history: History, number: int | None) -> None:
        """Makes that attempt count. None lets the course's policy choose again."""
        pick = Pick(number, max(own.found_at for own in history.attempts)) if number else None
        self.store.decide(history, replace(history.decisions, pick=pick))
        _log.info("Picked attempt %s of %r in %s.", number, history.student, history.assignment)

    def extend(self, key: Key, extension: timedelta) -> None:
        """The longer of this and one in course.toml applies."""
        history = self.store.history(*key)
        self.store.decide(history, replace(history.decisions, extension=extension))
        _log.info("Gave %r an extension of %s in %s.", key[0], extension, key[1])

    def grade_by_hand(self, key: Key, mark: Mark, score: float | None, comment: str | None) -> None:
        """As formgrader does. A comment of None is left as it is."""
        with self._transaction() as session:
            grades.enter(database.find_entry(session, *key), mark, score, comment)
        _log.info("Gave %r the score %s for %s in %s.", key[0], score, mark.cell, key[1])

    @contextlib.contextmanager
    def _transaction(self, write: bool = True) -> Iterator[Session]:
        errors = database.storage_errors(self.path)
        with errors, database.transaction(self._gradebook, write) as session:
            yield session

    def _with_earlier(self, known: Known) -> Known:
        """With those of earlier commands, so that the settings mean the same to every command."""
        memo = self.layout.bookkeeping / "assignments.json"
        timed = json.loads(memo.read_bytes()) if memo.exists() else {}
        timed |= {id: list(tasks) for id, tasks in known.items()}
        write_if_changed(memo, json.dumps(timed))
        with self._transaction(write=False) as session:
            others = [row.name for row in session.query(api.Assignment)]
        return {name: [] for name in (*others, *self.layout.source_assignments())} | timed

    def _warn_of_unused_extensions(self, finals: list[Final]) -> None:
        for assignment, rules in self.settings.assignments.items():
            own = [final for final in finals if final.assignment == assignment]
            if any(final.attempts or final.marks.cells for final in own):
                names = {name for final in own for name in names_of(final)}
                for name in (name for name in rules.extensions if name.casefold() not in names):
                    self.say(
                        f"Warning: the extension for {name} in {assignment} matches no student."
                    )


@contextlib.contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    _log.setLevel(logging.INFO)
    _log.propagate = False
    logging.raiseExceptions = False  # On a full disk, closing the log raises the error once.
    _log.addHandler(handler)
    try:
        yield
    except Exception:
        _log.exception("The command stopped.")
        raise
    finally:
        _log.removeHandler(handler)
        handler.close()
