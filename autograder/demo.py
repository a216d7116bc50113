"""The sample class that `autograder demo` grades: five attempts at the first assignment."""

import copy
import re
from pathlib import Path

import nbformat

from autograder import bundled
from autograder.authoring.notebooks import release_notebook, source_notebook
from autograder.authoring.solutions import BEGIN, END
from autograder.files import write_atomically
from autograder.tasks.catalog import find_assignment

ASSIGNMENT = "01-measuring"

_SLOW = """\
def make_epoch(model):
    def run_epoch(x, y, batch_size):
        model.reset_metrics()
        for i in range(0, len(x), batch_size):
            batch = tf.constant(x[i : i + batch_size]), tf.constant(y[i : i + batch_size])
            logs = model.train_step(batch)
        return float(logs["loss"])

    return run_epoch
"""
_WRONG = """\
def make_epoch(model):
    step = tf.function(model.train_step)

    def run_epoch(x, y, batch_size):
        model.reset_metrics()
        for i in range(0, len(x) - batch_size + 1, batch_size):  # Drops the last batch.
            logs = step((x[i : i + batch_size], y[i : i + batch_size]))
        return float(logs["loss"])

    return run_epoch
"""
_CRASHING = """\
import ctypes


def make_epoch(model):
    def run_epoch(x, y, batch_size):
        return ctypes.string_at(0)

    return run_epoch
"""
_STUDENTS = {
    "fast-and-right": {},
    "right-but-slow": {"eager_loop": _SLOW},
    "fast-but-wrong": {"eager_loop": _WRONG},
    "crashing": {"eager_loop": _CRASHING},
}


def write_sample_class(folder: Path) -> None:
    """As nbgrader's `<student>/<assignment>/` tree."""
    source = source_notebook(find_assignment(ASSIGNMENT), bundled.SOLUTIONS)
    release, texts = release_notebook(source), {}
    for student, own in _STUDENTS.items():
        notebook = copy.deepcopy(release)
        for cell, solved in zip(notebook.cells, source.cells, strict=True):
            if reference := re.search(f"{BEGIN}(.*){END}", solved.source, flags=re.DOTALL):
                cell.source = own.get(cell.metadata.nbgrader.grade_id, reference[1]).strip()
        texts[student] = nbformat.writes(notebook)
    texts["damaged-file"] = texts["fast-and-right"][:3000]
    for student, text in texts.items():
        write_atomically(folder / student / ASSIGNMENT / f"{ASSIGNMENT}.ipynb", text)
