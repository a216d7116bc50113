"""From a timed assignment's source notebook to the one that students open."""

import copy
import logging

from autograder.notebooks.records import Notebook


def without_solutions(notebook: Notebook) -> Notebook:
    """An answer cell is a working starter and then the solution, so it needs no stub."""
    from nbgrader import preprocessors

    clear = preprocessors.ClearSolutions(log=logging.getLogger(__name__), code_stub={"python": ""})
    notebook, _ = clear.preprocess(notebook, {})
    for cell in notebook.cells:
        cell.source = cell.source.rstrip()
    return notebook


def release_notebook(source: Notebook) -> Notebook:
    """What nbgrader's generate_assignment makes of `source`, without a gradebook."""
    from nbgrader import preprocessors as steps

    notebook = without_solutions(copy.deepcopy(source))
    for step in (steps.LockCells, steps.ComputeChecksums, steps.CheckCellMetadata):
        notebook, _ = step(log=logging.getLogger(__name__)).preprocess(notebook, {})
    return notebook
