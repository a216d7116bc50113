"""Two weeks of Canvas downloads, by the steps of docs/instructor-guide.md, with real workers."""

import csv
import io
import re
import zipfile

from tests.course.test_plugins import nbgrader

SETTINGS = """time_zone = "America/Chicago"
[assignments.week-1]
due = "2026-10-02 23:59"
late_penalty_per_day = "10%"
[assignments.week-1.extensions]
13 = "2 days"
[assignments.week-2]
due = "2026-10-09 23:59"
late_penalty_per_day = "10%"
"""
CANVAS = """Student,ID,SIS User ID,SIS Login ID,Section,Week 1 (71),Week 2 (72)
    Points Possible,,,,,12.00,"1,200.00"
Ann,11,,,A,,
Bob,12,,,A,,
Cy,13,,,A,,
Dee,14,,,A,,
"""


def test_a_term_ends_with_one_score_on_every_page(real_term):
    term = real_term
    term.write("course/course.toml", SETTINGS)
    term.run("bundle", "--assignment", "week-1")
    assert not [
        n
        for n in zipfile.ZipFile(term.root / "inside-fit-students.zip").namelist()
        if "week-2" in n
    ]

    on_time = {
        "ann_11_501_w.ipynb": term.notebook(why="Since."),
        "dee_14_502_w.ipynb": term.notebook(second=0),
    }
    term.grade(term.zipped("friday", on_time))
    late = {
        "bob_LATE_12_511_w.ipynb": term.notebook(second=0, why="As I see it."),
        "cy_LATE_13_512_w.ipynb": term.notebook(),
        "dee_LATE_14_513_w.ipynb": term.notebook(),
    }
    said = term.grade(
        term.zipped("monday", {"ann_11_501_w.ipynb": on_time["ann_11_501_w.ipynb"]} | late),
        "--times",
        term.write(
            "times.csv", "student,time\n" + "".join(f"{n},2026-10-03 10:00\n" for n in (12, 13, 14))
        ),
    ).stderr
    assert "Changed: dee_14 (week-1) from 6 to 9" in said
    assert "ann_11 week-1: answers to read (unchanged)" in said
    report = (term.course / "reports/class.html").read_text()
    assert report.count("Grade why in formgrader") == 2 and 'href="./week-1/bob_12.html"' in report
    term.by_hand("ann_11", "why", 2)
    term.by_hand("bob_12", "why", 2, comment="Well <b>put</b>.")

    needs_a_stopped_cell = "import nowhere\nK = 42\ndef first_2(n): return K"
    term.run("bundle", "--assignment", "week-2")
    week_2 = {
        "ann_11_601_w.ipynb": term.notebook(week=2),
        "bob_12_602_w.ipynb": term.notebook(),
        "cy_13_603_w.ipynb": term.notebook(needs_a_stopped_cell, week=2),
        "dee_LATE_14_604_w.ipynb": term.notebook(week=2),
    }
    term.grade(term.zipped("next-friday", week_2))
    term.run("mark", "dee_14", "--assignment", "week-2", "--handed-in", "2026-10-10 08:00")
    assert term.scores(2) == {
        "ann_11": 10,
        "bob_12": "needs_review",
        "cy_13": "needs_review",
        "dee_14": 9,
    }
    assert "4 of 12 points so far" in term.page("cy_13", 2)
    term.run("pick", "bob_12", "--assignment", "week-1", "--attempt", "1")
    term.write("from-bob.ipynb", term.notebook(second=0, week=2))
    term.grade("from-bob.ipynb", "--student", "bob_12")
    term.run("mark", "bob_12", "--assignment", "week-2", "--handed-in", "2026-10-09 18:00")
    term.grade("friday.zip")
    term.by_hand("cy_13", "check_first_2", 5, week=2)
    term.by_hand("dee_14", "why", 1, week=2)

    nbgrader(term.course, "GenerateFeedback week-1", "GenerateFeedback week-2", "Export")
    expected = {
        1: {"ann_11": 12, "bob_12": 7.2, "cy_13": 10, "dee_14": 9},
        2: {"ann_11": 10, "bob_12": 6, "cy_13": 9, "dee_14": 9.9},
    }
    term.write("canvas.csv", CANVAS)
    upload = term.run("export", "--format", "canvas", "--template", "canvas.csv").stdout
    canvas = {row["ID"]: row for row in csv.DictReader(io.StringIO(upload))}
    stock = list(csv.DictReader(io.StringIO((term.course / "grades.csv").read_text())))
    for week, scores in expected.items():
        assert term.scores(week) == scores
        assert {
            r["student_id"]: float(r["score"]) for r in stock if r["assignment"] == f"week-{week}"
        } == scores
        for student, score in scores.items():
            feedback = (
                term.course / f"feedback/{student}/week-{week}/week-{week}.html"
            ).read_text()
            assert float(re.search(r"\(Score: ([\d.]+) / 12", feedback)[1]) == score
            assert term.shown(student, week) == {score}
            assert "so far" not in term.page(student, week) and "not final" not in feedback
            column = canvas[student[-2:]][f"Week {week} (7{week})"]
            assert float(column) == round(score * (1 if week == 1 else 100), 2)
    page = term.page("bob_12")
    assert "Well &lt;b&gt;put" in page and "1 day late, at 10% a day" in page and "−0.8" in page
    assert "Held back" not in (term.course / "reports/class.html").read_text()
