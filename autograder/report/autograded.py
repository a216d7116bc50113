"""The graded notebook, which formgrader and `nbgrader generate_feedback` show.

Both put a notebook's HTML into the page as it is, and formgrader's page can run code as the
instructor. So whatever a student wrote or produced is reduced to text and pictures.
"""

import copy
import re
from html import escape
from typing import Any

import nbformat
from nbgrader import preprocessors
from traitlets.config import Config

from autograder.course.gradebook.grades import task_for
from autograder.course.ordinary import is_test
from autograder.gradebook.masters import Master
from autograder.intake.records import Notebook
from autograder.report import printable, task_view
from autograder.results import Status, SubmissionResult

_HARMLESS = ("text/plain", "image/png", "image/jpeg")
_TAG_START = re.compile(r"<(?=[A-Za-z/!?])")


def graded_notebook(
    name: str, notebook: Notebook, master: Master, result: SubmissionResult, config: Config
) -> Notebook:
    """`notebook` is a restored one. Where it has not been run, its tests show their feedback."""
    shown = copy.deepcopy(notebook)
    ran = shown.metadata.pop("autograder", None) is not None
    instructors = {cell.source for cell in master.full.cells}
    for cell in shown.cells:
        if cell.cell_type == "code":
            cell.outputs = [_harmless(output) for output in cell.outputs]
        elif cell.source not in instructors:
            cell.source = _TAG_START.sub("< ", cell.source)
        if is_test(cell) and not ran:
            cell.outputs = _feedback(name, cell, result)
    shown, _ = preprocessors.LimitOutput(config=config).preprocess(shown, {})
    notices = [result.message] if result.status != Status.GRADED else []
    if notices := [*notices, *result.warnings]:
        lines = "<br>".join(escape(" ".join(printable(notice).split())) for notice in notices)
        banner = f'<div class="alert alert-warning">{lines}</div>'
        shown.cells.insert(0, nbformat.v4.new_markdown_cell(banner, id="notices"))
    return shown


def _feedback(name: str, cell: Any, result: SubmissionResult) -> list[Any]:
    task = task_for(result, name, cell.metadata.nbgrader.grade_id)
    if task is None:
        return []
    view = task_view(task)
    data = {"text/html": view._repr_html_(), "text/plain": repr(view)}
    return [nbformat.v4.new_output("display_data", data)]


def _harmless(output: Any) -> Any:
    if "data" in output:
        output.data = {kind: output.data[kind] for kind in _HARMLESS if kind in output.data}
        output.metadata = {}
    return output
