"""Bringing the gradebook's description of an assignment into line with its notebooks.

nbgrader's own step refuses to add or remove a cell once there are submissions, and commits cell by
cell. This one is part of a transaction, and refuses only to throw away a person's work.
"""

import json
from collections.abc import Mapping
from typing import Any

from nbgrader import api, utils
from sqlalchemy.orm import Session

from autograder.errors import InputError
from autograder.gradebook.database import find_assignment
from autograder.notebooks.records import Master, Notebook


def describe(session: Session, course_id: str, name: str, masters: Mapping[str, Master]) -> None:
    assignment = find_assignment(session, name) or api.Assignment(name, course_id=course_id)
    session.add(assignment)
    rows = {row.name: row for row in assignment.notebooks}
    for gone in rows.keys() - masters.keys():
        _describe_cells(session, rows[gone], [])
        for row in [*rows[gone].submissions, rows[gone]]:
            session.delete(row)
    for notebook_name, master in masters.items():
        row = rows.get(notebook_name) or api.Notebook(name=notebook_name, assignment=assignment)
        session.add(row)
        row.kernelspec = json.dumps(master.full.metadata.get("kernelspec", {}))
        _describe_cells(session, row, master.full.cells)
    session.flush()
    session.expire_all()
    for entry in assignment.submissions:
        complete(session, entry)


def complete(session: Session, entry: api.SubmittedAssignment) -> None:
    """Gives a submission a row for each notebook, grade and comment that it lacks."""
    present = {notebook.notebook.name: notebook for notebook in entry.notebooks}
    for described in entry.assignment.notebooks:
        notebook = present.get(described.name)
        if notebook is None:
            notebook = api.SubmittedNotebook(notebook=described, assignment=entry)
            session.add(notebook)
        for kind, rows, cells in (
            (api.Grade, notebook.grades, described.grade_cells),
            (api.Comment, notebook.comments, described.solution_cells),
        ):
            known = {row.cell_id for row in rows}
            for cell in [*cells, *described.task_cells]:
                if cell.id not in known:
                    session.add(kind(cell_id=cell.id, notebook=notebook))
    session.flush()


def _describe_cells(session: Session, row: api.Notebook, cells: list[Notebook]) -> None:
    def graded(cell: Notebook) -> dict[str, Any]:
        return {"max_score": float(cell.metadata.nbgrader.points), "cell_type": cell.cell_type}

    def source(cell: Notebook) -> dict[str, Any]:
        return {
            "cell_type": cell.cell_type,
            "locked": utils.is_locked(cell),
            "source": cell.source,
            "checksum": cell.metadata.nbgrader.get("checksum"),
        }

    def is_named(cell: Notebook) -> bool:
        kinds = (utils.is_grade, utils.is_solution, utils.is_task, utils.is_locked)
        return cell.cell_type != "raw" and any(is_kind(cell) for is_kind in kinds)

    for kind, existing, belongs, columns in (
        (api.GradeCell, row.grade_cells, utils.is_grade, graded),
        (api.TaskCell, row.task_cells, utils.is_task, graded),
        (api.SolutionCell, row.solution_cells, utils.is_solution, lambda cell: {}),
        (api.SourceCell, list(row.source_cells), is_named, source),
    ):
        stored = {cell.name: cell for cell in existing}
        for cell in filter(belongs, cells):
            name = cell.metadata.nbgrader.grade_id
            described = stored.pop(name, None) or kind(name=name, notebook=row)
            for column, value in columns(cell).items():
                setattr(described, column, value)
            session.add(described)
        for gone in stored.values():
            _remove_cell(session, gone)


def _remove_cell(session: Session, cell: Any) -> None:
    grades = session.query(api.Grade).filter_by(cell_id=cell.id).all()
    comments = session.query(api.Comment).filter_by(cell_id=cell.id).all()
    marked = [grade for grade in grades if grade.manual_score is not None or grade.extra_credit]
    if marked := marked + [comment for comment in comments if comment.manual_comment]:
        raise InputError(
            f"The cell {cell.name!r} is no longer in {cell.assignment.name}, but "
            f"{marked[0].student.id} has a manual grade or comment on it. Put the cell back, "
            "or clear those in formgrader first."
        )
    for row in [*grades, *comments, cell]:
        session.delete(row)
