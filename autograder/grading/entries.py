"""One submission's way through the grader: to a job, and from the job's outcome to a result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from autograder.course.directory import Course
from autograder.course.ordinary import score_ordinary
from autograder.engine import scoring
from autograder.engine.trial import new_seed
from autograder.errors import InputError
from autograder.grading.plans import AssignmentPlan
from autograder.intake.programs import programs
from autograder.intake.records import Submission
from autograder.notebooks.reading import read_notebook
from autograder.results import Status, SubmissionResult, TaskResult
from autograder.runners.jobs import Graded, Job, digest
from autograder.sandbox.watch import Limits


@dataclass(frozen=True)
class Entry:
    submission: Submission
    blank: SubmissionResult
    """All that is known before grading. For a refused submission, that is the result."""
    job: Job | None = None


def _blank(submission: Submission, max_score: float, manual_points: float) -> SubmissionResult:
    return SubmissionResult(
        submission.student,
        submission.assignment,
        Status.REFUSED,
        submission.refusal,
        submission.warnings,
        score=None,
        max_score=max_score,
        manual_points=manual_points,
        name=submission.name,
        lms_id=submission.lms_id,
        file=submission.file,
        attempts=submission.attempts,
        submitted_at=submission.submitted_at,
        marked_late=submission.marked_late,
    )


def _warned(blank: SubmissionResult, warnings: Sequence[str], key: str) -> SubmissionResult:
    return replace(blank, warnings=tuple(dict.fromkeys([*blank.warnings, *warnings])), key=key)


def entry_for(submission: Submission, plan: AssignmentPlan, limits: Limits) -> Entry:
    blank = _blank(submission, plan.max_score, plan.manual_points)
    if submission.refusal:
        return Entry(submission, blank)
    try:
        notebook, warnings = read_notebook(submission.notebooks[submission.assignment])
    except InputError as error:
        return Entry(submission, replace(blank, message=str(error)))
    answers, more = programs(notebook, plan.handout)
    warnings += more
    if not any(task.hidden for task in plan.tasks):
        warnings += ("Only public cases were tried: the solutions folder has no cases.toml.",)
    key = digest(plan.digest, [cell.source for cell in notebook.cells], answers)
    job = Job(new_seed(), limits, tuple((task, answers[task.id]) for task in plan.tasks))
    return Entry(submission, _warned(blank, warnings, key), job)


def ordinary_entry_for(submission: Submission, course: Course, limits: Limits) -> Entry:
    if not submission.assignment:
        return Entry(submission, _blank(submission, 0.0, 0.0))
    _, *points = score_ordinary(course.prepare(replace(submission, notebooks={})))
    blank = _blank(submission, *points)
    if submission.refusal:
        return Entry(submission, blank)
    try:
        notebooks = course.prepare(submission)
    except InputError as error:
        return Entry(submission, replace(blank, message=str(error)))
    files = {name: path.read_bytes() for name, path in course.support_files(submission).items()}
    cells = [(c.source, c.metadata.get("nbgrader")) for n in notebooks.values() for c in n.cells]
    key = digest(cells, *(part for item in sorted(files.items()) for part in item))
    return Entry(submission, _warned(blank, (), key), Job(new_seed(), limits, (), notebooks, files))


def _with_tasks(entry: Entry, tasks: tuple[TaskResult, ...], fault: str = "") -> SubmissionResult:
    undecided = [task for task in tasks if task.needs_review]
    faults = [f"The grader failed: {fault}"] if fault else []
    reasons = [*faults, *(f"{task.id}: {task.message}" for task in undecided)]
    result = replace(entry.blank, tasks=tasks)
    if not reasons:
        result = replace(result, score=float(sum(task.score for task in tasks)))
    if fault or any(task.failure == "grader" for task in tasks):
        result = replace(result, key="")  # So that the next run tries again.
    message = " ".join([*reasons, entry.submission.doubt]).strip()
    return replace(
        result, status=Status.NEEDS_REVIEW if message else Status.GRADED, message=message
    )


def result_of(entry: Entry, graded: Graded) -> SubmissionResult:
    assert entry.job
    tasks = score_ordinary(graded.executed)[0] if graded.executed else graded.tasks
    if graded.fault:
        tasks = tuple(scoring.fault(plan.task, graded.fault) for plan, _ in entry.job.answers)
    result = _with_tasks(entry, tasks, graded.fault)
    return replace(result, graded_at=datetime.now(UTC), seed=entry.job.seed, runner=graded.runner)


def carried_over(entry: Entry, stored: SubmissionResult) -> SubmissionResult:
    """The stored outcome of the same work, under what is now known of its name and date."""
    result = _with_tasks(entry, stored.tasks)
    return replace(result, graded_at=stored.graded_at, seed=stored.seed, runner=stored.runner)


def as_first_found(submission: Submission, stored: SubmissionResult | None) -> Submission:
    """The course's own copy of a submission doesn't say what the LMS download did."""
    if stored is None:
        return submission
    if stored.status is Status.REFUSED and stored.file != submission.file:
        # The copy is of an earlier attempt, which the refused one has replaced.
        submission = replace(submission, notebooks={}, refusal=stored.message)
    kept = ("name", "lms_id", "file", "attempts", "marked_late")
    return replace(submission, **{field: getattr(stored, field) for field in kept})
