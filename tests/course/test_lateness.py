from datetime import UTC, datetime, timedelta

import pytest

from tests.course.classroom import LAB, build, export, grade_by_hand, gradebook, graded, scores

DUE = datetime(2026, 3, 1, 10, tzinfo=UTC)
RULES = f'[assignments.{LAB}]\ndue = "2026-03-01 12:00 +02:00"\nlate_penalty_per_day = "10%"\n'
EXTENSION = f'[assignments.{LAB}.extensions]\nada = "2 days"\n'


def configure(path, text):
    (path / "course.toml").write_text(text)


def late(student, **by):
    return graded(student, submitted_at=DUE + timedelta(**by))


def test_each_started_day_costs_its_share(path):
    configure(path, RULES)
    lateness = {"a": -1, "b": 0, "c": 1, "d": 86400, "e": 86401, "f": 30 * 86400}
    build(path, *(late(student, seconds=seconds) for student, seconds in lateness.items()))
    assert scores(path) == {"a": "10", "b": "10", "c": "9", "d": "9", "e": "8", "f": "0"}


def test_the_penalty_follows_course_toml_and_manual_grades_without_a_regrade(path):
    build(path, late("ada", hours=50))
    for text, expected in [
        (RULES, "7"),
        (RULES + EXTENSION, "9"),
        (RULES, "7"),
        ("# Nothing.", "10"),
    ]:
        configure(path, text)
        assert scores(path) == {"ada": expected}
    configure(path, RULES)
    grade_by_hand(path, "ada", "why", 2)
    assert scores(path) == {"ada": "8.4"}
    with gradebook(path) as book:
        entry = book.find_submission(LAB, "ada")
        assert entry.total_seconds_late == 50 * 3600
        assert entry.score - entry.late_submission_penalty == pytest.approx(8.4)


@pytest.mark.parametrize(
    ("due", "time", "score"),
    [
        ("2026-10-31 20:00", "2026-11-01T19:30-05:00", "9"),
        ("2026-10-31 20:00", "2026-11-01T20:30-05:00", "8"),
        ("2026-03-07 20:00", "2026-03-08T19:30-04:00", "9"),
        ("2026-03-07 20:00", "2026-03-08T20:30-04:00", "8"),
    ],
)
def test_days_are_counted_on_the_courses_clock(path, due, time, score):
    rules = RULES.replace("2026-03-01 12:00 +02:00", due)
    configure(path, f'time_zone = "America/New_York"\n{rules}')
    build(path, graded("ada", submitted_at=datetime.fromisoformat(time)))
    assert scores(path) == {"ada": score}


def test_work_that_may_be_late_is_held_back_only_while_lateness_costs_something(path):
    build(path, graded("ada", marked_late=True), graded("bob"), graded("cy", 0.0, 0.0))
    build(path, late("dee", hours=30), graded("dee"))
    assert scores(path) == {"ada": "10", "bob": "10", "cy": "0", "dee": "10"}
    configure(path, RULES + EXTENSION)
    assert scores(path) == {"ada": "", "bob": "", "cy": "0", "dee": ""}
    assert "--times" in export(path, "csv").held_back[0]


def test_work_that_the_course_had_before_the_due_date_needs_no_time(path):
    configure(path, RULES.replace("2026-", "2999-"))
    assert scores(build(path, graded("ada"))) == {"ada": "10"}


def test_the_last_settings_stay_while_the_file_is_absent_or_empty(path):
    configure(path, RULES)
    build(path, late("ada", hours=1))
    configure(path, "")
    assert scores(path) == {"ada": "9"}
    (path / "course.toml").unlink()
    assert scores(path) == {"ada": "9"} and not (path / "course.toml").exists()


def test_nbgraders_own_dates_extensions_and_penalty_count(path):
    with (path / "nbgrader_config.py").open("a") as config:
        config.write("c.LateSubmissionPlugin.penalty_method = 'zero'\n")
    build(path, late("ada", hours=1), late("bob", hours=1))
    with gradebook(path) as book:
        book.update_or_create_assignment(LAB, duedate=DUE)
        book.grant_extension(LAB, "bob", hours=2)
    build(path, late("bob", hours=1))
    assert scores(path) == {"ada": "0", "bob": "10"}


def test_an_extension_without_a_due_date_does_not_break_nbgrader(path):
    configure(path, EXTENSION)
    build(path, late("ada", hours=1))
    with gradebook(path) as book:
        assert book.find_submission(LAB, "ada").to_dict()["score"] == 10
