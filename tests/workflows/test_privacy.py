"""Nothing is shown or released unless the instructor asks for it."""

import grp
import os
import zipfile

import pytest

from autograder.workflows.session import alone


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_other_users_can_read_neither_the_course_nor_the_solutions(term):
    (term.root / ".git").mkdir()
    term.grade(term.download("a", {"ann.ipynb": term.notebook()}))
    term.course.chmod(0o755)
    term.run("backup", "--out", "backup.zip")
    for name in ("course", "course/gradebook.db", "solutions", ".git", "backup.zip"):
        assert (term.root / name).stat().st_mode & 0o077 == 0, name


def test_a_group_can_be_given_the_course(term):
    term.run("bundle", "--assignment", "week-1")
    group = grp.getgrgid(os.getgid()).gr_name
    term.write("course/course.toml", f'group = "{group}"')
    term.grade(term.download("a", {"ann.ipynb": term.notebook()}))
    assert term.course.stat().st_mode & 0o7777 == 0o2770
    assert all(path.stat().st_mode & 0o060 == 0o060 for path in term.course.rglob("*"))
    term.write("course/course.toml", 'group = "no such group"')
    assert "no Unix group" in term.run("report", status=2).stderr


def released(term):
    with term.session() as session:
        return [id for id, own in session.course.facts.assignments.items() if own.is_released]


def test_only_a_named_assignment_is_released_and_never_before_its_date(term, monkeypatch):
    monkeypatch.setattr("autograder.bundled.SOLUTIONS", term.root / "solutions")
    monkeypatch.setattr("autograder.bundled.EXERCISES", term.root / "nothing")
    later = '[assignments.week-2]\nopens = "2999-05-01 UTC"\n'
    term.write("course/course.toml", later)
    term.run("bundle")
    names = "".join(zipfile.ZipFile(term.root / "inside-fit-students.zip").namelist())
    assert "week-1" in names and "week-2" not in names and released(term) == []
    term.run("bundle", "--assignment", "week-1", "--assignment", "week-2")
    assert released(term) == ["week-1"]
    term.write("course/course.toml", later.replace("week-2", "week-1"))
    assert released(term) == []


def test_only_grading_waits_for_another_grading(term):
    term.grade(term.download("a", {"ann.ipynb": term.notebook()}))
    with alone(term.course, "grading", ""):
        assert "Another autograder command" in term.grade("a", status=2).stderr
        assert term.scores() == {"ann": 10}


def test_a_folder_that_all_users_share_is_refused_and_left_open(term):
    term.course.mkdir()
    term.course.chmod(0o1777)
    assert "folder of their own" in term.run("bundle", "--assignment", "week-1", status=2).stderr
    assert term.course.stat().st_mode & 0o777 == 0o777 and not any(term.course.iterdir())
