"""The graded notebook, which formgrader and `nbgrader generate_feedback` show.

Both put a notebook's HTML into the page as it is, and formgrader's page can run code as the
instructor. So whatever a student wrote or produced is reduced to text and pictures.
"""

import base64
import copy
import re
from collections.abc import Sequence
from html import escape
from typing import Any

import nbformat
from nbgrader import preprocessors
from traitlets.config import Config

from autograder.course.final import Final
from autograder.course.marks import task_for
from autograder.gradebook.masters import is_timed
from autograder.gradebook.ordinary import is_test
from autograder.notebooks.records import Master, Notebook
from autograder.pages.rendering import task_view
from autograder.text import printable

_PICTURES = ("image/png", "image/jpeg")
_TAG_START = re.compile(r"<(?=[A-Za-z/!?])")
_NO_TEXT = re.compile(r"<[\w.]+ (object|at ).*>")
"""What Python prints for an object that has no text of its own."""


def graded_notebook(
    name: str,
    notebook: Notebook,
    master: Master,
    final: Final,
    config: Config,
    other_answers: Sequence[str],
) -> Notebook:
    """`notebook` is a restored one. A timed assignment's tests show each task's feedback.

    `other_answers` quote the unread answers of attempts that don't count.
    """
    assert final.result
    shown, has_feedback = copy.deepcopy(notebook), is_timed(master.full)
    shown.metadata.pop("autograder", None)
    instructors = {cell.source for cell in master.full.cells}
    for cell in shown.cells:
        if cell.cell_type == "code":
            cell.outputs = [_harmless(output) for output in cell.outputs]
        elif cell.source not in instructors:
            cell.source = _TAG_START.sub("< ", cell.source)
        if is_test(cell) and has_feedback:
            cell.outputs = _feedback(name, cell, final)
    shown, _ = preprocessors.LimitOutput(config=config).preprocess(shown, {})
    held = [f"The score on this page is not final. {final.cause}"] if final.score is None else []
    if notices := [*held, *other_answers, *final.result.warnings]:
        lines = "<br>".join(escape(" ".join(printable(notice).split())) for notice in notices)
        banner = f'<div class="alert alert-warning">{lines}</div>'
        shown.cells.insert(0, nbformat.v4.new_markdown_cell(banner, id="notices"))
    return shown


def _feedback(name: str, cell: Any, final: Final) -> list[Any]:
    task = task_for(final.tasks, name, cell.metadata.nbgrader.grade_id)
    if task is None:
        return []
    view = task_view(task)
    data = {"text/html": view._repr_html_(), "text/plain": repr(view)}
    return [nbformat.v4.new_output("display_data", data)]


def _harmless(output: Any) -> Any:
    if "data" not in output:
        return output
    data = {kind: "".join(content) for kind, content in output.data.items()}
    text = data.get("text/markdown") or data.get("text/plain", "")
    if _NO_TEXT.fullmatch(text) or not text:
        text = data.get("text/latex") or data.get("text/html") or text
    pictures = (kind for kind in _PICTURES if re.fullmatch(r"[\w+/=\s]+", data.get(kind, "")))
    output.data = {"text/plain": text} | {kind: data[kind] for kind in pictures}
    if "image/svg+xml" in data and len(output.data) == 1:  # As an <img>, its scripts can't run.
        picture = base64.b64encode(data["image/svg+xml"].encode(errors="replace")).decode()
        output.data["text/html"] = f'<img alt="A figure" src="data:image/svg+xml;base64,{picture}">'
    output.metadata = {}
    return output
