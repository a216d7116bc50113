"""What reaches an LMS is final, is the right student's, and is in a form that the LMS reads."""

import csv
import io
import os
import stat
from datetime import UTC, datetime, timedelta

import pytest

from autograder.course.dates import parse_moment
from autograder.lms import systems

LATE = """\
time_zone = "Europe/Berlin"
[assignments.week-1]
due = "2020-10-12 12:00"
late_penalty_per_day = "10%"
"""
GERMAN = """\
ID,Vollständiger Name,E-Mail-Adresse,Status,Fällig,Bewertung,Bestwertung,Änderbar,\
Zuletzt geändert (Abgabe),Zuletzt geändert (Bewertung),Feedback
Teilnehmer/in7,Jörg Muster,j@example.org,Abgegeben,"Fr, 23. Oktober 2020, 12:00",,"12,00",Ja,\
"Montag, 12. Oktober 2020, 11:30","Freitag, 30. Oktober 2020, 10:00",- gut
Teilnehmer/in8,Änne Beispiel,a@example.org,Abgegeben,"Fr, 23. Oktober 2020, 12:00",,"12,00",Ja,\
"Dienstag, 13. Oktober 2020, 09:05",-,
"""
ENGLISH = "Identifier,Full name,Email address,Grade,Maximum Grade,Last modified (grade)\n"
CANVAS = """\
Student,ID,SIS Login ID,Section,Notes,Week 1 (77)
Points Possible,,,,,12
"Lee, Ann",101,ann,A,"- ask, @home",
"Roy, Bo",102,bo,A,,
"Sun, Cy",103,cy,A,,
"""
GROUPS = """\
name,canvas_user_id,user_id,login_id,sections,group_name,canvas_group_id,group_id
Ann Lee,101,0071,ann,A,Die Füchse,9,
Bo Roy,102,0072,bo,A,Die Füchse,9,
Cy Sun,103,0073,cy,A,,,
"""


def moodle(term, people, *options, name="download", week=1):
    files = {
        f"{who}_assignsubmission_file/a.ipynb": term.notebook(*points, week=week)
        for who, points in people.items()
    }
    return term.grade(term.zipped(name, files), *options)


def filled(term, format, template, heading, *options):
    path = term.write("template.csv", template)
    done = term.run("export", "--format", format, "--template", path, *options)
    cells = [row[heading] for row in csv.DictReader(io.StringIO(done.stdout))]
    return cells[format == "canvas" :], done.stderr


@pytest.fixture
def german_class(term):
    term.write("course/course.toml", LATE)
    return lambda *options: moodle(term, {"Jörg Muster_7": (), "Änne Beispiel_8": ()}, *options)


def test_a_translated_worksheet_gives_the_times(term, german_class):
    german_class("--times", term.write("worksheet.csv", GERMAN))
    assert term.scores() == {"jorg-muster_7": 10, "anne-beispiel_8": 9}


def test_the_template_settles_scores_that_wait_for_a_time(term, german_class):
    german_class()
    assert set(term.scores().values()) == {"needs_review"}
    assert filled(term, "moodle", GERMAN, "Bewertung")[0] == ["10", "9"]
    assert term.scores() == {"jorg-muster_7": 10, "anne-beispiel_8": 9}


def test_an_unreadable_time_in_the_template_holds_only_its_own_score(term, german_class):
    german_class()
    cells, said = filled(term, "moodle", GERMAN.replace("Dienstag", "Mittwoch"), "Bewertung")
    assert cells == ["10", ""] and "line 3" in said


def test_moodle_can_read_the_date_of_each_row_that_gets_a_score(term, german_class):
    german_class()
    start = datetime.now(UTC) - timedelta(seconds=2)
    dates, _ = filled(term, "moodle", GERMAN, "Zuletzt geändert (Bewertung)")
    assert [parse_moment(date, None) >= start for date in dates] == [True, True]
    assert filled(term, "moodle", GERMAN, "Feedback")[0] == ["- gut", ""]


def test_moodle_gets_numbers_that_it_reads(term):
    moodle(term, {"Ann Lee_7": (0, 0), "Bo Roy_8": (1.5, 0)})
    rows = 'Participant 7,Ann Lee,,,"12,00",-\nParticipant 8,Bo Roy,,,"12,00",-\n'
    zero, other = map(float, filled(term, "moodle", ENGLISH + rows, "Grade")[0])
    assert zero > 0 and round(zero, 5) == 0 and other == 1.5


def test_namesakes_who_never_hand_in_together_stay_apart(term):
    moodle(term, {"Ann Lee_7": (1, 0)})
    moodle(term, {"Ann Lee_31": (2, 0)}, name="second", week=2)
    assert (term.scores(1)["ann-lee_7"], term.scores(2)["ann-lee_31"]) == (1, 2)


def test_an_address_from_a_template_joins_the_next_assignment(term):
    moodle(term, {"Ann Lee_7": (1, 0)})
    filled(term, "moodle", f"{ENGLISH}Participant 7,Ann Lee,a@example.org,,12,-\n", "Grade")
    header = "Identifier,Full name,Email address,Last modified (submission)\n"
    times = term.write("times.csv", f"{header}Participant 31,Ann Roy,a@example.org,-\n")
    moodle(term, {"Ann Roy_31": (2, 0)}, "--times", times, name="second", week=2)
    assert term.scores(2) == {"ann-lee_7": 2}


