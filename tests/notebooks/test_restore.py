import copy
import random

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell

from autograder.gradebook.layout import Layout
from autograder.gradebook.masters import derive
from autograder.notebooks.records import grade_id
from autograder.notebooks.restore import restore
from tests.course.classroom import marks, notebook_of

ANSWERS = {
    "double": "def double(x):\n    return 2 * x",
    "half": "def half(x):\n    return x / 2",
    "why": "Because it is so.",
}


def task(name):
    answer = f"def {name}(x):\n    ### BEGIN SOLUTION\n    secret\n    ### END SOLUTION"
    test = f"assert {name}(0) == 0\n### BEGIN HIDDEN TESTS\nhidden({name})\n### END HIDDEN TESTS"
    return [
        new_markdown_cell(f"Write {name}."),
        new_code_cell(answer, metadata=marks(name, solution=True)),
        new_code_cell(test, metadata=marks(f"test_{name}", grade=True, points=1)),
    ]


@pytest.fixture(scope="module")
def master(_empty_course):
    source = notebook_of(
        new_code_cell("import math", metadata=marks("setup", locked=True)),
        *task("double"),
        *task("half"),
        new_markdown_cell("Why?"),
        new_markdown_cell("secret", metadata=marks("why", grade=True, solution=True, points=1)),
    )
    return derive(Layout.read(_empty_course), "own", "own", source)


def solved(master):
    notebook = copy.deepcopy(master.release)
    for cell in notebook.cells:
        cell.source = ANSWERS.get(grade_id(cell), cell.source)
    return notebook


def named(notebook):
    cells = filter(grade_id, notebook.cells)
    return [(grade_id(cell), cell.cell_type, cell.source, cell.metadata) for cell in cells]


def duplicate(cells, index):
    cells.insert(index, copy.deepcopy(cells[index]))


def delete(cells, index):
    if cells[index].source not in ANSWERS.values():
        del cells[index]


def retype(cells, index):
    if grade_id(cells[index]):
        cells[index].cell_type = "markdown" if cells[index].cell_type == "code" else "raw"


def tamper(cells, index):
    if grade_id(cells[index]).startswith("test_"):
        cells[index].source = "pass"
        cells[index].metadata.nbgrader.update(points=99, locked=False, solution=True)


def add_scratch(cells, index):
    cells.insert(index, new_code_cell("print(1)"))


@pytest.mark.parametrize("edits", [[duplicate, delete, retype, tamper, add_scratch], [duplicate]])
def test_edits_to_the_structure_change_no_answer_or_test(master, edits):
    clean = named(restore(solved(master), master))
    assert "hidden(double)" in clean[2][2]
    for seed in range(100):
        chance, notebook = random.Random(seed), solved(master)
        for edit in chance.choices(edits, k=4):
            edit(notebook.cells, chance.randrange(len(notebook.cells)))
        assert named(restore(notebook, master)) == clean, seed


def test_cells_without_metadata_are_found_by_text_and_position(master):
    clean = named(restore(solved(master), master))
    for seed in range(100):
        chance, notebook = random.Random(seed), solved(master)
        for cell in notebook.cells:
            cell.metadata = {}
        for edit in chance.choices([delete, add_scratch], k=2):
            edit(notebook.cells, chance.randrange(len(notebook.cells)))
        assert named(restore(notebook, master)) == clean, seed


def test_of_two_answers_the_later_is_graded_unless_it_was_put_aside(master):
    notebook = solved(master)
    duplicate(notebook.cells, 2)
    notebook.cells[3].source = "double = later"
    assert named(restore(notebook, master))[1][2] == "double = later"
    notebook.cells[3].cell_type = "markdown"
    assert named(restore(notebook, master))[1][2] == ANSWERS["double"]


def test_a_deleted_answer_cell_does_not_override_an_answer_given_elsewhere(master):
    notebook = solved(master)
    notebook.cells[2].source += f"\n{ANSWERS['half']}"
    del notebook.cells[5]
    namespace = {"hidden": lambda function: function(1)}
    for cell in restore(notebook, master).cells:
        if cell.cell_type == "code":
            exec(cell.source, namespace)
    assert namespace["half"](3) == 1.5
