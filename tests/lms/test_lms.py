"""A term in Canvas or Moodle: who is who, which column, and the feedback's way back."""

import csv
import io
import zipfile
from datetime import UTC, datetime, timedelta

import nbformat

from autograder.course.dates import parse_moment

HEADER = "Identifier,Full name,Email address,Status,Grade,Maximum Grade,Last modified (grade)"
GRADEBOOK = """\
Student,ID,SIS Login ID,Section,Homework A (77),Week 2 (78),Homework C (79)
Points Possible,,,,12,12,12
"One, Student",101,one,A,,,
"""
TEAMS = """\
Identifier,Full name,Email address,Status,Group,Grade,Maximum Grade
Participant 5,Student One,one@example.org,Submitted,Team B,,12
Participant 6,Student Two,two@example.org,Submitted,Team A,,12
Participant 7,Student Three,three@example.org,Submitted,Team A,,12
Participant 8,Student Four,four@example.org,Submitted,Default team,,12
"""


def moodle(term, name, people, *options, week=1):
    """`people` gives each folder's name and number the points of its notebook."""
    files = {
        f"{who}_assignsubmission_file/work.ipynb": term.notebook(points, 0, week)
        for who, points in people.items()
    }
    return term.grade(term.zipped(name, files), *options)


def worksheet(term, text=None, week=1, heading="Grade", status=0):
    options = ("--template", term.write("worksheet.csv", text)) if text else ()
    options += ("--format", "moodle", "--assignment", f"week-{week}")
    done = term.run("export", *options, status=status)
    return [row[heading] for row in csv.DictReader(io.StringIO(done.stdout))], done.stderr


