"""Edits of the real handouts that must change no program, and damage that must crash nothing."""

import copy
import io
import json
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from autograder.intake.programs import program_from_cells, programs
from autograder.intake.records import Handout
from autograder.notebooks.reading import read_notebook
from autograder.submissions.finding import find_submissions

EXERCISES = Path(__file__).parents[2] / "exercises"
DEFINES = {"fast_steps": "make_trainer", "batch_losses": "make_step", "serve_one": "make_server"}
NAME = "03-train-on-batch"
ANSWER = """\
UNROLL = {"steps": 8}
UNROLL["steps"] *= 2

def compiled(function):
    return tf.function(function, jit_compile=True)

def make_trainer(model):
    step = compiled(model.train_step)  # plus vite, à coup sûr
    return lambda xs, ys: [step(batch) for batch in zip(xs, ys)][: UNROLL["steps"]]"""
SCRATCH = [
    "model = keras.Sequential()\nmodel.fit(xs, ys, epochs=10**6)",
    "for step in range(10**9):\n    train = make_trainer(model)",
    "!pip install something\n%matplotlib inline",
    "from google.colab import drive\ndrive.mount('/content/drive')",
    "xs = input()",
    "import os\nos._exit(1)",
    "def broken(:",
    "%%time\nbatch = np.zeros(3)\nprint(UNROLL)",
    "",
]
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture(scope="module")
def handout():
    return Handout(NAME, {NAME: read_notebook(EXERCISES / NAME / f"{NAME}.ipynb")[0]}, DEFINES)


def marks(cell):
    return cell["metadata"].get("nbgrader", {})


def answered(handout):
    notebook = json.loads(json.dumps(handout.notebooks[NAME]))
    (cell,) = (cell for cell in notebook["cells"] if marks(cell).get("grade_id") == "fast_steps")
    cell["source"] = ANSWER
    return notebook


def edit(cells, kind, index, scratch):
    cell = cells[index]
    is_answer = "def make_" in cell["source"] or "UNROLL = " in cell["source"]
    if kind == "scratch":
        cells.insert(index, {"cell_type": "code", "metadata": {}, "source": scratch})
    elif kind == "duplicate" and "UNROLL" not in cell["source"]:
        cells.insert(index, copy.deepcopy(cell))
    elif kind == "delete" and not is_answer:
        del cells[index]
    elif kind == "strip":
        cell["metadata"] = {}
    elif kind == "tag":
        cell["metadata"]["tags"] = ["skip-execution"]
    elif kind == "retype":
        cell["cell_type"] = "raw"
    elif kind == "time" and cell["cell_type"] == "code":
        cell["source"] = "%%time\n%load_ext autoreload\n" + cell["source"]
    elif kind == "move":
        cells.append(cells.pop(index))


def needed(found):
    return {
        task: (p.problem, p.untouched, [s.source for s in p.statements if s.needed])
        for task, p in found.items()
    }


KINDS = ["scratch", "duplicate", "delete", "strip", "tag", "retype", "time", "move"]


@seeded
@given(
    edits=st.lists(
        st.tuples(st.sampled_from(KINDS), st.integers(0, 99), st.sampled_from(SCRATCH)),
        min_size=3,
        max_size=15,
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_harmless_edits_change_no_program(handout, tmp_path, edits, encoding):
    def read(notebook, encoding):
        path = tmp_path / "student.ipynb"
        path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False), encoding, "replace")
        (submission,) = find_submissions(path, [handout], tmp_path).submissions
        return needed(programs(read_notebook(submission.notebooks[NAME])[0], handout)[0])

    notebook = answered(handout)
    clean = read(notebook, "utf-8")
    assert [untouched for _, untouched, _ in clean.values()] == [False, True, True]
    for kind, index, scratch in edits:
        edit(notebook["cells"], kind, index % len(notebook["cells"]), scratch)
    assert read(notebook, encoding) == clean


def test_every_real_handout_is_told_from_the_others(tmp_path):
    paths = sorted(EXERCISES.glob("*/*.ipynb"))
    handouts = [Handout(path.stem, {path.stem: read_notebook(path)[0]}) for path in paths]
    for number, path in enumerate(paths):
        notebook = json.loads(path.read_bytes())
        for cell in notebook["cells"]:
            cell["metadata"] = {}
        (tmp_path / f"student-{number:02}.ipynb").write_text(json.dumps(notebook))
    found = find_submissions(tmp_path, handouts, tmp_path).submissions
    assert [submission.assignment for submission in found] == [path.stem for path in paths] != []


PIECES = [
    "%%time",
    "%time ",
    "!",
    "?",
    "\n",
    "    ",
    "\\",
    "'",
    '"""',
    "(",
    ")",
    "=",
    ":",
    ";",
    "@",
]
PIECES += ["def make_trainer(m):", "make_trainer", "x", "del ", "lambda ", "\f", "\u2028", "é", "#"]


@settings(seeded, max_examples=300)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), max_size=4))
def test_any_code_gives_a_problem_or_statements_that_compile(course, cells):
    program = program_from_cells(cells, course.handout, "fast")
    assert bool(program.problem) != bool(program.statements)
    for statement in program.statements:
        compile(statement.source, "<statement>", "exec")


@settings(seeded, max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_upload_never_costs_a_classmate(course, tmp_path, damage):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("work.ipynb"), course.file(1), zipfile.ZIP_DEFLATED)
    source = tmp_path / "class"
    source.mkdir(exist_ok=True)
    (source / "ann_1_501_x.ipynb").write_bytes(course.file(1))
    for name, content in {
        "bo_2_502_x.zip": buffer.getvalue(),
        "cy_3_503_x.ipynb": course.file(1),
    }.items():
        damaged = bytearray(content)
        for position, byte in damage:
            damaged[-position % len(damaged)] = byte
        (source / name).write_bytes(damaged)
    found = find_submissions(source, [course.handout], tmp_path / "workspace").submissions
    assert [submission.student for submission in found] == ["ann_1", "bo_2", "cy_3"]
    assert found[0].notebooks
