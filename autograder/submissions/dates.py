"""Dates and time zones as people and programs spell them. Nothing ambiguous is guessed."""

import re
import warnings
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser

# CST, IST and BST are left out: each names several zones.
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
    if re.fullmatch(r"\d{10}(\.\d+)?", text):
        return datetime.fromtimestamp(float(text), UTC)
    local, named = _split_zone(text)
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


def _split_zone(text: str) -> tuple[str, str]:
    flags = re.IGNORECASE
    # A name after an offset, as in "-0800 PST" or "+01:00[Europe/Paris]", only repeats it.
    if found := re.search(rf"{_CLOCK} ?({_OFFSET})( ?[(\[].*[)\]]| [A-Z]+)?$", text, flags):
        return text[: found.start(1)], found[1]
    name = r"(?![AP]M\b)[A-Z][A-Z_]*(?:/[\w+-]+)*(?:\d[A-Z]{3})?"
    if found := re.search(rf"{_CLOCK}( ?\(?({name})\)?)(?= \d{{4}}$|$)", text, flags):
        return text[: found.start(1)] + text[found.end(1) :], found[2]
    if found := re.search(r"\d (UTC|GMT|AoE|[A-Z]+(?:/[A-Z_-]+)+)$", text, flags):
        return text[: found.start(1)], found[1]
    return text, ""


def _zone_called(name: str, moment: datetime, default: tzinfo | None) -> tzinfo:
    if default is not None and moment.replace(tzinfo=default).tzname() == name.upper():
        return default
    if name.upper() in _ABBREVIATIONS:
        return timezone(timedelta(hours=_ABBREVIATIONS[name.upper()]))
    if name.upper() in ("CST", "IST", "BST"):
        raise ValueError(f"{name} names several time zones. Use a name such as America/Chicago")
    return parse_zone(name)


def _parse_local(text: str, day_means: time | None) -> datetime:
    text = re.sub(r"^(\d{4}-\d\d-\d\d)[-_](\d\d)-(\d\d)-(\d\d)$", r"\1 \2:\3:\4", text.strip())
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
    if one.tzinfo is not None:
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
    if one.hour != other.hour:
        if day_means is None:
            raise ValueError(f"{text!r} has no time of day")
        return datetime.combine(one.date(), day_means)
    return one + timedelta(days=bool(next_day))
