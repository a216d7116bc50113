"""Small handouts, shaped like the real ones, and notebooks edited from them."""

import copy
import json

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from autograder.notebooks.records import Handout

SETUP = "import math\nfrom autograder import check\n\ndef given(x):\n    return x + 1"


def marked(grade_id, source, *, solution=False):
    marks = {"schema_version": 3, "grade_id": grade_id, "solution": solution}
    marks |= {"grade": False, "locked": not solution, "task": False}
    return new_code_cell(source, metadata={"nbgrader": marks})


class Course:
    """Cells: 1 title, 2 setup, then an answer cell and a test cell for each task."""

    def __init__(self, assignment, defines):
        cells = [new_markdown_cell(f"# All about {assignment}"), marked("setup", SETUP)]
        for task, name in defines.items():
            starter = f'def {name}(model):\n    """To do."""\n    result = model\n    return result'
            cells.append(marked(task, starter, solution=True))
            cells.append(marked(f"check_{task}", f'check("{task}", {name})'))
        self.handout = Handout(assignment, {assignment: new_notebook(cells=cells)}, defines)

    def notebook(self, before=(), after=(), **answers):
        """The handout with these answers, and with added cells around the first task's."""
        notebook = copy.deepcopy(self.handout.notebooks[self.handout.assignment])
        for cell in notebook.cells:
            cell.source = answers.get(
                cell.metadata.get("nbgrader", {}).get("grade_id"), cell.source
            )
        notebook.cells[2:2] = map(new_code_cell, before)
        notebook.cells += map(new_code_cell, after)
        return nbformat.from_dict(notebook)

    def file(self, value=None):
        """A notebook's bytes: blank, or with a first answer that returns `value`."""
        task, name = next(iter(self.handout.defines.items()))
        answers = {} if value is None else {task: f"def {name}(model):\n    return {value!r}"}
        return json.dumps(self.notebook(**answers), indent=1, ensure_ascii=False).encode()


@pytest.fixture(scope="session")
def course():
    return Course("03-steps", {"fast": "make_trainer", "other": "make_other"})


@pytest.fixture(scope="session")
def second_course():
    return Course("01-clocks", {"timing": "time_it"})
