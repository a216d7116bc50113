"""Dates and time zones as people and programs spell them. Nothing ambiguous is guessed."""

import re
from collections import Counter
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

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
_CLOCK = r"(?:\d[:.h]\d\d(?:[.,]\d+)?|T\d{4,6}|\d ?[AP]\.?M\.?|noon)"
_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:?\d\d(:\d\d([.,]\d+)?)?|\d{8}T\d{4}(\d\d)?")
_IN_A_FILE_NAME = re.compile(r"\d{4}-\d\d-\d\d[-_]\d\d-\d\d-\d\d")
_ISO_EXAMPLE = "2026-10-02 23:59"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = re.compile(r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*")


def parse_zone(name: str) -> tzinfo:
    """Read a zone's IANA name in any letter case, or an offset. Raises ValueError."""
    name = name.strip().replace("−", "-")
    offset = re.fullmatch(_OFFSET, name, re.IGNORECASE)
    if offset:
        shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        if shift <= timedelta(hours=14):
            return timezone(-shift if offset[1] == "-" else shift)
    elif known := _zone_names().get(name.casefold().replace(" ", "_")):
        return ZoneInfo(known)
    raise ValueError(f"{name!r} is not a time zone. Use a name such as America/Chicago or UTC")


def parse_moment(
    text: str, zone: tzinfo | None, *, day_means: time | None = None, any_language: bool = False
) -> datetime:
    """Read a moment, with a fixed offset. Raises ValueError with the cause and the fix.

    `zone` applies if the text names none, and `day_means` if it gives no time of day.
    """
    text = " ".join(text.replace("−", "-").split()).strip("\"'")
    if len(text) > 100:
        raise ValueError("it is too long to be a date")
    if re.fullmatch(r"1\d{9}(\.\d+)?", text):
        return datetime.fromtimestamp(float(text), UTC)
    if "midnight" in text.lower():
        raise ValueError("midnight can mean the start or the end of a day. Write 00:00 or 23:59")
    local, named = _split_zone(text)
    moment = _parse_local(local.strip(), day_means, any_language)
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


def _split_zone(text: str) -> tuple[str, str]:
    flags = re.IGNORECASE
    # A name after an offset, as in "-0800 PST" or "+01:00[Europe/Paris]", must only repeat it.
    repeated = r"(?: ?[(\[][^\d]*[)\]]| (?![AP]M$)([A-Z]{1,5}))?$"
    found = re.search(rf"(?:{_CLOCK} ?|\d |\d(?=\+))({_OFFSET}){repeated}", text, flags)
    if found:
        hours = _ABBREVIATIONS.get((found[5] or "").upper())
        if hours and parse_zone(found[1]) != timezone(timedelta(hours=hours)):
            raise ValueError(f"{found[1]} and {found[5]} are different time zones. Keep one")
        return text[: found.start(1)], found[1]
    day = r"(\d{4}-\d\d-\d\d|.*[ ./]\d{4})"
    found = re.fullmatch(rf"{day}(-(?:0\d|1[0-2]):?[03]0|[-/]\d\d)", text)
    if found:
        raise ValueError(
            f"{found[2]} after the date is unclear: it can be a time or an offset. "
            f"Write it like {_ISO_EXAMPLE} -05:00"
        )
    word = r"(?<![A-Z/_])\(?([A-Z][A-Z_]*(?:/[\w+-]+)*(?:\d[A-Z]{3})?)\)?"
    found = re.search(rf"{word}(?= \d{{4}}$|$)", text, flags)
    if found and _is_a_zone(found[1]):
        return text[: found.start()] + text[found.end() :], found[1]
    return text, ""


def _is_a_zone(word: str) -> bool:
    is_short = word.upper() in (*_ABBREVIATIONS, *_SHARED_ABBREVIATIONS)
    return is_short or "/" in word or word.casefold() in _zone_names()


def _zone_called(name: str, moment: datetime, default: tzinfo | None) -> tzinfo:
    if default is not None and moment.replace(tzinfo=default).tzname() == name.upper():
        return default
    if name.upper() in _ABBREVIATIONS:
        return timezone(timedelta(hours=_ABBREVIATIONS[name.upper()]))
    if name.upper() in _SHARED_ABBREVIATIONS:
        raise ValueError(f"{name} names several time zones. Use a name such as America/Chicago")
    return parse_zone(name)


def _parse_local(text: str, day_means: time | None, any_language: bool) -> datetime:
    end_of_day = re.search(r"(?<=[ T])24:00(:00)?$", text)
    if end_of_day:
        start = _parse_local(text[: end_of_day.start()] + "00:00", day_means, any_language)
        return start + timedelta(days=1)
    try:
        if _ISO.fullmatch(text):
            return datetime.fromisoformat(text)
        if _IN_A_FILE_NAME.fullmatch(text):
            return datetime.strptime(text.replace("_", "-"), "%Y-%m-%d-%H-%M-%S")
        found = _parser(any_language).get_date_data(text)
    except (ValueError, OverflowError):
        raise _unreadable(text) from None
    if found.date_obj is None or found.date_obj.tzinfo or "+" in text:
        raise _unreadable(text)
    has_time = found.period == "time"
    _check_reading(text, found.locale, found.date_obj, has_time)
    if has_time:
        return found.date_obj
    if day_means is None:
        raise ValueError(f"{text!r} has no time of day")
    return datetime.combine(found.date_obj.date(), day_means)


def _unreadable(text: str) -> ValueError:
    return ValueError(
        f"{text!r} is not a date with a day, a month and a four-digit year. "
        f"Write it like {_ISO_EXAMPLE}"
    )


@cache
def _parser(any_language: bool) -> Any:
    from dateparser.date import DateDataParser  # It is slow to import, and ISO dates don't need it.

    settings = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"], "RETURN_TIME_AS_PERIOD": True}
    return DateDataParser(languages=None if any_language else ["en"], settings=settings)


def _check_reading(text: str, language: str, moment: datetime, has_time: bool) -> None:
    """Raise ValueError unless the text can mean only `moment`. dateparser guesses in silence."""
    from dateparser.conf import settings
    from dateparser.languages import default_loader

    english = default_loader.get_locale(language).translate(text, settings=settings)
    year_first = re.search(r"\d{4}[./-](\d\d?)[./-]\d", english)
    is_swapped = year_first and int(year_first[1]) != moment.month
    if is_swapped or str(moment.year) not in english or not 1970 <= moment.year < 3000:
        raise _unreadable(text)
    numeric = re.search(r"(?<![\d:./-])(\d\d?)[./, -]+(\d\d?)[./, -]+\d{4}", english)
    if numeric and not _MONTHS.search(english):
        first, second = int(numeric[1]), int(numeric[2])
        if first != second and max(first, second) <= 12:
            raise ValueError(
                f"{numeric[0]} is ambiguous. Write {moment.year}-{first:02}-{second:02} "
                f"or {moment.year}-{second:02}-{first:02}"
            )
    unused = _unused(english, moment, has_time)
    if unused:
        raise ValueError(
            f"{unused.title()!r} does not fit the rest of {text!r}. Write it like {_ISO_EXAMPLE}"
        )
    # "listopada" is October in Croatian, and November in Polish. A weekday tells them apart.
    if language != "en" and not any(day in english for day in _WEEKDAYS):
        others = (
            own
            for own in default_loader.get_locales()
            if own.is_applicable(text, settings=settings)
        )
        months = set(
            _MONTHS.findall(" ".join(own.translate(text, settings=settings) for own in others))
        )
        if len(months) > 1:
            raise ValueError(
                f"{text!r} is ambiguous: its month differs from one language to another. "
                f"Write it like {_ISO_EXAMPLE}"
            )


def _unused(english: str, moment: datetime, has_time: bool) -> str:
    """Find a part of the text that the moment does not show."""
    numbers = Counter([moment.year, moment.day])
    if not _MONTHS.search(english):
        numbers[moment.month] += 1
    hour = moment.hour
    for word in re.findall(r"[a-z]+", english):
        if word in _WEEKDAYS and word != _WEEKDAYS[moment.weekday()]:
            return word
        if word in ("am", "pm"):
            if not has_time or (word == "pm") != (moment.hour >= 12):
                return word
            if not re.search(rf"\b0?{hour}:", english):
                hour = hour % 12 or 12
    if has_time:
        numbers.update([hour, moment.minute, moment.second])
    whole_seconds = re.sub(r"(:\d\d:\d\d)[.,]\d+", r"\1", english)
    for number in re.findall(r"\d+", whole_seconds):
        numbers[int(number)] -= 1
        if numbers[int(number)] < 0:
            return number
    return ""
