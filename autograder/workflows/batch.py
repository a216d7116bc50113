"""A class -> results: store the attempts, grade what needs it, and publish each student's score."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from autograder.course.directory import LOG_FILE, Course
from autograder.course.final import Final
from autograder.course.grading import OrdinaryWork, Pending, TimedWork, Work
from autograder.course.scores import Key
from autograder.errors import InputError, Say
from autograder.results import Runner
from autograder.runners.devices import DeviceLock
from autograder.runners.jobs import Graded
from autograder.runners.pool import Runners
from autograder.tasks.catalog import Catalog, private_folders
from autograder.workflows.copies import publish, publish_student
from autograder.workflows.intake import Wanted, stored_work, take_in
from autograder.workflows.orders import Order
from autograder.workflows.running import outcome, runners_for

Progress = Callable[[Final, int, int, bool], None]
"""Gets each student's score, its number, the number of all, and whether all was there already."""


class _Batch:
    def __init__(
        self, course: Course, works: dict[str, Work], runners: Runners, start: datetime
    ) -> None:
        self._course, self._works, self._runners = course, works, runners
        self._start = start
        self._turns = DeviceLock("cpu")
        """Reading and storing take turns too, since they would disturb a timing on this host."""
        self._running: dict[Future[Graded], Pending] = {}
        self._open: Counter[Key] = Counter()
        self._runners_seen: set[str] = set()

    def finals(self, wanted: Wanted) -> Iterator[tuple[Final, bool]]:
        # One assignment after another, so that its baselines stay warm.
        for key in sorted(wanted, key=lambda key: key[::-1]):
            with self._turns.shared():
                work, history = self._works.get(key[1]), self._course.store.history(*key)
                pending = work.pending(history, forced=wanted[key]) if work else []
            self._open[key] = len(pending)
            if not pending:
                is_new = any(own.found_at >= self._start for own in history.attempts)
                yield self._published(key), bool(work) and not is_new
            for each in pending:
                # One more than can run, so that no runner waits, and memory stays flat.
                yield from self._collect(until=self._runners.capacity())
                self._running[self._runners.submit(each.job)] = each
        yield from self._collect(until=0)

    def _collect(self, until: int) -> Iterator[tuple[Final, bool]]:
        while len(self._running) > until:
            for future in wait(self._running, timeout=5, return_when=FIRST_COMPLETED).done:
                pending = self._running.pop(future)
                key = pending.history.student, pending.history.assignment
                graded = outcome(future, key)
                self._introduce(graded.runner)
                with self._turns.shared():
                    self._works[key[1]].store(pending, graded)
                self._open[key] -= 1
                if not self._open[key]:
                    yield self._published(key), False
            if self._running:
                self._runners.capacity()  # It notices when all runners have gone.

    def _introduce(self, runner: Runner | None) -> None:
        if runner is None:
            return
        line = f"Graded on {runner.host} ({runner.hardware}). Protection: {runner.containment}."
        if line not in self._runners_seen:
            self._runners_seen.add(line)
            self._course.say(line)

    def _published(self, key: Key) -> Final:
        with self._turns.shared():
            (final,) = self._course.finals([key], restore=True)
            publish_student(self._course, final)
            return final


def _works(
    order: Order, course: Course, catalog: Catalog, assignments: set[str]
) -> tuple[dict[str, Work], list[InputError]]:
    """One assignment that can't be graded doesn't stop the others."""
    works: dict[str, Work] = {}
    errors = []
    for id in sorted(assignments - {""}):
        try:
            if id in catalog.folders or id in catalog.problems:
                works[id] = TimedWork(course, order, course.install(catalog.find(id)))
            else:
                works[id] = OrdinaryWork(course, order, id)
        except InputError as error:
            errors.append(error)
    return works, errors


def _start_early(runners: Runners, catalog: Catalog, order: Order) -> None:
    """If only one framework can be needed, it is imported while the submissions are read."""
    own = [folder.name for folder in private_folders(order.solutions)]
    folders = filter(
        None, map(catalog.folders.get, [order.assignment] if order.assignment else own)
    )
    frameworks = {task.runs_on for folder in folders for task in folder.assignment.tasks}
    if len(frameworks) == 1:
        with suppress(InputError):  # It may turn out not to be needed.
            runners.expect(frameworks.pop())


def grade_class(order: Order, say: Say, progress: Progress) -> list[Final]:
    """The final score of each student and assignment that `order` covers."""
    if not (source := order.submissions or order.course).exists():
        raise InputError(f"{source} does not exist.")
    catalog, start = Catalog.read(order.solutions), datetime.now(UTC)
    with ExitStack() as stack:
        workspace = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="autograder-")))
        runners = stack.enter_context(runners_for(order, workspace, say))
        _start_early(runners, catalog, order)
        course = stack.enter_context(Course.open(order.course, catalog.task_ids(), say))
        wanted = (take_in if order.submissions else stored_work)(order, course, catalog, workspace)
        works, errors = _works(order, course, catalog, {id for _, id in wanted})
        if order.submissions:  # What has changed has changed for the rest of the class too.
            others = (h for h in course.histories() if h.assignment in works)
            stale = [
                h
                for h in others
                if (h.student, h.assignment) not in wanted and works[h.assignment].pending(h, ())
            ]
            wanted = {**wanted, **{(h.student, h.assignment): () for h in stale}}
        batch = _Batch(course, works, runners, start)
        for number, (final, unchanged) in enumerate(batch.finals(wanted), 1):
            progress(final, number, len(wanted), unchanged)
        finals = [final for final in publish(course) if (final.student, final.assignment) in wanted]
        tasks = [task for final in finals for task in final.tasks]
        notes = {(task.id, task.speed.note) for task in tasks if task.speed and task.speed.note}
        log = f"See {course.path / LOG_FILE}."
        faults = {(t.id, f"{t.private_detail} {log}") for t in tasks if t.failure == "grader"}
        for id, note in sorted(notes | faults):
            course.say(f"{id}: {note}")
        if errors:
            raise InputError(" ".join(map(str, errors)))
        say(f"Reports: {course.layout.class_report()}, which links to each student's page.")
    return finals
