"""Showing one attempt in the gradebook, around whatever a person has entered there."""

from collections.abc import Collection, Mapping
from datetime import UTC

from nbgrader import api, utils
from sqlalchemy.orm import Session

from autograder.course.final import Final, Mark, Marks
from autograder.gradebook.assignments import complete
from autograder.gradebook.ordinary import is_missing
from autograder.gradebook.students import split_name
from autograder.notebooks.records import CHECK_PREFIX, Notebook
from autograder.results import TaskResult


def task_for(tasks: Collection[TaskResult], notebook: str, grade_id: str) -> TaskResult | None:
    by_id = {task.id: task for task in tasks}
    names = (f"{notebook}/{grade_id}", grade_id, grade_id.removeprefix(CHECK_PREFIX))
    return next((by_id[name] for name in names if name in by_id), None)


def _is_by_hand(grade: api.Grade) -> bool:
    cell = grade.cell
    answers = {answer.name for answer in cell.notebook.solution_cells}
    return isinstance(cell, api.TaskCell) or cell.name in answers


def read_marks(entry: api.SubmittedAssignment, tasks: Collection[TaskResult]) -> Marks:
    """`tasks` are those that we last wrote there."""
    cells, foreign = [], False
    for row in entry.notebooks:
        for grade in sorted(row.grades, key=lambda grade: grade.cell.name):
            by_hand = _is_by_hand(grade)
            task = None if by_hand else task_for(tasks, row.name, grade.cell.name)
            if not by_hand and grade.auto_score is not None:
                foreign |= grade.auto_score != (task and task.score)
            cells.append(
                Mark(
                    row.name,
                    grade.cell.name,
                    grade.cell.max_score,
                    task.id if task else "",
                    by_hand,
                    grade.auto_score,
                    grade.manual_score,
                    grade.extra_credit or 0.0,
                    bool(grade.needs_manual_grade),
                )
            )
    everything = (comment for row in entry.notebooks for comment in row.comments)
    comments = sorted((c.cell.name, c.manual_comment) for c in everything if c.manual_comment)
    timestamp = entry.timestamp and entry.timestamp.replace(tzinfo=UTC)
    return Marks(tuple(cells), tuple(comments), timestamp, foreign)


def new_entry(
    session: Session, assignment: api.Assignment, student: str, name: str
) -> api.SubmittedAssignment:
    known = session.get(api.Student, student) or api.Student(id=student)
    if name and not (known.first_name or known.last_name):
        known.first_name, known.last_name = split_name(name)
    entry = api.SubmittedAssignment(student=known, assignment=assignment)
    session.add(entry)
    return entry


def show(
    session: Session,
    entry: api.SubmittedAssignment,
    tasks: Collection[TaskResult],
    notebooks: Mapping[str, Notebook],
    manual: Mapping[str, float | None],
    is_other_work: bool,
) -> None:
    """`manual` replaces the manual scores of those tasks. The others stay in force.

    If this `is_other_work` than they were given for, they are flagged for another look.
    """
    complete(session, entry)
    for row in entry.notebooks:
        notebook = notebooks.get(row.name)
        missing = notebook is not None and is_missing(notebook)
        untouched = {
            cell.metadata.nbgrader.grade_id
            for cell in (notebook.cells if notebook else ())
            if utils.is_solution(cell)
            and cell.metadata.nbgrader.get("checksum") == utils.compute_checksum(cell)
        }
        for comment in row.comments:
            comment.auto_comment = "No response." if comment.cell.name in untouched else None
        for grade in row.grades:
            task = None if _is_by_hand(grade) else task_for(tasks, row.name, grade.cell.name)
            if task:
                grade.auto_score = task.score
            else:
                is_blank = _is_by_hand(grade) and (missing or grade.cell.name in untouched)
                grade.auto_score = 0.0 if is_blank else None
            if task and task.id in manual:
                grade.manual_score, grade.needs_manual_grade = manual[task.id], False
            elif grade.manual_score is not None and is_other_work:
                grade.needs_manual_grade = True
            if grade.manual_score is None:
                grade.needs_manual_grade = task.needs_review if task else grade.auto_score is None
    session.flush()


def enter(
    entry: api.SubmittedAssignment, mark: Mark, score: float | None, comment: str | None
) -> None:
    """Without a score, the automatic one is in force again."""
    row = next(row for row in entry.notebooks if row.name == mark.notebook)
    grade = next(grade for grade in row.grades if grade.cell.name == mark.cell)
    grade.manual_score = score
    grade.needs_manual_grade = score is None and (mark.auto is None or mark.flagged)
    for own in row.comments:
        if own.cell.name == mark.cell and comment is not None:
            own.manual_comment = comment or None


def write_lateness(entry: api.SubmittedAssignment, final: Final) -> None:
    """So that stock nbgrader arrives at the same final score."""
    entry.timestamp = utils.parse_utc(final.lateness.submitted_at)
    # nbgrader would add an extension to a missing due date, and crash.
    entry.extension = final.deadline.extension if final.deadline.due else None
    for row in entry.notebooks:
        row.late_submission_penalty = final.penalties.get(row.name)
