import contextlib
import io
import shutil
from pathlib import Path

import nbformat
import nbgrader
import pytest
from nbformat.v4 import new_code_cell, new_output

from autograder.course.directory import Course
from autograder.course.ordinary import score_ordinary
from autograder.intake.records import Submission
from autograder.results import Status, SubmissionResult
from tests.gradebook.classroom import LAB, gradebook, marks, notebook_of

EXAMPLE = Path(nbgrader.__file__).parent / "docs" / "source" / "user_guide"


def run(notebooks):
    """Enough of a kernel for nbgrader's example, whose code is its authors' own."""
    for notebook in notebooks.values():
        namespace = {}
        for cell in notebook.cells:
            if cell.cell_type == "code":
                try:
                    with contextlib.redirect_stdout(io.StringIO()):
                        exec(cell.source, namespace)
                except Exception as error:
                    cell.outputs = [error_output(type(error).__name__, str(error))]
    return notebooks


def error_output(name, value=""):
    return new_output("error", ename=name, evalue=value, traceback=[])


def value_output(text):
    return new_output("execute_result", {"text/plain": text}, execution_count=1)


def grade(course, student, names=("problem1", "problem2")):
    folder = course.path / "submitted" / student / "ps1"
    submission = Submission(student, "ps1", {name: folder / f"{name}.ipynb" for name in names})
    executed = run(course.prepare(submission))
    tasks, total, manual = score_ordinary(executed)
    score = sum(task.score for task in tasks)
    result = SubmissionResult(student, "ps1", Status.GRADED, "", (), score, total, tasks, manual)
    course.record(result, submission, executed)
    return result


@pytest.fixture
def example(path):
    for folder in ("source", "submitted"):
        shutil.copytree(EXAMPLE / folder, path / folder, dirs_exist_ok=True)
    with Course.open(path) as course:
        yield course


def test_nbgraders_example_course_gets_nbgraders_scores(example):
    handouts = example.ordinary_handouts(exclude=["ps1_autotest"])
    assert [(h.assignment, list(h.notebooks)) for h in handouts] == [
        ("ps1", ["problem1", "problem2"])
    ]
    assert "BEGIN SOLUTION" not in nbformat.writes(handouts[0].notebooks["problem1"])
    results = [grade(example, student) for student in ("bitdiddle", "hacker")]
    assert [(result.score, result.max_score) for result in results] == [(1.5, 13), (3.0, 13)]
    with gradebook(example.path) as book:
        for result in results:
            entry = book.find_submission("ps1", result.student)
            assert (entry.score, entry.needs_manual_grade) == (result.score, True)
            assert example.stored(result.student, "ps1") == result
    assert (example.path / "autograded" / "hacker" / "ps1" / "jupyter.png").exists()


def test_a_missing_notebook_scores_zero_and_waits_for_nobody(example):
    result = grade(example, "hacker", names=["problem2"])
    assert (result.score, result.max_score) == (0, 13)
    assert result.tasks[0].message == "problem1.ipynb was not handed in."
    assert not (example.path / "autograded" / "hacker" / "ps1" / "problem1.ipynb").exists()
    with gradebook(example.path) as book:
        assert not book.find_submission_notebook("problem1", "ps1", "hacker").needs_manual_grade


def test_the_sources_files_replace_the_students(example, tmp_path):
    names = ("jupyter.png", "mine.py", "jupyter.png/inside", "other.ipynb", "timestamp.txt")
    submission = Submission("ada", "ps1", extra_files={name: tmp_path / name for name in names})
    assert example.support_files(submission) == {
        "jupyter.png": example.path / "source" / "ps1" / "jupyter.png",
        "mine.py": tmp_path / "mine.py",
    }


def test_a_broken_draft_is_reported_and_stops_nothing(example):
    (example.path / "source" / "draft").mkdir()
    draft = notebook_of(new_code_cell("### BEGIN SOLUTION", metadata=marks("a", solution=True)))
    nbformat.write(draft, example.path / "source" / "draft" / "draft.ipynb")
    names = [handout.assignment for handout in example.ordinary_handouts([LAB])]
    assert names == ["ps1", "ps1_autotest"]
    assert "draft.ipynb: no end solution statement" in example.warnings[0]


def test_a_students_html_output_does_not_reach_formgrader(example):
    result = grade(example, "hacker")
    folder = example.path / "submitted" / "hacker" / "ps1"
    submission = Submission("hacker", "ps1", {"problem1": folder / "problem1.ipynb"})
    executed = example.prepare(submission)
    code = next(cell for cell in executed["problem1"].cells if cell.cell_type == "code")
    code.outputs = [new_output("display_data", {"text/html": "<script>", "text/plain": "a table"})]
    example.record(result, submission, executed)
    text = (example.path / "autograded" / "hacker" / "ps1" / "problem1.ipynb").read_text()
    assert "a table" in text and "<script>" not in text


def one_test(*outputs):
    metadata = marks("test", grade=True, points=2)
    return notebook_of(new_code_cell("", outputs=list(outputs), metadata=metadata))


@pytest.mark.parametrize(
    ("outputs", "score", "needs_review"),
    [
        ([], 2, False),
        ([value_output("0.5")], 0.5, False),
        ([value_output("'done'")], 2, False),
        ([value_output("7")], 0, True),
        ([new_output("stream", name="stderr", text="careful")], 0, False),
        ([error_output("AssertionError", "f(41) != 42")], 0, False),
        ([error_output("f(41) != 42")], 0, False),
    ],
)
def test_a_test_is_scored_as_nbgrader_does_and_stays_hidden(outputs, score, needs_review):
    (task,), total, manual = score_ordinary({"own": one_test(*outputs)})
    assert (task.score, task.needs_review, total, manual) == (score, needs_review, 2, 0)
    assert task.correct == (score == 2)
    assert "41" not in task.message + task.failure


def test_tests_of_the_same_name_in_two_notebooks_stay_apart():
    tasks, _, _ = score_ordinary({"a": one_test(), "b": one_test(error_output("KeyError"))})
    assert [(task.id, task.score) for task in tasks] == [("a/test", 2), ("b/test", 0)]
