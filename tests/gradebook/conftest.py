import shutil

import pytest

from autograder.course.directory import Course
from tests.gradebook.classroom import build, install


@pytest.fixture(scope="session")
def _empty_course(tmp_path_factory):
    return build(tmp_path_factory.mktemp("empty") / "course")


@pytest.fixture
def path(_empty_course, tmp_path):
    """A course directory with one assignment and no submission."""
    return shutil.copytree(_empty_course, tmp_path / "course")


@pytest.fixture
def course(path):
    with Course.open(path) as opened:
        install(opened)
        yield opened
