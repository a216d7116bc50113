"""From a timed assignment's source notebook to the one that students open.

The result is byte for byte what nbgrader makes, so that its commands accept the notebook. It is
made here because the bare package has no nbgrader.
"""

import copy
import hashlib
import re
from collections import Counter
from typing import Any

from autograder.errors import InputError
from autograder.notebooks.records import Notebook, grade_id, is_answer, is_graded, is_locked

_TEXT_STUB = "YOUR ANSWER HERE"
_SOLUTION = re.compile(
    r"^([^\S\n]*).*BEGIN SOLUTION.*\n(?:(?!.*BEGIN SOLUTION).*\n)*?.*END SOLUTION.*", re.MULTILINE
)


def without_solutions(notebook: Notebook) -> Notebook:
    """Remove the solutions, in place. Code gets no stub, since its starter stands before it."""
    notebook.metadata.pop("celltoolbar", None)
    for cell in notebook.cells:
        stub = "" if cell.cell_type == "code" else _TEXT_STUB
        source, regions = _SOLUTION.subn(rf"\g<1>{stub}", cell.source)
        if "BEGIN SOLUTION" in source or "END SOLUTION" in source:
            raise InputError(
                f"In the cell {grade_id(cell)!r}, BEGIN SOLUTION and END SOLUTION don't pair up."
            )
        if regions and not is_answer(cell):
            raise InputError("A cell holds a solution, but is not marked as an answer.")
        cell.source = stub if is_answer(cell) and not regions else source.rstrip()
    return notebook


def release_notebook(source: Notebook) -> Notebook:
    """Make what nbgrader's generate_assignment makes of `source`, without a gradebook."""
    notebook = without_solutions(copy.deepcopy(source))
    marked = [cell for cell in notebook.cells if is_answer(cell) or is_locked(cell)]
    for name, count in Counter(map(grade_id, marked)).items():
        if count > 1 or not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise InputError(
                f"{name!r} can't be a cell's id. An id stands once in a notebook, and has only "
                "letters, digits, - and _."
            )
    for cell in marked:
        cell.metadata.deletable = False
        if is_locked(cell):
            cell.metadata.editable = False
        cell.metadata.nbgrader.update(checksum=_checksum(cell), cell_type=cell.cell_type)
    return notebook


def _checksum(cell: Any) -> str:
    """Compute the sum by which nbgrader tells that a cell is unchanged."""
    parts = [cell.source, cell.cell_type, is_graded(cell), is_answer(cell), is_locked(cell)]
    parts.append(grade_id(cell))
    if is_graded(cell):
        parts.append(float(cell.metadata.nbgrader.points))
    return hashlib.md5("".join(map(str, parts)).encode(), usedforsecurity=False).hexdigest()
