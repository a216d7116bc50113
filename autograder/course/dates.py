"""Dates and time zones as people and programs spell them. Nothing ambiguous is guessed."""

import re
import warnings
from collections import Counter
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser

# Each names several zones.
_SHARED_ABBREVIATIONS = ("CST", "IST", "BST")
_ABBREVIATIONS = {
    **dict.fromkeys(["UTC", "GMT", "Z", "UT", "WET"], 0),
    **{"WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "SAST": 2},
    **{"SGT": 8, "HKT": 8, "AWST": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11},
    **{"NZST": 12, "NZDT": 13, "HST": -10, "AKST": -9, "AKDT": -8, "AOE": -12},
    **{"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CDT": -5, "EST": -5, "EDT": -4},
}
_OFFSET = r"(?:UTC|GMT)? ?([-+])(\d\d?)(?::?([0-5]\d))?"
_CLOCK = r"(?:\d:\d\d(?:[.,]\d+)?|T\d{4,6}|\d ?[AP]\.?M\.?)"
_ISO_EXAMPLE = "2026-10-02 23:59"
_WORDS = parser.parserinfo()
# Times of day that dateutil refuses or reads in part, and the spelling that it reads in full.
_RESPELLINGS = {
    r"^(\d{4}-\d\d-\d\d)[-_](\d\d)-(\d\d)-(\d\d)\b": r"\1 \2:\3:\4",
    r"(?<![^ T])(\d\d?)\.(\d\d)\.(\d\d)(?![\d./])": r"\1:\2:\3",
    r"(?<![^ T])(\d\d?)(?:\.| ?h ?)(\d\d)(?![\d./]| ?m)": r"\1:\2",
    r"(?<![^ T])(\d\d?)h(?! ?\d)\b": r"\1:00",
    r"\b(12(:00)? ?)?(noon|midday)\b": "12:00",
}


def parse_zone(name: str) -> tzinfo:
    """A zone from its IANA name in any letter case, or from an offset. Raises ValueError."""
    name = name.strip().replace("−", "-")
    if offset := re.fullmatch(_OFFSET, name, re.IGNORECASE):
        shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        if shift <= timedelta(hours=14):
            return timezone(-shift if offset[1] == "-" else shift)
    elif known := _zone_names().get(name.casefold().replace(" ", "_")):
        return ZoneInfo(known)
    raise ValueError(f"{name!r} is not a time zone. Use a name such as America/Chicago or UTC")


def parse_moment(text: str, zone: tzinfo | None, *, day_means: time | None = None) -> datetime:
    """The moment, with a fixed offset. Raises ValueError with the cause and the fix.

    `zone` applies if the text names none, and `day_means` if it gives no time of day.
    """
    text = " ".join(text.replace("−", "-").split()).strip("\"'")
    if len(text) > 100:
        raise ValueError("it is too long to be a date")
    if re.fullmatch(r"1\d{9}(\.\d+)?", text):
        return datetime.fromtimestamp(float(text), UTC)
    if "midnight" in text.lower():
        raise ValueError("midnight can mean the start or the end of a day. Write 00:00 or 23:59")
    local, named = _split_zone(_respelled(text))
    moment = _parse_local(local, day_means)
    if named:
        zone = _zone_called(named, moment, zone)
    if zone is None:
        raise ValueError(f"{text!r} has no time zone. Add one to it, or set time_zone")
    first, second = (moment.replace(tzinfo=zone, fold=fold).utcoffset() for fold in (0, 1))
    if first is None or first != second:
        raise ValueError(
            f"the clocks change at {text!r}, so it is unclear. Give an offset such as -05:00"
        )
    return moment.replace(tzinfo=timezone(first))


@cache
def _zone_names() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones()}


def _respelled(text: str) -> str:
    for pattern, spelling in _RESPELLINGS.items():
        text = re.sub(pattern, spelling, text, flags=re.IGNORECASE)
    return text


