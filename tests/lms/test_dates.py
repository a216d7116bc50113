from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import pytest

from autograder.course.dates import parse_moment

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


@pytest.mark.parametrize("day", ["2026-10-15", "Oct 15 2026", "15.10.2026", "Thu, 10/15/2026"])
@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        *((rest, "23:59:00-05:00") for rest in ["11.59 pm", "11.59pm", "23.59", "23h59"]),
        ("11:59:30 p.m.", "23:59:30-05:00"),
        ("23h59 +02:00", "23:59:00+02:00"),
        ("17h", "17:00:00-05:00"),
        ("- 17:00", "17:00:00-05:00"),
        ("noon", "12:00:00-05:00"),
        ("12 noon EST", "12:00:00-05:00"),
        ("12 pm", "12:00:00-05:00"),
        ("12 am", "00:00:00-05:00"),
        ("-07:00", "23:59:59-07:00"),
        ("-07", "23:59:59-07:00"),
        ("+0200", "23:59:59+02:00"),
        ("UTC+2", "23:59:59+02:00"),
        ("PDT", "23:59:59-07:00"),
    ],
)
def test_all_that_follows_the_day_is_read(day, rest, expected):
    moment = parse_moment(f"{day} {rest}", CHICAGO, day_means=time(23, 59, 59))
    assert moment.isoformat() == f"2026-10-15T{expected}"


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
        ("2026011512", "not a date"),
        ("2026-01-15 -05:00", "no time of day"),
        ("2026-01-15-05:00", "a time or an offset"),
        ("2026-01-15/16", "unclear"),
        ("2026-01-15 midnight", "00:00 or 23:59"),
        ("2026-01-15 10:00 11:00", "Write it like"),
        ("2026-01-15 5pm 6pm", "Write it like"),
        ("2026-01-15 11:59.30", "Write it like"),
        ("2026-01-15 30m", "Write it like"),
        ("Jan 15 2026 2026", "Write it like"),
        ("Friday Jan 15 2026 12:00", "'Friday' does not fit"),
        ("2026-01-15 11.5 pm", "Write it like"),
        ("2026-01-15 13 am", "Write it like"),
        ("2026-01-15 5:00 -0500 pm", "Write it like"),
        ("2026-01-15 10:00 -0500 PST", "different time zones"),
    ],
)
def test_nothing_unclear_is_guessed(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_moment(text, CHICAGO)


@pytest.mark.parametrize(
    "text",
    [
        "Monday, 12 October 2026, 9:05 PM",
        "Montag, 12. Oktober 2026, 21:05",
        "Montag, 12. Oktober 2026, 21:05 Uhr",
        "lundi 12 octobre 2026, 21:05",
        "lunes, 12 de octubre de 2026, 21:05",
        "segunda-feira, 12 out. 2026, 21:05",
        "maanantaina 12. lokakuuta 2026, 21.05",
        "ponedjeljak, 12. listopada 2026., 21:05",
        "понедельник, 12 октября 2026, 21:05",
        "12 Ekim 2026, Pazartesi, 9:05 PM",
        "2026. október 12., hétfő, 21:05",
        "2026年 10月 12日(月曜日) 21:05",
        "2026년 10월 12일(월요일) 오후 9:05",
        "12. Oktober 2026, 21:05",
    ],
)
def test_a_table_may_be_in_any_language(text):
    moment = parse_moment(text, CHICAGO, any_language=True)
    assert moment.isoformat() == "2026-10-12T21:05:00-05:00"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("12 listopada 2026, 21:05", "differs from one language to another"),
        ("Dienstag, 12. Oktober 2026, 21:05", "'Tuesday' does not fit"),
        ("Montag, 12.10.2026, 21:05", "ambiguous"),
        ("Montag, 12. Oktober 2026", "no time of day"),
        ("gestern, 21:05", "not a date"),
    ],
)
def test_nothing_is_guessed_in_another_language(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_moment(text, CHICAGO, any_language=True)
