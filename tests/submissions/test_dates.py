from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from autograder.submissions.dates import parse_moment

CHICAGO = ZoneInfo("America/Chicago")


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-15 12:00",
        "2026-01-15 18:00:00.000000 UTC",
        "2026-01-15T18:00:00Z",
        "20260115T180000Z",
        "2026-01-15 10:00:00 -0800",
        "2026-01-15 10:00:00 -08",
        "2026-01-15T23:30:00+05:30",
        "2026-01-15 20:00 UTC+2",
        "2026-01-15 13:00 GMT-05:00",
        "2026-01-15 10:00:00 america/los_angeles",
        "2026-01-15 13:00:00 Etc/GMT+5",
        "2026-01-15T19:00+01:00[Europe/Paris]",
        "2026-01-15 10:00:00 PST",
        "2026-01-15 12:00 CST",
        "2026-01-15 06:00 AoE",
        "2026-01-15 24:00 +06:00",
        "Thu Jan 15 19:00:00 CET 2026",
        "Thu, 15 Jan 2026 18:00:00 GMT",
        "January 15th, 2026 at 1pm EST",
        "15.01.2026 12:00",
        "1/15/2026 12:00 PM",
        "2026/01/15  12:00",
        "2026-01-15-12-00-00",
        "1768500000",
    ],
)
def test_each_spelling_gives_the_same_moment(text):
    assert parse_moment(text, CHICAGO) == datetime(2026, 1, 15, 18, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2026 12:00", "2026-01-02 or 2026-02-01"),
        ("1.2.2026 12:00", "ambiguous"),
        ("01 02 2026 12:00", "ambiguous"),
        ("2026-13-01 12:00", "not a date"),
        ("15/01/26 12:00", "four-digit year"),
        ("Jan 15 12:00", "four-digit year"),
        ("Friday Jan 2026 12:00", "a day"),
        ("2026-01-15", "no time of day"),
        ("2026-02-30 12:00", "not a date"),
        ("2026-01-15 12:00 IST", "several time zones"),
        ("2026-01-15 12:00 Mars/Olympus", "not a time zone"),
        ("2026-01-15 12:00 +9900", "not a time zone"),
        ("2026-11-01 01:30", "clocks change"),
        ("2026-03-08 02:30", "clocks change"),
        ("9" * 99, "not a date"),
    ],
)
def test_nothing_unclear_is_guessed(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_moment(text, CHICAGO)
