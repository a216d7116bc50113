"""From a source notebook to the two forms that nbgrader derives from it."""

import contextlib
import copy
import re
from dataclasses import dataclass
from typing import Any

from nbgrader import preprocessors, utils
from nbgrader.converters import GenerateAssignment
from traitlets.config import Config
from traitlets.utils.importstring import import_item

from autograder.course.layout import QUIET, Layout
from autograder.errors import InputError
from autograder.intake.records import Notebook
from autograder.notebooks.reading import read_notebook

CHECK_PREFIX = "check_"
"""Before a task's id, it makes the grade_id of that task's test cell."""


@dataclass(frozen=True)
class Master:
    full: Notebook
    """Without solutions, with hidden tests: what the gradebook knows and submissions run with."""
    release: Notebook
    """What students get. It has the same cells in the same order."""


def is_ours(notebook: Notebook) -> bool:
    """Whether its tests call this package's `check`, unlike an ordinary nbgrader notebook's."""
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    tests = [cell.metadata.nbgrader.get("grade_id", "") for cell in code if utils.is_grade(cell)]
    return any(name.startswith(CHECK_PREFIX) for name in tests) and any(
        re.search(r"^(from|import) autograder\b", cell.source, re.MULTILINE) for cell in code
    )


class KeepStarters(preprocessors.ClearSolutions):
    """Our answer cells are a working starter and then the solution, so they need no stub.

    Courses' configuration files name this class: it must stay importable from here.
    """

    def preprocess(self, nb: Notebook, resources: Any) -> tuple[Notebook, Any]:
        if not is_ours(nb):
            return super().preprocess(nb, resources)
        stock = preprocessors.ClearSolutions(config=Config(), code_stub={"python": ""})
        nb, resources = stock.preprocess(nb, resources)
        for cell in filter(utils.is_solution, nb.cells):
            cell.source = cell.source.rstrip()
        return nb, resources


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
    ours = is_ours(source)
    config = Config() if ours else layout.config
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
            elif kind is not preprocessors.InstantiateTests or (autotests and not ours):
                kind = KeepStarters if kind is preprocessors.ClearSolutions else kind
                notebook, resources = kind(config=config, log=QUIET).preprocess(notebook, resources)
    if full is None or len(full.cells) != len(notebook.cells):
        raise InputError("GenerateAssignment.preprocessors must settle the cells before SaveCells")
    return Master(full, notebook)
