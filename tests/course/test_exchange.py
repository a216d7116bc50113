"""nbgrader's exchange, with its real commands, around our `grade`."""

import subprocess
import sys

import nbformat
import pytest

from tests.classroom import run

CONFIG = """
c.Exchange.root = {exchange!r}
c.Exchange.cache = {cache!r}
c.CourseDirectory.course_id = "inside-fit"
"""
WEEK = "week-1"


class Hub:
    def __init__(self, term):
        self.term = term
        (term.root / "exchange").mkdir(mode=0o777)
        term.run("bundle", "--assignment", WEEK)
        with (term.course / "nbgrader_config.py").open("a") as config:
            config.write(self._config("course"))

    def _config(self, home):
        root = self.term.root
        return CONFIG.format(exchange=str(root / "exchange"), cache=str(root / home / "cache"))

    def nbgrader(self, command, *options, student=None):
        home = f"home/{student}" if student else "course"
        if student:
            login = f"c.CourseDirectory.student_id = {student!r}"
            self.term.write(f"{home}/nbgrader_config.py", self._config(home) + login)
        done = subprocess.run(
            [sys.executable, "-m", "nbgrader", command, WEEK, *options],
            cwd=self.term.root / home,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr

    def submit(self, student, content, name=WEEK):
        (self.term.root / f"home/{student}/{WEEK}/{WEEK}.ipynb").unlink()
        self.term.write(f"home/{student}/{WEEK}/{name}.ipynb", content)
        self.nbgrader("submit", student=student)

    def feedback(self, student):
        """Each page that has come back, by the time of its attempt."""
        self.nbgrader("fetch_feedback", student=student)
        pages = sorted((self.term.root / f"home/{student}/{WEEK}/feedback").glob("*/*.html"))
        return [page.read_text() for page in pages]


@pytest.mark.course
def test_from_release_to_feedback(real_term):
    term, hub = real_term, Hub(real_term)
    term.write("course/course.toml", 'counts = "best"')
    hub.nbgrader("release_assignment")
    for student in ("one", "two", "three"):
        hub.nbgrader("fetch_assignment", student=student)
    fetched = term.root / "home" / "one" / WEEK
    assert not any("977" in path.read_text() for path in fetched.iterdir())
    assert nbformat.read(fetched / f"{WEEK}.ipynb", 4).cells

    hub.submit("one", term.notebook())
    checked = run("check", f"{WEEK}.ipynb", cwd=fetched)
    assert "10 of 10 points" in checked.stdout, checked.stderr
    hub.submit("two", term.notebook(second=0), name="mine")
    hub.submit("three", '{"cells": [')
    hub.nbgrader("collect")
    term.grade("course")
    hub.submit("one", term.notebook(first=0))
    hub.nbgrader("collect", "--update")
    term.grade("course")
    assert term.scores() == {"one": 10, "two": 6, "three": "refused"}

    hub.nbgrader("release_feedback")
    for student in ("one", "two", "three"):
        assert hub.feedback(student) == [term.page(student)]
    (folder,) = (fetched / "feedback").iterdir()
    assert folder.name == min((term.root / "home/one/cache").glob("*/*")).name.split("+")[2]

    term.by_hand("one", "why", 2, comment="Well put.")
    hub.nbgrader("generate_feedback")
    term.run("report")
    hub.nbgrader("release_feedback")
    (page,) = hub.feedback("one")
    assert "Well put." in page and "12.0 / 12.0" in page
    assert "6 of 12 points" in hub.feedback("two")[0]


def test_each_attempt_in_the_exchanges_own_folder_keeps_its_secret(term):
    term.write("course/course.toml", 'counts = "best"')
    for day, points in (("1", 6), ("2", 1)):
        files = {f"{WEEK}.ipynb": term.notebook(points), "submission_secret.txt": day * 128}
        term.download(f"inbound/one+{WEEK}+2020-10-0{day} 12:00:00.000000 UTC+abc", files)
    term.grade("inbound")
    term.grade("course")
    for folder in ("submitted", "autograded", "feedback"):
        assert (term.course / folder / "one" / WEEK / "submission_secret.txt").read_text()[0] == "1"
    assert len(list((term.course / "attempts" / WEEK / "one").glob("*/"))) == 2