def feedback(term, lms, *options):
    done = term.run("export", "--format", f"{lms}-feedback", "--out", "back.zip", *options)
    with zipfile.ZipFile(term.root / "back.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}, done.stderr


def listing(term, people):
    """The options that give a worksheet. `people` gives each folder's name an address."""
    rows = (
        f"Participant {who.partition('_')[2]},{who.partition('_')[0]},{mailbox}@example.org,-\n"
        for who, mailbox in people.items()
    )
    header = "Identifier,Full name,Email address,Last modified (submission)\n"
    return "--times", term.write("times.csv", header + "".join(rows))


def test_a_moodle_student_is_one_student_all_term(term):
    moodle(term, "first", {"Student O'One_7": 1}, *listing(term, {"Student O'One_7": "one"}))
    term.write("course/course.toml", '[assignments.week-2.extensions]\nstudent-oone_31 = "1 day"')
    times = listing(term, {"Student O'One_31": "one"})
    done = moodle(term, "second", {"Student OOne_31": 4}, *times, week=2)
    assert "matches no student" not in done.stderr
    assert term.scores(2) == {"student-o-one_7": 4}
    assert worksheet(term, week=2, heading="Identifier")[0] == ["Participant 31"]
    assert "student-o-one_7" in term.run("pick", "student-oone_31", "--assignment", "week-2").stdout


def test_a_namesake_who_turns_up_later_never_replaces_the_others_work(term):
    moodle(term, "first", {"Student One_7": 1})
    moodle(term, "second", {"Student One_8": 2})
    assert term.scores() == {"student-one_7": 1, "student-one_8": 2}


def test_addresses_on_the_worksheet_join_namesakes_assignments(term):
    rows = "Identifier,Full name,Email address,Last modified (submission)\n" + "".join(
        f"Participant {{}},Student One,{mailbox}@example.org,2020-10-01 12:00 UTC\n"
        for mailbox in "ab"
    )
    term.write("times.csv", rows.format(7, 8))
    moodle(term, "first", {"Student One_7": 1, "Student One_8": 2}, "--times", "times.csv")
    term.write("times.csv", rows.format(32, 31))
    second = {"Student One_31": 3, "Student One_32": 4}
    moodle(term, "second", second, "--times", "times.csv", week=2)
    assert term.scores(2) == {"student-one_7": 4, "student-one_8": 3}
    grades, said = worksheet(term, f"{HEADER}\nParticipant 32,Student One,a@example.org,,,12,-\n")
    assert grades == [""] and "another assignment's worksheet" in said


def test_ids_that_a_course_has_for_each_assignment_keep_their_scores(term):
    moodle(term, "first", {"Student One_7": 1})
    moodle(term, "second", {"Student One_31": 2}, week=2)
    for name, who in {"first.zip": "Student One_7", "second.zip": "Student One_31"}.items():
        assert "Changed" not in term.grade(name, *listing(term, {who: "one"})).stderr
    assert (term.scores(1), term.scores(2)) == ({"student-one_7": 1}, {"student-one_31": 2})


def test_last_weeks_notebook_in_this_weeks_download_leaves_last_weeks_number(term):
    times = listing(term, {"Student One_7": "one", "Student Two_8": "two"})
    moodle(term, "first", {"Student One_7": 1, "Student Two_8": 2}, *times)
    files = {
        "Student One_31_assignsubmission_file/a.ipynb": term.notebook(6, 0),
        "Student Two_32_assignsubmission_file/a.ipynb": term.notebook(3, 0, week=2),
    }
    times = listing(term, {"Student One_31": "one", "Student Two_32": "two"})
    term.grade(term.zipped("second", files), *times)
    text = f"{HEADER}\nParticipant 7,Student One,,,,12,-\nParticipant 8,Student Two,,,,12,-\n"
    assert worksheet(term, text)[0] == ["1", "2"]
    assert term.scores(2) == {"student-one_7": "needs_review", "student-two_8": 3}


def test_anonymous_grading_joins_nobody_and_fits_a_worksheet_with_names(term):
    moodle(term, "first", {"Participant_7": 1})
    moodle(term, "second", {"Participant_31": 2}, week=2)
    assert worksheet(term, f"{HEADER}\nParticipant 7,Student One,,,,12,-\n")[0] == ["1"]
    moodle(term, "revealed", {"Student One_7": 1})
    assert term.scores() == {"participant_7": 1, "participant_31": "not_submitted"}


def test_a_teams_score_goes_to_its_members_and_not_to_the_participant_with_its_number(term):
    moodle(term, "first", {"Team A_5": 1, "Team B_6": 2, "Default team": 3})
    assert worksheet(term, TEAMS)[0] == ["2", "1", "1", "3"]
    german = TEAMS.replace(TEAMS.partition("\n")[0], "ID,Name,E-Mail,Status,Gruppe,Wertung,Max")
    assert worksheet(term, german, heading="Wertung")[0] == ["2", "1", "1", "3"]
    assert "team-a_5_assignsubmission_file_feedback.html" in feedback(term, "moodle")[0]


def test_a_team_keeps_its_number_in_the_next_assignment(term):
    moodle(term, "first", {"Team A_5": 1, "Team B_6": 2})
    moodle(term, "second", {"Team A_5": 3, "Team B_6": 4}, week=2)
    term.grade("first.zip")
    assert term.scores(1) == {"team-a_5": 1, "team-b_6": 2}
    assert term.scores(2) == {"team-a_5": 3, "team-b_6": 4}


def test_an_older_moodle_gives_each_member_of_a_team_a_folder(term):
    moodle(term, "first", {"Team A-Student Two_6": 1, "Team A-Student Three_7": 1})
    assert worksheet(term, TEAMS)[0] == ["", "1", "1", ""]


def test_a_new_worksheet_is_dated_after_the_grades_that_moodle_has(term):
    moodle(term, "first", {"Student One_7": 1}, *listing(term, {"Student One_7": "one"}))
    start = datetime.now(UTC) - timedelta(seconds=1)
    (date,), _ = worksheet(term, heading="Last modified (grade)")
    assert start <= parse_moment(date, None) <= datetime.now(UTC)


def test_rows_that_moodle_would_skip_are_named(term):
    moodle(term, "first", {"Student One_7": 1})
    locked = f"{HEADER},Grade can be changed\nParticipant 7,Student One,,,3,12,-,No\n"
    assert "locked grade" in worksheet(term, locked)[1]


def test_a_column_that_was_named_once_is_remembered(term):
    def filled(text, *options):
        path = term.write("canvas.csv", text)
        done = term.run("export", "--format", "canvas", "--template", path, *options)
        return done.stdout.splitlines()[-1].split(",")[-3:]

    term.grade(term.download("first", {"one_101_5001_a.ipynb": term.notebook(1, 0)}))
    assert filled(GRADEBOOK, "--column", "Homework A") == ["1", "", ""]
    term.grade(term.download("second", {"one_101_6001_a.ipynb": term.notebook(2, 0, week=2)}))
    assert filled(GRADEBOOK) == ["1", "2", ""]
    assert filled(GRADEBOOK.replace("Homework A", "Before week 2")) == ["1", "2", ""]
    assert filled(GRADEBOOK.replace("(77)", "(177)")) == ["1", "2", ""]
    assert filled(GRADEBOOK.replace("Homework A (77)", "Quiz (70)")) == ["", "2", ""]
    assert filled(GRADEBOOK, "--assignment", "week-1", "--column", "Homework C") == ["", "", "1"]
    assert filled(GRADEBOOK) == ["", "2", "1"]


def test_canvas_gets_a_new_table_with_the_downloads_numbers(term):
    term.grade(term.download("first", {"one_101_5001_a.ipynb": term.notebook()}))
    assert term.run("export", "--format", "canvas").stdout.splitlines() == [
        "Student,ID,SIS User ID,SIS Login ID,Section,week-1",
        "Points Possible,,,,,12",
        "one,101,,one_101,,10",
    ]


def test_canvas_gets_each_page_under_the_user_and_their_last_file(term):
    """Canvas takes the first two whole numbers between underscores for a user and a file of
    theirs, or `anon`, a code and a file. It ignores a last part that begins with `link`."""
    term.grade(term.download("old", {"one_101_5001_a.ipynb": term.notebook(1, 0)}))
    term.zipped("new/two_102_5003_work", {"a.ipynb": term.notebook(3, 0)})
    (term.root / "new/two_102_5003_work/a.ipynb").unlink()
    (term.root / "new/two_102_5003_work").rmdir()
    files = {
        "one_LATE_101_5002_link_7.ipynb": term.notebook(2, 0),
        "anon_aB3xZ_5004_a.ipynb": term.notebook(4, 0),
        "four_104_5005_a.pdf": "%PDF",
        "five.ipynb": term.notebook(5, 0),
    }
    term.grade(term.download("new", files))
    back, said = feedback(term, "canvas")
    assert sorted(back) == [
        "anon_aB3xZ_5004_feedback.ipynb",
        "four_104_5005_feedback.html",
        "one_101_5002_feedback.ipynb",
        "two_102_5003_feedback.zip",
    ]
    (cell,) = nbformat.reads(back["one_101_5002_feedback.ipynb"].decode(), 4).cells
    assert cell.outputs[0].data["text/html"] == term.page("one_101")
    inner = zipfile.ZipFile(io.BytesIO(back["two_102_5003_feedback.zip"]))
    assert inner.read("feedback.html").decode() == term.page("two_102")
    assert b"could not be graded" in back["four_104_5005_feedback.html"]
    assert "Left out: five (week-1)" in said


def test_moodle_gets_each_page_under_the_participants_number(term):
    """Moodle splits a name at its first four underscores: anything, the number, a plugin's two
    words, and the file's name. It ignores a name that begins with `.` or `~`."""
    moodle(term, "first", {"~Student One_7": 1})
    term.grade(term.download("by-mail", {"two.ipynb": term.notebook(2, 0)}))
    back, said = feedback(term, "moodle")
    page = term.page("student-one_7").encode()
    assert back == {"student-one_7_assignsubmission_file_feedback.html": page}
    assert "Left out: two (week-1)" in said
    text = f"{HEADER}\nParticipant 8,Student Two,two@example.org,,,12,-\n"
    back, _ = feedback(term, "moodle", "--template", term.write("worksheet.csv", text))
    assert back["two_8_assignsubmission_file_feedback.html"] == term.page("two").encode()


def test_feedback_for_the_wrong_lms_or_for_several_assignments_is_refused(term):
    def refusal(*options):
        return term.run("export", "--format", *options, status=2).stderr

    term.grade(term.download("first", {"one_101_5001_a.ipynb": term.notebook()}))
    assert "Name it with --out" in refusal("canvas-feedback")
    assert "came from a Moodle download" in refusal("moodle-feedback", "--out", "back.zip")
    term.grade(term.download("second", {"one_101_6001_a.ipynb": term.notebook(week=2)}))
    assert "week-1, week-2" in refusal("canvas-feedback", "--out", "back.zip")
    assert not (term.root / "back.zip").exists()
