"""Putting one result into the gradebook, around whatever a person has entered there."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from nbgrader import api, utils
from sqlalchemy.orm import Session

from autograder.course.gradebook.assignments import complete
from autograder.course.gradebook.database import find_assignment, find_entry
from autograder.course.ordinary import is_missing
from autograder.gradebook.masters import CHECK_PREFIX
from autograder.intake.records import Notebook
from autograder.report import printable
from autograder.results import Status, SubmissionResult, TaskResult


def task_for(result: SubmissionResult, notebook: str, grade_id: str) -> TaskResult | None:
    tasks = {task.id: task for task in result.tasks}
    names = (f"{notebook}/{grade_id}", grade_id, grade_id.removeprefix(CHECK_PREFIX))
    return next((tasks[name] for name in names if name in tasks), None)


def grades_of(entry: api.SubmittedAssignment) -> list[api.Grade]:
    return [grade for notebook in entry.notebooks for grade in notebook.grades]


def is_by_hand(grade: api.Grade) -> bool:
    cell = grade.cell
    answers = {answer.name for answer in cell.notebook.solution_cells}
    return isinstance(cell, api.TaskCell) or cell.name in answers


def is_open(grade: api.Grade) -> bool:
    """Whether it waits for a person: any manual score settles it, as does clearing its flag."""
    return grade.manual_score is None and (grade.auto_score is None or grade.needs_manual_grade)


def save(
    session: Session, result: SubmissionResult, notebooks: Mapping[str, Notebook], changed: bool
) -> api.SubmittedAssignment:
    """`changed` work has its manual grades flagged for another look. They stay in force."""
    entry = find_entry(session, result.student, result.assignment)
    if entry is None:
        student = session.get(api.Student, result.student) or api.Student(id=result.student)
        assignment = find_assignment(session, result.assignment)
        entry = api.SubmittedAssignment(student=student, assignment=assignment)
        session.add(entry)
    complete(session, entry)
    if result.name and not (entry.student.first_name or entry.student.last_name):
        entry.student.first_name, entry.student.last_name = _split_name(result.name)
    # A resubmission without a time is no earlier than the attempt that it replaces.
    entry.timestamp = utils.parse_utc(result.submitted_at) or entry.timestamp
    for row in entry.notebooks:
        _save_notebook(row, result, notebooks.get(row.name), changed)
    if result.status == Status.NEEDS_REVIEW and not any(task.needs_review for task in result.tasks):
        # The doubt is about the whole. One flag holds it back, so one entry settles it.
        grades = {task.id: grade for grade, task in _graded_tasks(entry, result)}
        tests = (grades[task.id] for task in result.tasks if task.id in grades)
        if first := next((grade for grade in tests if grade.manual_score is None), None):
            first.needs_manual_grade = True
    session.flush()
    return entry


def withdraw(entry: api.SubmittedAssignment) -> None:
    """For a refused submission: no automatic score is left, and manual ones wait for the next."""
    for grade in grades_of(entry):
        grade.auto_score = None
        grade.needs_manual_grade = True


def agrees(entry: api.SubmittedAssignment | None, result: SubmissionResult) -> bool:
    """Whether the gradebook still holds `result`, or has since been replaced or graded anew."""
    if result.status == Status.REFUSED:
        return entry is None or all(grade.auto_score is None for grade in grades_of(entry))
    return entry is not None and all(
        grade.auto_score == task.score for grade, task in _graded_tasks(entry, result)
    )


def as_reviewed(entry: api.SubmittedAssignment, result: SubmissionResult) -> SubmissionResult:
    """`result` with the decisions that the instructor has since made in formgrader."""
    if not result.tasks:
        return result
    reviewed = {
        task.id: replace(task, score=grade.score, needs_review=task.needs_review and is_open(grade))
        for grade, task in _graded_tasks(entry, result)
    }
    tasks = tuple(reviewed.get(task.id, task) for task in result.tasks)
    if any(is_open(grade) and not is_by_hand(grade) for grade in grades_of(entry)):
        return replace(result, tasks=tasks)
    score = sum(task.score for task in tasks)
    return replace(result, tasks=tasks, status=Status.GRADED, score=score)


def _graded_tasks(
    entry: api.SubmittedAssignment, result: SubmissionResult
) -> Iterator[tuple[api.Grade, TaskResult]]:
    for row in entry.notebooks:
        for grade in row.grades:
            if not is_by_hand(grade) and (task := task_for(result, row.name, grade.name)):
                yield grade, task


def _save_notebook(
    row: api.SubmittedNotebook, result: SubmissionResult, notebook: Notebook | None, changed: bool
) -> None:
    missing = notebook is not None and is_missing(notebook)
    untouched = {
        cell.metadata.nbgrader.grade_id
        for cell in (notebook.cells if notebook else ())
        if utils.is_solution(cell)
        and cell.metadata.nbgrader.get("checksum") == utils.compute_checksum(cell)
    }
    for comment in row.comments:
        comment.auto_comment = "No response." if comment.name in untouched else None
    for grade in row.grades:
        if is_by_hand(grade):
            score, doubtful = (0.0 if missing or grade.name in untouched else None), False
        elif task := task_for(result, row.name, grade.name):
            score, doubtful = task.score, task.needs_review
        else:
            score, doubtful = None, True
        if grade.manual_score is None:
            grade.needs_manual_grade = score is None or doubtful
        elif changed:
            grade.needs_manual_grade = True
        grade.auto_score = score


def _split_name(name: str) -> tuple[str, str]:
    """nbgrader writes names into HTML and CSV unescaped, so they lose what either would act on."""
    words = re.sub(r'[<>&"\\;\s]+', " ", printable(name))
    if "," in words:
        last, _, first = words.partition(",")
    else:
        first, _, last = words.strip().rpartition(" ")
    first, last = (part.replace(",", "").lstrip("=+-@ ").strip()[:128] for part in (first, last))
    return first, last
