"""A small assignment of our kind, and what the grader would make of answers to it."""

import csv
import io
from dataclasses import replace

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from nbgrader.api import Gradebook

from autograder.course.directory import Course
from autograder.course.settings import read_settings
from autograder.exports.scores import export
from autograder.intake.records import AssignmentSettings, Submission
from autograder.results import Status, SubmissionResult, TaskResult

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


def install(course, **changes):
    course.install(
        LAB, source(**changes), read_settings(course.path).get(LAB, AssignmentSettings())
    )


def hand_in(course, student, code="make_trainer = mine", written=None, **fields):
    notebook = nbformat.read(course.path / "release" / LAB / f"{LAB}.ipynb", 4)
    notebook.cells[1].source = code
    if written:
        notebook.cells[-1].source = written
    path = course.path.parent / "inbox" / f"{student} (1).ipynb"
    path.parent.mkdir(exist_ok=True)
    nbformat.write(notebook, path)
    return Submission(student, LAB, {LAB: path}, **fields)


def graded(student, first=6.0, second=4.0, **fields):
    tasks = (
        TaskResult("fast_steps", first > 0, first, 6.0, "About the first."),
        TaskResult("serving", second > 0, second, 4.0, "About the second."),
    )
    result = SubmissionResult(student, LAB, Status.GRADED, "", (), first + second, 12.0, tasks, 2.0)
    return replace(result, **{"key": f"{first} {second}"} | fields)


def inconclusive(student, **fields):
    first, second = graded(student, 2.0).tasks
    tasks = (replace(first, needs_review=True), second)
    unsure = {"status": Status.NEEDS_REVIEW, "message": "Too close to call.", "score": None}
    return graded(student, tasks=tasks, **unsure | fields)


def refused(student, assignment=LAB, **fields):
    result = SubmissionResult(student, assignment, Status.REFUSED, "It is empty.", (), None, 12.0)
    return replace(result, **fields)


def store(course, result, **work):
    if result.status == Status.REFUSED:
        course.record(result, Submission(result.student, result.assignment, refusal=result.message))
    else:
        course.record(result, hand_in(course, result.student, **work))


def build(path, *results):
    with Course.open(path) as course:
        install(course)
        for result in results:
            store(course, result)
    return path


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
