import os
import subprocess
import sys

import pytest

from tests.course.classroom import LAB, finals, grade_by_hand, graded, install, opened, store
from tests.course.interrupted import grade

pytestmark = [pytest.mark.course, pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")]


def scores(course):
    return [standing.score for standing in finals(course)]


def killed_courses(request, start, folder, stride):
    command = [sys.executable, "-m", "tests.course.interrupted", start, folder, str(stride)]
    subprocess.run(command, check=True, cwd=request.config.rootpath)
    return list(folder.glob("*/course"))


def test_a_rerun_finishes_a_regrade_that_was_killed_at_any_point(request, path, tmp_path):
    with opened(path) as course:
        install(course)
        store(course, graded("ada", 2.0), code="first = 1")
    grade_by_hand(path, "ada", "why", 1.5)
    courses = killed_courses(request, path, tmp_path / "killed", stride=1)
    assert len(courses) > 15
    for killed in courses:
        with opened(killed) as course:
            assert scores(course) in ([7.5], [None], [11.5])
            grade(course)
            assert scores(course) == [11.5]
        assert any("first = 1" in p.read_text() for p in killed.glob("attempts/**/*.ipynb"))
        for step in ("submitted", "autograded"):
            assert "second = 2" in (killed / step / "ada" / LAB / f"{LAB}.ipynb").read_text()


def test_a_rerun_finishes_a_course_that_was_killed_while_being_created(request, tmp_path):
    courses = killed_courses(request, tmp_path / "nothing", tmp_path / "killed", stride=6)
    assert len(courses) > 5
    for killed in courses:
        with opened(killed) as course:
            grade(course)
            assert scores(course) == [10]
