"""`grade --times`."""

import pytest

SETTINGS = """\
time_zone = "America/Chicago"
[assignments.week-1]
due = "2020-10-02 23:59"
late_penalty_per_day = "10%"
"""
WORKSHEET = "Identifier,Full name,Email address,Last modified (submission)\n"
ONE = "Student One_7_assignsubmission_file/a.ipynb"


@pytest.fixture
def timed(term):
    term.write("course/course.toml", SETTINGS)

    def grade(source, table, *options, status=0):
        term.write("times.csv", table)
        return term.grade(source, "--times", "times.csv", *options, status=status).stderr

    return grade


def attempts(term, student):
    return len(list((term.course / "attempts" / "week-1" / student).glob("*/files")))


@pytest.mark.parametrize(
    "table",
    [
        "student,time\nonestudent_101,2020-10-05 09:00\n",
        "Student;Date;Time\n101;2020-10-05;9:00\n",
        "name,submitted\nStudent One,5 October 2020 9am\n",
        "id,user_id,submitted_at\n9,101,2020-10-05T14:00:00Z\n",
        "Student Name,Student ID,Assignment Name,Due Date,Submitted Date\n"
        'Student One,101,Quiz,,"Oct 9, 2020 at 9:00:00 AM CDT"\n'
        'Student One,101,Lab: Week 1,,"Oct 5, 2020 at 9:00:00 AM CDT"\n',
    ],
)
def test_a_time_replaces_canvas_late_mark(term, timed, table):
    timed(term.download("a", {"onestudent_LATE_101_5001_a.ipynb": term.notebook()}), table)
    row = term.rows()["onestudent_101"]
    assert (row["score"], row["submitted_at"]) == ("7", "2020-10-05T14:00:00+00:00")


def test_a_graded_download_gets_its_times_without_a_regrade_and_keeps_them(term, timed):
    files = {ONE: term.notebook(), "Student Two_8_assignsubmission_file/a.ipynb": term.notebook()}
    term.grade(term.zipped("a", files))
    jobs = len(term.runners.jobs)
    table = WORKSHEET + (
        'Participant 7,Student One,one@example.org,"Sunday, 4 October 2020, 1:05 PM"\n'
        "Participant 8,Student Two,two@example.org,-\n"
        'Participant 9,Student Three,three@example.org,"Sunday, 4 October 2020, 1:05 PM"\n'
    )
    said = timed("a.zip", table)
    assert term.scores() == {"student-one_7": 8, "student-two_8": "needs_review"}
    assert "line 4: 'Student Three'" in said and "No time: student-two_8" in said
    again = timed("a.zip", table) + term.grade("a.zip").stderr + term.grade("course").stderr
    assert "Changed" not in again and len(term.runners.jobs) == jobs
    assert term.shown("student-one_7") == {8} and attempts(term, "student-one_7") == 1
    for folder in ("submitted", "autograded"):
        stamp = term.course / folder / "student-one_7" / "week-1" / "timestamp.txt"
        assert stamp.read_text() == "2020-10-04 18:05:00 UTC"


def test_a_mistyped_time_or_zone_can_be_corrected(term, timed):
    source = term.download("a", {ONE: term.notebook()})
    table = WORKSHEET + "Participant 7,Student One,,2020-10-03 01:00\n"
    timed(source, table)
    term.edit("course/course.toml", "America/Chicago", "America/Denver")
    timed(source, table)
    assert term.rows()["student-one_7"]["submitted_at"] == "2020-10-03T07:00:00+00:00"
    assert "from 9 to 8" in timed(source, "student,time\nstudent-one_7,2020-10-04 01:00\n")
    term.run("regrade", "student-one_7", "--device", "cpu")
    assert term.scores() == {"student-one_7": 8} and attempts(term, "student-one_7") == 1


