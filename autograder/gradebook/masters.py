"""From a source notebook to the two forms that nbgrader derives from it."""

import contextlib
import copy
import re
from typing import Any

from nbgrader import preprocessors, utils
from nbgrader.converters import GenerateAssignment
from traitlets.utils.importstring import import_item

from autograder.errors import InputError
from autograder.gradebook.layout import QUIET, Layout
from autograder.notebooks.reading import read_notebook
from autograder.notebooks.records import CHECK_PREFIX, Master, Notebook
from autograder.notebooks.release import release_notebook, without_solutions


def is_timed(notebook: Notebook) -> bool:
    """Whether its tests call this package's `check`, unlike an ordinary nbgrader notebook's."""
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    tests = [cell.metadata.nbgrader.get("grade_id", "") for cell in code if utils.is_grade(cell)]
    return any(name.startswith(CHECK_PREFIX) for name in tests) and any(
        re.search(r"^(from|import) autograder\b", cell.source, re.MULTILINE) for cell in code
    )


class KeepStarters(preprocessors.ClearSolutions):
    """nbgrader's step, except that a timed assignment's answer cells get no stub."""

    def preprocess(self, nb: Notebook, resources: Any) -> tuple[Notebook, Any]:
        if not is_timed(nb):
            return super().preprocess(nb, resources)
        return without_solutions(nb), resources


def read_masters(layout: Layout, assignment: str, autotests: bool = True) -> dict[str, Master]:
    """By notebook name. Expanding AUTOTEST lines runs the instructor's solution in a kernel."""
    masters = {}
    for path in sorted(layout.source(assignment).glob("[!.]*.ipynb")):
        try:
            source, _ = read_notebook(path)
            masters[path.stem] = derive(layout, assignment, path.stem, source, autotests)
        except Exception as error:
            cause = getattr(error.__context__, "message", None) or error
            raise InputError(f"nbgrader cannot make an assignment from {path}: {cause}") from error
    return masters


def derive(
    layout: Layout, assignment: str, name: str, source: Notebook, autotests: bool = True
) -> Master:
    """Runs the steps of `nbgrader generate_assignment` in memory.

    The course's configuration, with its headers and delimiters, applies to ordinary notebooks only.
    """
    if is_timed(source):
        return Master(*[release_notebook(source)] * 2)
    config = layout.config
    steps = GenerateAssignment(coursedir=layout.nbgrader, config=config).preprocessors
    resources = {
        "metadata": {"name": name, "path": str(layout.source(assignment))},
        "nbgrader": {"assignment": assignment, "notebook": name, "student": "."},
    }
    notebook, full = copy.deepcopy(source), None
    with contextlib.chdir(layout.root):
        for step in steps:
            kind = import_item(step) if isinstance(step, str) else step
            if kind is preprocessors.SaveCells:
                full = copy.deepcopy(notebook)
            elif kind is not preprocessors.InstantiateTests or autotests:
                notebook, resources = kind(config=config, log=QUIET).preprocess(notebook, resources)
    if full is None or len(full.cells) != len(notebook.cells):
        raise InputError("GenerateAssignment.preprocessors must settle the cells before SaveCells")
    return Master(full, notebook)
