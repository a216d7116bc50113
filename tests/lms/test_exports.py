import csv
import re
import shutil

import pytest

from autograder.errors import InputError
from autograder.pages.spreadsheet import as_csv
from tests.course.classroom import LAB, build, export, graded, inconclusive, refused, rows

COLUMN = "Lab 3: Train on batch (77)"
CANVAS = f"""\
Student,ID,SIS User ID,SIS Login ID,Section,Quiz (70),{COLUMN},Current Score
,,,,,,Manual Posting,
    Points Possible,,,,,5.00,12.00,(read only)
"One, Zoë",101,0071,one,A,4.00,,80
"Two, Student",102,0072,two,A,3.00,1.00,60
"Three, Student",103,0073,three,A,,5.00,
"Four, Student",104,0074,four,B,,,
"Five, Student",105,0075,five,B,,,
"""
MOODLE = """\
Identifier,Full name,Email address,Status,Grade,Maximum Grade,Grade can be changed,\
Last modified (submission),Last modified (grade),Feedback comments
Participant 101,Zoë One,one@example.org,Submitted,,12.00,Yes,"1 March 2026, 9:00",-,- good
Participant 102,Student Two,two@example.org,Submitted,,12.00,Yes,"1 March 2026, 9:00",-,
Participant 103,Student Three,three@example.org,Submitted,,12.00,Yes,-,-,
Participant 104,Student Four,four@example.org,Submitted,,12.00,Yes,-,-,
Participant 105,Student Five,five@example.org,No submission,,12.00,Yes,-,-,
"""
GERMAN = """\
ID;Vollständiger Name;E-Mail-Adresse;Status;Bewertung;Bestwertung;Zuletzt geändert (Bewertung)
Teilnehmer/in101;Zoë One;one@example.org;Abgegeben;;100,00;-
Teilnehmer/in102;Student Two;two@example.org;Abgegeben;;100,00;-
"""


@pytest.fixture(scope="module")
def _graded_once(_empty_course, tmp_path_factory):
    return build(
        shutil.copytree(_empty_course, tmp_path_factory.mktemp("graded") / "course"),
        graded("onezoe", lms_id="101", name="Zoe One"),
        graded("two", 2.5),
        inconclusive("threestudent", lms_id="103"),
        refused("fourstudent", lms_id="104"),
        graded("left", lms_id="999", name="Student Five"),
        graded("=cmd", name="@SUM(A1);=1\x1b[2J"),
    )


@pytest.fixture
def graded_course(_graded_once, tmp_path):
    return shutil.copytree(_graded_once, tmp_path / "graded")


@pytest.fixture
def fill(graded_course, tmp_path):
    def filled(format, text, encoding="utf-8", **options):
        (tmp_path / "template.csv").write_text(text, encoding=encoding)
        return export(graded_course, format, template=tmp_path / "template.csv", **options)

    return filled


def column(exported, key, heading, **dialect):
    return {name: row[heading] for name, row in rows(exported.text, key, **dialect).items()}


def test_csv_has_no_zero_for_an_unknown_score_and_no_formula(graded_course, tmp_path):
    exported = export(graded_course, "csv", tmp_path / "grades.csv")
    table = rows((tmp_path / "grades.csv").read_text())
    assert [table[name]["score"] for name in ("two", "threestudent", "fourstudent")] == [
        "6.5",
        "",
        "",
    ]
    assert table["'=cmd"]["name"] == "'@SUM(A1);'=1\\x1b[2J"
    assert (exported.scores, len(exported.held_back)) == (4, 2)


def test_canvas_gets_its_own_file_back_with_one_column_filled(fill):
    exported = fill("canvas", CANVAS)
    expected = CANVAS.replace("4.00,,", "4.00,10,").replace("3.00,1.00", "3.00,6.5")
    assert exported.text == expected.replace("    Points", "Points")
    assert [line.split()[0] for line in exported.unmatched] == ["=cmd", "left"]
    assert [line.split()[0] for line in exported.held_back] == ["fourstudent", "threestudent"]
    assert exported.not_submitted == [f"Student Five ({LAB})"]
    assert any("keeps the 5.00" in line for line in exported.warnings)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_template_saved_by_a_spreadsheet_gives_the_same_scores(fill, encoding):
    text = "Grades\n" + CANVAS.replace(",", ";").replace("; ", ", ").replace(".00", ",00")
    exported = fill("canvas", text, encoding)
    found = column(exported, "Student", COLUMN, delimiter=";")
    assert (found["One, Zoë"], found["Two, Student"]) == ("10", "6,5")


