"""A class -> results: find the submissions, grade what is new, and store each as it finishes."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from autograder.authoring.notebooks import handout
from autograder.course.directory import Course
from autograder.course.layout import Layout
from autograder.errors import InputError
from autograder.grading import entries
from autograder.grading.entries import Entry
from autograder.grading.plans import AssignmentPlan, install
from autograder.intake.records import Submission
from autograder.results import SubmissionResult
from autograder.runners.cluster import Tls, cluster_runners
from autograder.runners.devices import DeviceChoice
from autograder.runners.jobs import Graded
from autograder.runners.pool import Runners, Say, local_runners
from autograder.runners.slot import cause_of
from autograder.runners.turns import Turns
from autograder.sandbox.watch import Limits
from autograder.submissions.finding import find_submissions
from autograder.tasks.catalog import assignments

Progress = Callable[[SubmissionResult, int, int, bool], None]
"""Gets each result, its number, the number of all, and whether it was already stored."""


@dataclass(frozen=True)
class Order:
    """What the instructor asked for."""

    submissions: Path | None
    """None for what the course has already stored."""
    course: Path
    solutions: Path
    assignment: str | None = None
    student: str | None = None
    force: bool = False
    device: DeviceChoice = DeviceChoice.AUTO
    contained: bool = True
    seconds: float | None = None
    memory_mb: int = Limits.memory_mb
    scheduler: str | None = None
    tls: Tls = field(default_factory=Tls)


def _runners(order: Order, workspace: Path, say: Say) -> AbstractContextManager[Runners]:
    if order.scheduler:
        return cluster_runners(order.scheduler, order.tls, order.device, order.contained, say)
    history = order.solutions.resolve().parent / ".git"
    private = (order.submissions or order.course, order.course, order.solutions, history, workspace)
    return local_runners(order.device, order.contained, tuple(p.resolve() for p in private), say)


def _find(order: Order, course: Course, workspace: Path, say: Say) -> list[Submission]:
    handouts = [*map(handout, assignments().values()), *course.ordinary_handouts(assignments())]
    source = order.submissions or Layout.read(course.path).submitted("_", "_").parents[1]
    found = find_submissions(source, handouts, workspace, order.assignment)
    for message in (*course.warnings, *found.skipped):
        say(message)
    wanted = [s for s in found.submissions if order.student in (None, s.student)]
    if not wanted:
        whose = f" of {order.student}" if order.student else ""
        raise InputError(f"There is no submission{whose} in {source}.")
    if order.submissions is None:
        wanted = [entries.as_first_found(s, course.stored(s.student, s.assignment)) for s in wanted]
    # One assignment after another, so that its baselines stay warm.
    return sorted(wanted, key=lambda submission: (submission.assignment, submission.student))


class _Batch:
    def __init__(
        self, order: Order, course: Course, plans: dict[str, AssignmentPlan], runners: Runners
    ) -> None:
        self.order, self.course, self.plans, self.runners = order, course, plans, runners
        self.turns = Turns("cpu")
        """Reading and storing take turns too, since they would disturb a timing on this host."""
        self.running: dict[Future[Graded], Entry] = {}

    def _entry(self, submission: Submission) -> Entry:
        plan, order = self.plans.get(submission.assignment), self.order
        seconds = order.seconds or (None if plan else self.course.cell_timeout) or Limits.seconds
        limits = Limits(seconds, order.memory_mb)
        if plan:
            return entries.entry_for(submission, plan, limits)
        return entries.ordinary_entry_for(submission, self.course, limits)

    def _settled(self, entry: Entry) -> tuple[SubmissionResult, bool] | None:
        """The result, where nothing needs to run, and whether it was already stored."""
        stored = self.course.stored(entry.blank.student, entry.blank.assignment)
        if entry.job is None:
            result = entry.blank
        elif stored and stored.key == entry.blank.key and not self.order.force:
            result = entries.carried_over(entry, stored)
        else:
            return None
        if result != stored:
            if entry.job and entry.job.notebooks:
                return None  # An ordinary notebook is stored with its outputs, so it must run.
            self.course.record(result, entry.submission)
        return result, entry.job is not None

    def _collect(self, until: int) -> Iterator[tuple[SubmissionResult, bool]]:
        while len(self.running) > until:
            for future in wait(self.running, timeout=30, return_when=FIRST_COMPLETED).done:
                entry = self.running.pop(future)
                try:
                    graded = future.result()
                except Exception as error:
                    graded = Graded(None, fault=cause_of(error))
                with self.turns.shared():
                    result = entries.result_of(entry, graded)
                    self.course.record(result, entry.submission, graded.executed or None)
                yield result, False
            if self.running:
                self.runners.capacity()  # It notices when all runners have gone.

    def results(self, submissions: list[Submission]) -> Iterator[tuple[SubmissionResult, bool]]:
        for submission in submissions:
            with self.turns.shared():
                entry = self._entry(submission)
                settled = self._settled(entry)
            if settled:
                yield settled
            elif entry.job:
                # One more than can run, so that no runner waits, and memory stays flat.
                yield from self._collect(until=self.runners.capacity())
                self.running[self.runners.submit(entry.job)] = entry
        yield from self._collect(until=0)


def grade_class(order: Order, say: Say, progress: Progress) -> list[SubmissionResult]:
    if not (source := order.submissions or order.course).exists():
        raise InputError(f"{source} does not exist.")
    order = replace(order, solutions=order.solutions.resolve())
    results: list[SubmissionResult] = []
    with ExitStack() as stack:
        workspace = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="autograder-")))
        # First, so that TensorFlow is imported while the submissions are read.
        runners = stack.enter_context(_runners(order, workspace, say))
        course = stack.enter_context(Course.open(order.course))
        submissions = _find(order, course, workspace, say)
        handed_in = {submission.assignment for submission in submissions}
        ours = [assignment for id, assignment in assignments().items() if id in handed_in]
        batch = _Batch(order, course, install(course, ours, order.solutions), runners)
        for result, unchanged in batch.results(submissions):
            results.append(result)
            progress(result, len(results), len(submissions), unchanged)
        notes = {(t.id, t.speed.note) for r in results for t in r.tasks if t.speed and t.speed.note}
        faults = {
            (t.id, t.private_detail) for r in results for t in r.tasks if t.failure == "grader"
        }
        for id, note in sorted(notes | faults):
            say(f"{id}: {note}")
        say(f"Reports: {course.write_class_report()}, and one for each student beside it.")
    return sorted(results, key=lambda result: (result.assignment, result.student))
