"""A small assignment of our kind, and results for it that are stored without any grading."""

import csv
import io
import json
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from nbgrader.api import Gradebook

from autograder.course.attempts import Attempt, Submission
from autograder.course.entries import Description, Grading
from autograder.course.grading import graded_cells, written_answers
from autograder.course.receiving import receive
from autograder.lms import exports
from autograder.notebooks.records import Master
from autograder.notebooks.release import release_notebook
from autograder.results import Status, SubmissionResult, TaskResult
from autograder.trees import digest
from autograder.workflows.session import open_course

LAB = "03-train-on-batch"
STARTER = "def make_trainer(model):\n    return slow_loop(model)"
SOLUTION = "### BEGIN SOLUTION\nmake_trainer = the_reference_answer\n### END SOLUTION"


def marks(grade_id, **flags):
    plain = {"schema_version": 3, "grade": False, "solution": False, "locked": False}
    return {"nbgrader": plain | {"grade_id": grade_id} | flags}


def notebook_of(*cells):
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
    return new_notebook(cells=list(cells), metadata={"kernelspec": kernel})


def source(points=6, question=True, tasks=("fast_steps", "serving")):
    """6 + 4 autograded points, and 2 for a written answer."""
    cells = [new_code_cell("import math", metadata=marks("setup", locked=True))]
    for task in tasks:
        worth = points if task == "fast_steps" else 4
        cells += [
            new_code_cell(f"{STARTER}\n\n{SOLUTION}", metadata=marks(task, solution=True)),
            new_code_cell(
                f"from autograder import check\n\ncheck({task!r}, make_trainer)",
                metadata=marks(f"check_{task}", grade=True, locked=True, points=worth),
            ),
        ]
    if question:
        written = marks("why", grade=True, solution=True, points=2)
        cells.append(new_markdown_cell("Because of tracing.", metadata=written))
    return notebook_of(*cells)


@contextmanager
def opened(path, say=lambda text: None, create=True):
    """Gives the session."""
    with open_course(path, None, say, create) as session:
        yield session


def install(session, **changes):
    made = source(**changes)
    release = release_notebook(made)
    session.course.describe(LAB, Description(graded_cells({LAB: release}), version="1"))
    session.copies.sources.install(SimpleNamespace(id=LAB, source=made, release=release), {})
    session.copies.gradebook.describe(LAB, {LAB: Master(release, release)})


def hand_in(course, result, code="make_trainer = mine", written=None, added=None):
    facts = {key: getattr(result, key) for key in ("name", "lms_id", "submitted_at", "marked_late")}
    if result.status == Status.REFUSED:
        attempt = Attempt("mine.ipynb", refusal=result.message, **facts)
        return Submission(result.student, result.assignment, attempt)
    notebook = nbformat.read(course.path / "release" / LAB / f"{LAB}.ipynb", 4)
    notebook.cells[1].source = code
    if written:
        notebook.cells[-1].source = written
    if added:
        notebook.cells.insert(1, new_code_cell(added))
    path = course.path.parent / "mine.ipynb"
    path.write_text(json.dumps(notebook))
    work = digest(code, result.key, result.submitted_at)
    attempt = Attempt("mine.ipynb", work, "", work, work, **facts)
    return Submission(result.student, LAB, attempt, {f"{LAB}.ipynb": path}, (LAB,))


def graded(student, first=6.0, second=4.0, **fields):
    tasks = (
        TaskResult("fast_steps", first > 0, first, 6.0, "About the first."),
        TaskResult("serving", second > 0, second, 4.0, "About the second."),
    )
    result = SubmissionResult(student, LAB, Status.GRADED, "", (), first + second, 12.0, tasks, 2.0)
    return replace(result, **{"key": f"{first} {second}"} | fields)


def inconclusive(student, **fields):
    first, second = graded(student, 2.0).tasks
    tasks = (replace(first, needs_review=True, message="Too close to call."), second)
    unsure = {"status": Status.NEEDS_REVIEW, "score": None}
    return graded(student, tasks=tasks, **unsure | fields)


def refused(student, assignment=LAB, **fields):
    result = SubmissionResult(student, assignment, Status.REFUSED, "It is empty.", (), None, 12.0)
    return replace(result, **fields)


def store(session, result, origin="inbox", **work):
    """Returns the final score."""
    course = session.course
    ((key, (number,)),) = receive(course, [hand_in(course, result, **work)], origin).items()
    history = course.history(*key)
    if result.status != Status.REFUSED and not history.grading(number):
        written = written_answers(
            course.notebooks(history, number), session.copies.sources.read(LAB)
        )
        course.add_result(key, Grading(number, result, {}, written=written))
    session.write_copies([key])
    return course.final(key)


def build(path, *results):
    with opened(path) as session:
        install(session)
        for result in results:
            store(session, result)
    return path


def finals(session):
    session.write_copies()
    return [session.course.final(key) for key in session.course.everyone()]


def export(path, *arguments, **options):
    with opened(path, create=False) as session:
        session.write_copies()
        return exports.export(session.course, exports.ExportRequest(*arguments, **options))


def gradebook(path):
    return Gradebook(f"sqlite:///{path / 'gradebook.db'}")


def grade_by_hand(path, student, cell, score=None):
    """What formgrader does when a score is typed in. None only clears the flag."""
    with gradebook(path) as book:
        grade = book.find_grade(cell, LAB, LAB, student)
        grade.manual_score, grade.needs_manual_grade = score, False
        book.db.commit()


def rows(text, key="student", **dialect):
    reader = csv.DictReader(io.StringIO(text.removeprefix("\ufeff")), **dialect)
    return {row[key]: row for row in reader}


def scores(path):
    return {student: row["score"] for student, row in rows(export(path, "csv").text).items()}
