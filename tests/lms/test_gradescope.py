import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from autograder.errors import InputError
from autograder.lms.gradescope import gradescope_results, gradescope_zip
from autograder.results import SpeedResult, Verdict, from_json, to_json
from tests.classroom import STOCK
from tests.course.classroom import LAB, graded, inconclusive, opened, refused


@pytest.fixture
def make_zip(path, tmp_path):
    for name in (f"{LAB}/{LAB}.py", f"{LAB}/__pycache__/litter.pyc", "other/other.py"):
        (tmp_path / "solutions" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "solutions" / name).touch()

    def make(private=tmp_path / "solutions" / LAB, **options):
        folder, package = replace(STOCK[LAB], private=private), {"pyproject.toml": b""}
        with opened(path) as session:
            return zipfile.ZipFile(
                gradescope_zip(session.course, folder, package, tmp_path / "out.zip", **options)
            )

    return make


def test_the_zip_holds_one_assignment_and_runs_contained_unless_told_otherwise(make_zip):
    with make_zip() as archive:
        assert archive.namelist() == [
            "setup.sh",
            "run_autograder",
            "course.toml",
            "package/pyproject.toml",
            f"solutions/{LAB}/{LAB}.py",
        ]
        assert archive.getinfo("run_autograder").external_attr >> 16 & 0o111
        assert b"--no-containment" not in archive.read("run_autograder")
    with make_zip(containment=False) as archive:
        assert b"--json --no-containment" in archive.read("run_autograder")
    with pytest.raises(InputError, match=f"solution of {LAB} is missing"):
        make_zip(None)


@pytest.mark.skipif(os.name != "posix", reason="needs bash")
def test_the_script_grades_the_upload_and_writes_results(make_zip, tmp_path):
    root = tmp_path / "a root"
    with make_zip() as archive:
        archive.extractall(root / "source")
    (root / "submission").mkdir()
    (root / "submission" / "mine.ipynb").write_text(json.dumps(to_json([graded("student", 2.0)])))
    # Stands in for the grader, which has tests of its own: it prints the upload that it is given.
    grader = root / "venv" / "bin" / "autograder"
    grader.parent.mkdir(parents=True)
    grader.write_text(f'#!/bin/sh\ncat "$2/student/{LAB}/mine.ipynb"\n')
    grader.chmod(0o755)
    search = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"AUTOGRADER_ROOT": str(root), "PATH": search}
    subprocess.run(["bash", root / "source" / "run_autograder"], check=True, env=environment)
    results = json.loads((root / "results" / "results.json").read_text())
    assert results["score"] == 6
    assert [(test["score"], test["max_score"]) for test in results["tests"]] == [(2, 6), (4, 4)]


def test_only_right_answers_enter_the_leaderboard_and_nothing_private_leaves():
    speed = SpeedResult(Verdict.MET, 1.3, 4.0, 3.5, 4.5)
    result = graded("ada", 6.0, 0.0, seed="c0ffee")
    tasks = tuple(replace(task, speed=speed, private_detail="hidden case") for task in result.tasks)
    results = gradescope_results(replace(result, tasks=tasks))
    assert results["leaderboard"] == [{"name": "fast_steps speedup", "value": 4, "order": "desc"}]
    assert "hidden case" not in str(results) and "c0ffee" not in str(results)


def test_a_fault_of_the_grader_gives_no_score():
    assert "score" not in gradescope_results(None)
    assert "score" not in gradescope_results(replace(inconclusive("ada"), tasks=()))
    assert "provisional" in gradescope_results(inconclusive("ada"))["output"]
    assert gradescope_results(refused("ada"))["output"] == "It is empty."


def test_an_unread_answer_leaves_gradescopes_score_as_it_is(term):
    term.write("course/course.toml", '[assignments.week-1]\ndue = "2020-10-02 12:00 UTC"')
    source = term.download("a", {"ann/week-1/a.ipynb": term.notebook(why="Because.")})
    (result,) = from_json(json.loads(term.grade(source, "--json").stdout))
    results = gradescope_results(result)
    assert (result.status, results["extra_data"]["status"]) == ("needs_review", "graded")
    assert results["score"] == 10 and "provisional" not in results["output"]
