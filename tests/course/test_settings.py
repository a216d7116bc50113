import re
from datetime import UTC, datetime, timedelta

import pytest

from autograder.course.settings import SETTINGS_TEMPLATE, read_settings
from autograder.errors import InputError
from autograder.intake.records import AssignmentSettings, TaskSettings

A = "03-train-on-batch"
KNOWN = {A: ["fast_steps"]}
FILLED = re.sub(r"(?m)^# (?=\[|\S+ =)", "", SETTINGS_TEMPLATE)
EXPECTED = AssignmentSettings(
    due=datetime(2026, 10, 3, 4, 59, tzinfo=UTC),
    late_penalty_per_day=0.1,
    extensions={"student-01": timedelta(days=2), "student-02": timedelta(days=6, minutes=1021)},
    tasks={"fast_steps": TaskSettings(4, 6, 1.5, 5)},
)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "course.toml").write_bytes(text.encode(encoding))
        return read_settings(tmp_path, KNOWN)

    return read


def test_no_file_and_the_template_set_nothing(tmp_path, read):
    assert read_settings(tmp_path / "new") == read(SETTINGS_TEMPLATE) == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_templates_examples_work_in_any_encoding(read, encoding):
    assert read("# Zoë\r\n" + FILLED.replace("\n", "\r\n"), encoding) == {A: EXPECTED}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('time_zone = "America/Chicago"', 'TimeZone = "america/chicago"'),
        ('"2026-10-02 23:59"', "2026-10-02T23:59:00"),
        ('"2026-10-02 23:59"', "2026-10-03T04:59:00Z"),
        ('due = "2026-10-02 23:59"', "Due-Date = “Oct 2, 2026 11:59 pm”"),
        ('"10%"', "0.1"),
        ('"2 days"', '"1 day, 24h"'),
        ("1.5", '"1,5x"'),
        (f"assignments.{A}", f"Assignments.{A.upper()}"),
    ],
)
def test_other_clear_spellings_mean_the_same(read, old, new):
    assert old in FILLED
    assert read(FILLED.replace(old, new)) == {A: EXPECTED}


def test_a_bare_date_is_the_end_of_that_day_and_days_follow_the_clock(read):
    lines = ["due = 2026-10-31", "extensions.jane.doe = '2 days'"]
    found = read("\n".join(["time_zone = 'America/Chicago'", f"[assignments.{A}]", *lines]))[A]
    assert found.due == datetime(2026, 11, 1, 4, 59, 59, tzinfo=UTC)
    assert found.extensions == {"jane.doe": timedelta(hours=49)}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("speed_points", "speed_pionts", "fast_steps.speed_pionts is unknown. Write speed_points"),
        (A, "03-train-on-bach", f"Write {A}"),
        ("tasks.fast_steps", "tasks.other", "tasks.other is unknown.*fast_steps"),
        ("stretch = 5", "time_zone = 'UTC'", "top of the file"),
        ("stretch = 5", "Target = 5", "repeats target"),
        ("stretch = 5", "target = 5", "each key and each heading once"),
        ("stretch = 5", "stretch = 1.2", "below the target"),
        ("points = 4", "points = -1", r"\.points is -1"),
        ("points = 4", "points = true", r"\.points is True"),
        ("1.5", "nan", "target is nan"),
        ('"10%"', "10", "late_penalty_per_day is 10. Write a percentage"),
        ('"2 days"', "2", "student-01 is 2, with no unit"),
        ("2 days", "two days", "student-01 is 'two days'. Write a length"),
        ("2026-10-09", "2026-09-09", "student-02 is before"),
        ("2026-10-02", "02/10/2026", "due: 02/10/2026 is ambiguous"),
        ('"2026-10-02 23:59"', "Oct 2", "line 9.*quotes"),
        ('time_zone = "America/Chicago"', "", "due: .* set time_zone"),
        ("America/Chicago", "Central", "time_zone: 'Central' is not a time zone"),
        (f"[assignments.{A}.extensions]", "[[assignments.x]]", "x is unknown"),
    ],
)
def test_a_mistake_is_named_with_its_fix(read, old, new, message):
    assert old in FILLED
    with pytest.raises(InputError, match=f"course.toml.*{message}"):
        read(FILLED.replace(old, new))


def test_a_misnamed_file_is_not_silently_ignored(tmp_path):
    (tmp_path / "Course.toml.txt").write_text(FILLED)
    with pytest.raises(InputError, match="Rename it"):
        read_settings(tmp_path)