def test_a_table_and_a_download_of_different_days_are_not_joined(term, timed):
    early, late = (f"{WORKSHEET}Participant 7,Student One,,2020-10-0{d} 12:00\n" for d in (1, 4))
    old = term.download("old", {ONE: term.notebook(1, 0)})
    new = term.download("new", {ONE: term.notebook()})
    timed(old, early)
    assert "an earlier table showed" in timed(old, late)
    assert "earlier attempt 1" in timed(new, early)
    assert "later attempt 2" in timed(old, "student,time\n7,2020-10-04 12:00\n")
    timed(new, late)
    assert term.scores() == {"student-one_7": 8}
    term.run("pick", "student-one_7", "--attempt", "1")
    assert term.scores() == {"student-one_7": 1}


@pytest.mark.parametrize(
    ("table", "doubt"),
    [
        ("student,time\n101,2020-10-05 09:00\n", "Canvas didn't mark"),
        ("student,time\n101,2999-10-05 09:00\n", "before that time"),
        ("student,time\n101,2020-10-01 09:00\n101,2020-10-05 09:00\n", "line 3 has another time"),
        ("student,time\nStudent One,2020-10-01 09:00\n", "fits 2 students"),
        ("student,assignment,time\n101,week-2,2020-10-01 09:00\n", "unclear which of 'week-2'"),
        (f"{WORKSHEET}Participant 101,Student Two,,2020-10-01 09:00\n", "no undated attempt"),
    ],
)
def test_a_doubtful_row_is_listed_and_not_used(term, timed, table, doubt):
    names = "onestudent_101_5001_a.ipynb", "onestudent_LATE_102_5002_a.ipynb"
    assert doubt in timed(term.download("a", dict.fromkeys(names, term.notebook())), table)
    assert term.scores() == {"onestudent_101": 10, "onestudent_102": "needs_review"}
    assert not any(row["submitted_at"] for row in term.rows().values())


def test_another_assignments_worksheet_gives_no_time(term, timed):
    table = f"{WORKSHEET}Participant 31,Student One,one@example.org,2020-10-09 12:00\n"
    assert "Time not used" in timed(term.download("a", {ONE: term.notebook()}), table)
    assert term.scores() == {"student-one_7": "needs_review"}


def test_a_teams_rows_give_its_folder_the_time(term, timed):
    table = "Identifier,Full name,Group,Last modified (submission)\n" + "".join(
        f"Participant {number},Student {number},Team {team},2020-10-0{day} 12:00\n"
        for number, team, day in [(5, "B", 9), (6, "A", 3), (7, "A", 3)]
    )
    timed(term.download("a", {"Team A_5_assignsubmission_file/a.ipynb": term.notebook()}), table)
    assert term.scores() == {"team-a_5": 9}


def test_of_several_files_the_table_must_name_one(term, timed):
    source = term.download("a", {"one.ipynb": term.notebook(), "one (1).ipynb": term.notebook(1)})
    assert "column `file`" in timed(source, "student,time\none,2020-10-01 12:00\n")
    table = "student,file,time\none,one.ipynb,2020-10-03 12:00\none,one (1).ipynb,2020-10-01 12:00"
    timed(source, table)
    assert term.scores() == {"one": 9}


def test_a_timestamp_of_its_own_stands(term, timed):
    files = {"one/week-1/a.ipynb": term.notebook(), "one/week-1/timestamp.txt": "2020-10-01 12:00"}
    assert "not used" in timed(term.download("a", files), "student,time\none,2020-10-05 12:00\n")
    assert term.scores() == {"one": 10}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("student,time\none,03/10/2020 12:00\n", "line 2: 03/10/2020 is ambiguous"),
        ("student,time\none,2020-10-03\n", "no time of day"),
        ("student,when\none,2020-10-03 12:00\n", "no column of times"),
        ("student,time\none,2020-10-03 12:00\n", "which assignment it is for"),
    ],
)
def test_a_bad_table_stops_before_anything_is_stored(term, timed, table, cause):
    files = {f"one_week-{week}.ipynb": term.notebook(week=week) for week in (1, 2)}
    assert cause in timed(term.download("a", files), table, status=2)
    assert not (term.course / "attempts").exists()