def _split_zone(text: str) -> tuple[str, str]:
    flags = re.IGNORECASE
    # A name after an offset, as in "-0800 PST" or "+01:00[Europe/Paris]", must only repeat it.
    repeated = r"(?: ?[(\[][^\d]*[)\]]| (?![AP]M$)([A-Z]{1,5}))?$"
    if found := re.search(rf"(?:{_CLOCK} ?|\d |\d(?=\+))({_OFFSET}){repeated}", text, flags):
        hours = _ABBREVIATIONS.get((found[5] or "").upper())
        if hours and parse_zone(found[1]) != timezone(timedelta(hours=hours)):
            raise ValueError(f"{found[1]} and {found[5]} are different time zones. Keep one")
        return text[: found.start(1)], found[1]
    day = r"(\d{4}-\d\d-\d\d|.*[ ./]\d{4})"
    if found := re.fullmatch(rf"{day}(-(?:0\d|1[0-2]):?[03]0|[-/]\d\d)", text):
        raise ValueError(
            f"{found[2]} after the date is unclear: it can be a time or an offset. "
            f"Write it like {_ISO_EXAMPLE} -05:00"
        )
    name = r"(?![AP]M\b)[A-Z][A-Z_]*(?:/[\w+-]+)*(?:\d[A-Z]{3})?"
    if found := re.search(rf"{_CLOCK}( ?\(?({name})\)?)(?= \d{{4}}$|$)", text, flags):
        return text[: found.start(1)] + text[found.end(1) :], found[2]
    names = "|".join([*_ABBREVIATIONS, *_SHARED_ABBREVIATIONS])
    if found := re.search(rf"\d ?({names}|[A-Z]+(?:/[A-Z_-]+)+)$", text, flags):
        return text[: found.start(1)], found[1]
    return text, ""


def _zone_called(name: str, moment: datetime, default: tzinfo | None) -> tzinfo:
    if default is not None and moment.replace(tzinfo=default).tzname() == name.upper():
        return default
    if name.upper() in _ABBREVIATIONS:
        return timezone(timedelta(hours=_ABBREVIATIONS[name.upper()]))
    if name.upper() in _SHARED_ABBREVIATIONS:
        raise ValueError(f"{name} names several time zones. Use a name such as America/Chicago")
    return parse_zone(name)


def _parse_local(text: str, day_means: time | None) -> datetime:
    text = text.strip()
    unreadable = ValueError(f"{text!r} is not a date. Write it like {_ISO_EXAMPLE}")
    if next_day := re.search(r"(?<=[ T])24:00(:00)?$", text):
        text = text[: next_day.start()] + "00:00"
    try:
        with warnings.catch_warnings(action="error"):
            # What differs between two defaults was not in the text.
            one = parser.parse(text, default=datetime(2000, 1, 1, 0))
            other = parser.parse(text, default=datetime(2004, 3, 15, 1))
    except (ValueError, OverflowError, ArithmeticError, Warning):
        raise unreadable from None
    if one.tzinfo is not None or "+" in text:
        raise unreadable
    if one.date() != other.date() or str(one.year) not in text or not 1970 <= one.year < 3000:
        raise ValueError(f"{text!r} needs a day, a month and a four-digit year: {_ISO_EXAMPLE}")
    if numeric := re.search(r"(?<![\d:./-])(\d\d?)[./, -]+(\d\d?)[./, -]+\d{4}", text):
        first, second = int(numeric[1]), int(numeric[2])
        if first != second and max(first, second) <= 12:
            raise ValueError(
                f"{numeric[0]} is ambiguous. Write {one.year}-{first:02}-{second:02} "
                f"or {one.year}-{second:02}-{first:02}"
            )
    has_time = one.hour == other.hour
    if unused := _unused(text, one, has_time):
        raise ValueError(
            f"{unused!r} does not fit the rest of {text!r}. Write it like {_ISO_EXAMPLE}"
        )
    if not has_time:
        if day_means is None:
            raise ValueError(f"{text!r} has no time of day")
        return datetime.combine(one.date(), day_means)
    return one + timedelta(days=1 if next_day else 0)


def _unused(text: str, moment: datetime, has_time: bool) -> str:
    """A part of the text that the moment does not show. dateutil drops such parts in silence."""
    words = re.findall(r"[a-z]+", text, re.IGNORECASE)
    numbers = Counter([moment.year, moment.day])
    if not any(map(_WORDS.month, words)):
        numbers[moment.month] += 1
    hour = moment.hour
    for word in words:
        if _WORDS.weekday(word) not in (None, moment.weekday()):
            return word
        if (is_afternoon := _WORDS.ampm(word)) is not None:
            if not has_time or is_afternoon != (moment.hour >= 12):
                return word
            if not re.search(rf"\b{hour}:", text):
                hour = hour % 12 or 12
    if has_time:
        numbers.update([hour, moment.minute, moment.second])
    whole_seconds = re.sub(r"(:\d\d:\d\d|\d{6})[.,]\d+", r"\1", text)
    for number in re.findall(rf"{moment.year}(?=\d{{4}}|\D|$)|\d\d?", whole_seconds):
        numbers[int(number)] -= 1
        if numbers[int(number)] < 0:
            return number
    return ""