def test_a_name_alone_fills_no_row(term):
    term.grade(term.download("mail", {"Ann Lee.ipynb": term.notebook()}))
    cells, said = filled(term, "canvas", CANVAS, "Week 1 (77)")
    assert cells == ["", "", ""] and "--roster" in said
    roster = term.write("roster.csv", "id,lms_user_id\nAnn Lee,101\n")
    assert filled(term, "canvas", CANVAS, "Week 1 (77)", "--roster", roster)[0] == ["10", "", ""]


def test_an_extension_for_a_shared_name_goes_to_nobody(term):
    term.write("course/course.toml", f'{LATE}[assignments.week-1.extensions]\n"Ann Lee" = "2 days"')
    times = term.write("times.csv", "student,time\n7,2020-10-13 09:00\n8,2020-10-13 09:00\n")
    moodle(term, {"Ann Lee_7": (), "Ann Lee_8": ()}, "--times", times)
    assert term.scores() == {"ann-lee_7": "needs_review", "ann-lee_8": "needs_review"}
    term.edit("course/course.toml", '"Ann Lee"', "ann-lee_8")
    assert term.scores() == {"ann-lee_7": 9, "ann-lee_8": 10}


def test_a_team_with_any_name_is_never_taken_for_a_participant(term):
    moodle(term, {"Die Füchse_5": (1, 0)})
    assert "--template" in term.run("export", "--format", "moodle", status=2).stderr
    anonymous = "ID,Status,Gruppe,Bewertung,Bestwertung,Geändert\n" + "".join(
        f"Teilnehmer/in{number},Abgegeben,{team},,12,-\n"
        for number, team in [(5, "Die Bären"), (6, "Die Füchse"), (7, "Die Füchse")]
    )
    assert filled(term, "moodle", anonymous, "Bewertung")[0] == ["", "1", "1"]


def test_a_canvas_groups_score_waits_for_the_list_of_groups(term):
    files = {
        "diefüchse_101_5001_a.ipynb": term.notebook(),
        "suncy_103_5002_a.ipynb": term.notebook(1, 0),
    }
    term.grade(term.download("a", files))
    cells, said = filled(term, "canvas", CANVAS, "Week 1 (77)")
    assert cells == ["", "", "1"] and "--roster" in said
    groups = term.write("groups.csv", GROUPS)
    assert filled(term, "canvas", CANVAS, "Week 1 (77)", "--roster", groups)[0] == ["10", "10", "1"]


def test_a_student_with_a_new_name_is_no_group(term):
    term.grade(term.download("a", {"mooncy_103_5002_a.ipynb": term.notebook()}))
    groups = term.write("groups.csv", GROUPS)
    assert filled(term, "canvas", CANVAS, "Week 1 (77)", "--roster", groups)[0] == ["", "", "10"]


def test_canvas_gets_its_notes_back_unchanged(term):
    term.grade(term.download("a", {"leeann_101_5001_a.ipynb": term.notebook()}))
    assert filled(term, "canvas", CANVAS, "Notes")[0][0] == "- ask, @home"


def test_only_unread_answers_let_a_score_go_out_so_far(term):
    files = {
        "leeann_101_5001_a.ipynb": term.notebook(why="Because."),
        "roybo_102_5002_a.ipynb": term.notebook(-1, why="Because."),
    }
    term.grade(term.download("a", files))
    assert filled(term, "canvas", CANVAS, "Week 1 (77)")[0] == ["", "", ""]
    assert filled(term, "canvas", CANVAS, "Week 1 (77)", "--so-far")[0] == ["10", "", ""]


def test_a_held_score_clears_our_earlier_one_and_not_a_typed_grade(term):
    names = ("leeann_101_{}1_a.ipynb", "roybo_102_{}2_a.ipynb")
    term.grade(term.download("a", {name.format(500): term.notebook() for name in names}))
    term.grade(term.download("b", {name.format(600): term.notebook(-1) for name in names}))
    template = CANVAS.replace('@home",', '@home",10.00').replace("bo,A,,", "bo,A,,7")
    assert filled(term, "canvas", template, "Week 1 (77)")[0] == ["", "7", ""]


@pytest.mark.skipif(os.name != "posix", reason="needs Unix permissions")
@pytest.mark.parametrize("format", ["csv", "canvas", "canvas-feedback", "gradescope"])
def test_only_its_owner_can_read_an_export(term, format):
    term.grade(term.download("a", {"leeann_101_5001_a.ipynb": term.notebook()}))
    term.write("out", "an earlier one").chmod(0o644)
    term.run("export", "--format", format, "--assignment", "week-1", "--out", "out")
    assert stat.S_IMODE((term.root / "out").stat().st_mode) == 0o600


ANOTHER_LMS = """
from autograder.lms.rosters import people_in
from autograder.lms.sheets import GradeSheet, ScoreColumn
from autograder.lms.systems import FileLabel

HEADINGS = ("Pupil", "Mark")
people = time_column = feedback_file = lambda *_: None

def label(name):
    who, mark, file = name.partition("~~")
    return FileLabel(who, file=file) if mark else None

def grade_sheet(template, finals, column, remembered):
    columns = {finals[0].assignment: ScoreColumn(template.column("Mark"), "12")}
    return GradeSheet(template, people_in(template, student=0), columns, [])
"""


def test_one_file_adds_an_lms(term, monkeypatch):
    folder = term.write("more/slate.py", ANOTHER_LMS).parent
    monkeypatch.setattr(systems, "__path__", [*systems.__path__, str(folder)])
    systems.every_lms.cache_clear()
    try:
        term.grade(term.download("a", {"ann~~work.ipynb": term.notebook()}))
        assert filled(term, "slate", "Pupil,Mark\nbo,\nann,\n", "Mark")[0] == ["", "10"]
    finally:
        systems.every_lms.cache_clear()
