import copy
import logging

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from nbgrader import preprocessors

from autograder.errors import InputError
from autograder.notebooks.release import release_notebook
from autograder.tasks.catalog import Catalog
from autograder.tasks.notebooks import source_notebook

REGION = "### BEGIN SOLUTION\nsecret = 1\n### END SOLUTION"


def marks(grade_id, **flags):
    plain = {"schema_version": 3, "grade": False, "solution": False, "locked": False}
    return {"nbgrader": plain | {"grade_id": grade_id} | flags}


def answer(source, grade_id="answer"):
    return new_code_cell(source, metadata=marks(grade_id, solution=True))


def by_nbgrader(source):
    log = logging.getLogger(__name__)
    clear = preprocessors.ClearSolutions(log=log, code_stub={"python": ""})
    notebook, _ = clear.preprocess(copy.deepcopy(source), {})
    for cell in notebook.cells:
        cell.source = cell.source.rstrip()
    for name in ("LockCells", "ComputeChecksums", "CheckCellMetadata"):
        notebook, _ = getattr(preprocessors, name)(log=log).preprocess(notebook, {})
    return notebook


def test_a_release_is_what_nbgrader_makes():
    written = {"grade": True, "solution": True, "points": 1.5}
    odd = new_notebook(
        metadata={"celltoolbar": "Create Assignment"},
        cells=[
            answer(f"a = 1\n\n{REGION}\nb = 2\n{REGION}\n\n", "two-regions"),
            answer("def f():\n\n\t# BEGIN SOLUTION x\n\t# END SOLUTION y\n\tpass", "indented"),
            answer("secret = 1", "unmarked"),
            new_markdown_cell(f"Größe?\n  {REGION}", metadata=marks("marked_text", **written)),
            new_markdown_cell("Secret.", metadata=marks("text", **written)),
            new_markdown_cell("Draw.", metadata=marks("task", task=True, locked=True, points=2)),
            new_code_cell("assert a", metadata=marks("test", grade=True, points=3)),
            new_code_cell("plain = 1  \n"),
        ],
    )
    for source in [odd, *map(source_notebook, Catalog.read().folders.values())]:
        assert nbformat.writes(release_notebook(source)) == nbformat.writes(by_nbgrader(source))


@pytest.mark.parametrize(
    "cells",
    [
        [answer("### BEGIN SOLUTION\nsecret = 1")],
        [answer(f"{REGION}\nsecret = 2\n### END SOLUTION")],
        [answer(f"### BEGIN SOLUTION\n{REGION}")],
        [new_code_cell(REGION)],
        [answer(REGION), answer(REGION)],
        [answer(REGION, "a space")],
    ],
)
def test_a_source_with_unpaired_markers_or_bad_ids_is_refused(cells):
    with pytest.raises(InputError):
        release_notebook(new_notebook(cells=cells))