def test_an_excused_student_stays_excused(fill):
    exported = fill("canvas", CANVAS.replace("3.00,1.00", "3.00,EX"))
    assert column(exported, "ID", COLUMN)["102"] == "EX"


def test_a_column_is_never_guessed(fill):
    renamed = CANVAS.replace(COLUMN, "Homework (77)")
    with pytest.raises(InputError, match=r"no column for .* Quiz \(70\), Homework \(77\)\.$"):
        fill("canvas", renamed)
    with pytest.raises(InputError, match="unclear which column"):
        fill("canvas", CANVAS.replace("Quiz", "Quiz 3: train on batch"))
    assert column(fill("canvas", renamed, column="homework"), "ID", "Homework (77)")["101"] == "10"


def test_two_submissions_for_one_row_fill_in_neither(fill):
    exported = fill("canvas", CANVAS.replace("0071,one", "0071,two").replace("0072,two", ","))
    assert column(exported, "ID", COLUMN)["101"] == ""
    assert sum("shares the row" in line for line in exported.unmatched) == 2


def test_a_roster_links_students_to_rows_and_lists_the_absent(fill, graded_course, tmp_path):
    roster = tmp_path / "roster.csv"
    roster.write_text("ID;Last Name;First Name;lms_user_id\nTWO;Five;Student;105\nsix;Six;S;\n")
    assert column(fill("canvas", CANVAS, roster=roster), "ID", COLUMN)["105"] == "6.5"
    absent = rows(export(graded_course, "csv", roster=roster).text)["six"]
    assert (absent["name"], absent["status"], absent["score"]) == ("S Six", "not_submitted", "")


def test_moodle_gets_its_own_worksheet_back(fill):
    exported = fill("moodle", MOODLE)
    expected = MOODLE.replace("Submitted,,", "Submitted,10,", 1)
    undated = re.sub(r"[\d-]+ [\d:]+ UTC", "-", exported.text)
    assert undated == expected.replace("Submitted,,", "Submitted,6.5,", 1)


def test_the_order_of_a_worksheets_columns_does_not_matter(fill):
    text = as_csv(reversed(row) for row in csv.reader(MOODLE.splitlines()))
    assert column(fill("moodle", text), "Identifier", "Grade")["Participant 102"] == "6.5"


def test_a_worksheet_in_another_language_is_filled_and_scaled(fill):
    exported = fill("moodle", GERMAN)
    assert list(column(exported, "ID", "Bewertung", delimiter=";").values()) == ["83,33", "54,17"]
    assert "scaled" in exported.warnings[0]


def test_another_assignments_worksheet_gives_nobody_a_classmates_score(fill):
    exported = fill("moodle", MOODLE.replace("Zoë One", "Someone Else"))
    assert column(exported, "Identifier", "Grade")["Participant 101"] == ""
    assert any("another assignment's worksheet" in line for line in exported.unmatched)


def test_without_a_template_only_known_participants_get_a_row(graded_course, fill):
    fill("moodle", MOODLE)
    exported = export(graded_course, "moodle")
    assert column(exported, "Identifier", "Grade")["Participant 101"] == "10"
    assert [line.split()[0] for line in exported.unmatched] == ["=cmd", "left", "two"]


@pytest.mark.parametrize(
    ("format", "text", "options", "cause"),
    [
        ("canvas", MOODLE, {}, "not a Canvas gradebook"),
        ("moodle", CANVAS, {}, "not a Moodle grading worksheet"),
        ("moodle", MOODLE.replace("Maximum Grade", "Scale"), {}, "graded on a scale"),
        ("moodle", MOODLE, {"assignment": "04"}, f"There are grades for: {LAB}"),
        ("csv", CANVAS, {}, "for the canvas and moodle formats"),
        ("excel", CANVAS, {}, "no format 'excel'"),
    ],
)
def test_a_mistake_is_named(fill, format, text, options, cause):
    with pytest.raises(InputError, match=cause):
        fill(format, text, **options)


def test_exporting_creates_no_course(tmp_path, path):
    with pytest.raises(InputError, match="is not a course"):
        export(tmp_path / "mistyped", "csv")
    assert not (tmp_path / "mistyped").exists()
    with pytest.raises(InputError, match="Nothing has been graded"):
        export(path, "csv")
