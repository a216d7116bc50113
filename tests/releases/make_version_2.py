"""Makes version-2.zip: files as commit 2679ebc wrote them. Run it with that commit's package:

git worktree add ../v2 2679ebc
cd ../v2 && PYTHONPATH=. python PATH/TO/make_version_2.py OUT.zip
"""

import shutil
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from autograder.course.incoming import Incoming
from autograder.submissions.finding import find_submissions
from nbgrader.api import Gradebook

from autograder.course.directory import Course
from tests.term import Stated, Term

SETTINGS = """\
time_zone = "America/New_York"
[assignments.week-1]
due = "2025-11-01 20:00"
late_penalty_per_day = "10%"
[assignments.week-1.extensions]
listed = "2 days"
"""
ON_TIME, LATE = "2025-11-01 12:00:00 UTC", "2025-11-03 12:00:00 UTC"
CANVAS = "Student,ID,SIS User ID,SIS Login ID,Section,Homework (71)\nPoints Possible,,,,,12\n"


def upload(term, student, notebook):
    """What the server does. The next command moves it from incoming/ to attempts/."""
    with Course.open(term.course, {}) as course, tempfile.TemporaryDirectory() as folder:
        path = term.write("upload/work.ipynb", notebook)
        (found,) = find_submissions(path, [term.plans[2].handout], Path(folder)).submissions
        attempt = replace(found.attempt, submitted_at=datetime.now(UTC))
        Incoming(course.layout).put(replace(found, student=student, attempt=attempt))


def main(term):
    def hand_in(folder, student, time, notebook):
        files = {"w.ipynb": notebook, "timestamp.txt": time}
        term.download(f"{folder}/{student}/week-1", files)

    term.edit("solutions/week-1/public/assignment.py", "case, size, rng: {}", "*_: sentence()")
    sentence = 'def sentence():\n    return {"text": "A short one."}\n\n\ndef drive('
    term.edit("solutions/week-1/public/assignment.py", "def drive(", sentence)
    term.write("course/course.toml", SETTINGS)
    term.run("bundle", "--assignment", "week-1", "--assignment", "week-2")
    hand_in("first", "marked", ON_TIME, term.notebook(3, 4, why="So."))
    hand_in("first", "unread", ON_TIME, term.notebook(why="Because."))
    hand_in("first", "reviewed", ON_TIME, term.notebook(-1, 4))
    hand_in("first", "open", ON_TIME, term.notebook(-1, 3))
    hand_in("first", "picked", ON_TIME, term.notebook(5, 0))
    hand_in("first", "clocks", "2025-11-03 00:30:00 UTC", term.notebook())
    for student in ("listed", "granted", "stock"):
        hand_in("first", student, LATE, term.notebook())
    hand_in("second", "picked", LATE, term.notebook())
    term.download("canvas", {"ann_LATE_11_501_w.ipynb": term.notebook()})
    term.download("canvas", {"bob_12_502_w.ipynb": '{"cells": ['})
    term.download("canvas", {"cy_LATE_13_503_w.ipynb": term.notebook()})
    term.write("times.csv", "student,time\ncy_13,2025-11-04 12:00\n")
    term.grade("first")
    term.grade("second")
    term.grade("canvas", "--times", "times.csv")
    term.run("pick", "picked", "--assignment", "week-1", "--attempt", "1")
    term.by_hand("marked", "why", 1.5, comment="Well put.")
    term.by_hand("marked", "check_first_1", 5)
    term.by_hand("reviewed", "check_first_1", 2)
    with Gradebook(f"sqlite:///{term.course / 'gradebook.db'}") as book:
        book.find_grade("check_second_1", "week-1", "week-1", "marked").extra_credit = 0.25
        book.grant_extension("week-1", "stock", days=3)
    with Course.open(term.course, {}) as course:
        course.extend(("granted", "week-1"), timedelta(days=2))

    for folder, points in (("mail-1", 6), ("mail-2", 1)):
        term.grade(term.download(folder, {"mailed.ipynb": term.notebook(points, 0, week=2)}))
    for points in (6, 1):
        upload(term, "online", term.notebook(points, 0, week=2))
    term.grade("mail-2")
    term.write("roster.csv", "id,first_name,last_name\nonline,On,Line\ngone,Go,Ne\n")
    said = term.run("invite", "roster.csv", "--url", "http://127.0.0.1:8000").stdout
    term.write("instructor.txt", said.split()[-1])
    term.run("revoke", "gone")
    term.write("canvas.csv", f"{CANVAS}Ann,11,,,A,\n")
    options = "--template", "canvas.csv", "--assignment", "week-1", "--column", "Homework (71)"
    term.run("export", "--format", "canvas", *options)
    term.run("export", "--out", "grades.csv")
    upload(term, "waiting", term.notebook(2, 2, week=2))
    (term.root / "inside-fit-students.zip").unlink()
    shutil.rmtree(term.root / "upload")


if __name__ == "__main__":
    runners = mock.patch("autograder.grading.batch.runners_for", lambda *_: nullcontext(Stated()))
    root = Path(tempfile.gettempdir(), "version-2")
    shutil.rmtree(root, ignore_errors=True)
    with runners:
        main(Term(root))
    for cache in root.rglob("__pycache__"):
        shutil.rmtree(cache)
    shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", root)
