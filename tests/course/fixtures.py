import shutil

import pytest

from tests.course.classroom import build, install, opened


@pytest.fixture(scope="session")
def _empty_course(tmp_path_factory):
    return build(tmp_path_factory.mktemp("empty") / "course")


@pytest.fixture
def path(_empty_course, tmp_path):
    """A course directory with one assignment and no submission."""
    return shutil.copytree(_empty_course, tmp_path / "course")


@pytest.fixture
def directory(path):
    with opened(path) as session:
        install(session)
        yield session
