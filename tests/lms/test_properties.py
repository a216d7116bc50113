"""Handouts without their metadata, and code and damage that must crash nothing."""

import io
import json
import zipfile
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from autograder.lms.downloads.finding import find_submissions
from autograder.notebooks.program import program_of
from autograder.notebooks.reading import read_notebook
from autograder.notebooks.records import Handout
from autograder.notebooks.sameness import work_in

EXERCISES = Path(__file__).parents[2] / "exercises"
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)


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
PIECES += [
    "def make_trainer(m):",
    "make_trainer",
    "check('fast', x)",
    "del ",
    "lambda ",
    "\f",
    "é",
    "#",
]


@settings(seeded, max_examples=300)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), max_size=4))
def test_any_code_is_passed_on_as_it_is_and_leaves_another_starter_alone(course, cells):
    notebook = course.notebook(before=cells)
    program, _ = program_of(notebook, course.handout)
    sources = [cell.source for cell in program.cells]
    assert {cell for cell in cells if cell.strip()} <= set(sources)
    assert program.starters.is_untouched("other", sources)
    assert work_in(notebook, course.handout, course.handout.assignment).size <= len(cells)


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
