"""A course's own deadlines, points and targets, from its course.toml."""

import difflib
import math
import os
import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from pathlib import Path
from typing import Any

from autograder import limits
from autograder.errors import InputError
from autograder.intake.records import AssignmentSettings, TaskSettings
from autograder.intake.text import decode_text, foreign_format, read_bytes
from autograder.submissions.dates import parse_moment, parse_zone

SETTINGS_FILE = "course.toml"
SETTINGS_TEMPLATE = """\
# This course's deadlines, points and targets. Every setting is optional.
# To use a line, remove its "#", and that of the [heading] above it.

## The zone of the dates below.
# time_zone = "America/Chicago"

# [assignments.03-train-on-batch]
## A date without a time means the end of that day.
# due = "2026-10-02 23:59"
## The share of the score that each started day of lateness costs.
# late_penalty_per_day = "10%"

# [assignments.03-train-on-batch.extensions]
## By student: more time, or a deadline of their own.
# student-01 = "2 days"
# student-02 = "2026-10-09 17:00"

# [assignments.03-train-on-batch.tasks.fast_steps]
## Points for a correct answer, and for meeting the speed target.
# points = 4
# speed_points = 6
## Speedups over the baseline. The stretch target is a distinction and carries no points.
# target = 1.5
# stretch = 5
"""

_END_OF_DAY = time(23, 59, 59)
_SYNONYMS = {"duedate": "due", "deadline": "due", "assignment": "assignments", "task": "tasks"}
_DURATION = r"(\d+(?:\.\d+)?) ?(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?)"
_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes"}


def read_settings(
    course: Path, known: Mapping[str, Collection[str]] | None = None
) -> Mapping[str, AssignmentSettings]:
    """Settings by assignment. With `known` (assignment -> tasks), other names are errors."""
    path = Path(course) / SETTINGS_FILE
    if not os.path.lexists(path):
        misnamed = Path(course).glob("[Cc][Oo][Uu][Rr][Ss][Ee].[Tt][Oo][Mm][Ll]*")
        for other in misnamed:
            if other.name.lower() in (SETTINGS_FILE, f"{SETTINGS_FILE}.txt"):
                raise InputError(f"{other} would be ignored. Rename it to {SETTINGS_FILE}.")
        return {}
    try:
        document = _parse_toml(read_bytes(path, limits.NOTE_BYTES))
    except InputError as error:
        raise InputError(f"{path} {error}.") from None
    try:
        return _course(document, known)
    except InputError as error:
        raise InputError(f"{path}: {error}.") from None


def _parse_toml(data: bytes) -> dict[str, Any]:
    if kind := foreign_format(data):
        raise InputError(f"is {kind}. Save it as plain text")
    text = re.sub(r"\r+\n?", "\n", decode_text(data)).replace("\xa0", " ").rstrip("\x1a")
    try:
        return tomllib.loads(text.translate(str.maketrans("“”", '""')))
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        shown = text.rstrip().split("\n")[: int(line[1]) if line else None][-1].strip()[:100]
        fix = (
            "Give each key and each heading once"
            if re.search("twice|overwrite", str(error))
            else 'Write key = value, with quotes around dates and text: due = "2026-10-02 23:59"'
        )
        raise InputError(f"is not valid TOML: {error}, in {shown!r}. {fix}") from None


def _course(
    document: dict[str, Any], known: Mapping[str, Collection[str]] | None
) -> dict[str, AssignmentSettings]:
    top = _table(document, "", ("time_zone", "assignments"))
    try:
        zone = parse_zone(str(top["time_zone"])) if "time_zone" in top else None
    except ValueError as error:
        raise InputError(f"time_zone: {error}") from None
    return {
        name: _assignment(table, f"assignments.{name}", zone, known[name] if known else None)
        for name, table in _table(top.get("assignments", {}), "assignments", known).items()
    }


def _assignment(
    value: Any, where: str, zone: tzinfo | None, tasks: Collection[str] | None
) -> AssignmentSettings:
    table = _table(value, where, [field.name for field in fields(AssignmentSettings)])
    due = _moment(table["due"], f"{where}.due", zone) if "due" in table else None
    extensions: dict[str, timedelta] = {}
    for student, length in _flattened(_table(table.get("extensions", {}), f"{where}.extensions")):
        extensions[student] = _extension(length, f"{where}.extensions.{student}", due, zone)
    by_task = _table(table.get("tasks", {}), f"{where}.tasks", tasks)
    penalty = _share(table.get("late_penalty_per_day", 0), f"{where}.late_penalty_per_day")
    return AssignmentSettings(
        due=due,
        late_penalty_per_day=penalty,
        extensions=extensions,
        tasks={task: _task(entry, f"{where}.tasks.{task}") for task, entry in by_task.items()},
    )


def _task(value: Any, where: str) -> TaskSettings:
    numbers = {}
    for key, entry in _table(value, where, [field.name for field in fields(TaskSettings)]).items():
        is_speedup = key in ("target", "stretch")
        number = _number(entry, "xX×" if is_speedup else "")
        if number is None or number < 0 or (is_speedup and number == 0):
            wanted = "a speedup above 0, such as 1.5" if is_speedup else "a number, 0 or more"
            raise InputError(f"{where}.{key} is {entry!r}, and must be {wanted}")
        numbers[key] = number
    if numbers.get("stretch", math.inf) < numbers.get("target", 0):
        raise InputError(f"{where}.stretch is below the target. Raise it or leave it out")
    return TaskSettings(**numbers)


def _table(value: Any, where: str, allowed: Collection[str] | None = None) -> dict[str, Any]:
    """A TOML table, with its keys respelled as in `allowed`."""
    if not isinstance(value, dict):
        raise InputError(f"{where} must be a table. Write [{where}] and put its entries below")
    if allowed is None:
        return value
    spellings = {_bare(name): name for name in allowed}
    table = {}
    for key, entry in value.items():
        bare, place = _bare(key), f"{where}.{key}".lstrip(".")
        name = key if key in allowed else spellings.get(bare, _SYNONYMS.get(bare))
        if name is None or name not in allowed:
            raise InputError(f"{place} is unknown. {_suggestion(key, allowed)}")
        if name in table:
            raise InputError(f"{place} repeats {name}. Remove one of them")
        table[name] = entry
    return table


def _suggestion(key: str, allowed: Collection[str]) -> str:
    if _bare(key) == "timezone":
        return "Move time_zone to the top of the file, above every [heading]"
    if close := difflib.get_close_matches(key.lower(), list(allowed), n=1):
        return f"Write {close[0]}, if that is what you meant"
    if not allowed:
        return "There is nothing to set here: remove it"
    return f"Move it under the right [heading], or use one of: {', '.join(allowed)}"


def _bare(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.casefold())


def _flattened(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted jane.doe as a table within a table."""
    pending = list(table.items())
    for key, value in pending:
        if isinstance(value, dict):
            pending += [(f"{key}.{inner}", entry) for inner, entry in value.items()]
        else:
            yield unicodedata.normalize("NFC", key.strip()), value


def _moment(value: Any, where: str, zone: tzinfo | None) -> datetime:
    try:
        text = value.isoformat() if isinstance(value, date) else str(value)
        return parse_moment(text, zone, day_means=_END_OF_DAY)
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None


def _extension(value: Any, where: str, due: datetime | None, zone: tzinfo | None) -> timedelta:
    if _number(value, "") is not None:
        raise InputError(f'{where} is {value!r}, with no unit. Write "2 days" or "36 hours"')
    text = str(value).strip().lower()
    if re.fullmatch(rf"\+?({_DURATION}(,? ?(and )?))+", text) and len(text) < 60:
        parts = [(_UNITS[unit[0]], float(amount)) for amount, unit in re.findall(_DURATION, text)]
        if max(amount for _, amount in parts) > 10_000:
            raise InputError(f"{where} is {value!r}, which is too long. Give a date")
        length = sum((timedelta(**{unit: amount}) for unit, amount in parts), timedelta())
        if due is None or zone is None or any(unit in ("hours", "minutes") for unit, _ in parts):
            return length
        # "2 days" ends at the same time on the clock, even if the clocks change in between.
        return (due.astimezone(zone) + length).astimezone(UTC) - due
    if not re.search(r"\d{4}", text):
        raise InputError(f'{where} is {value!r}. Write a length ("2 days") or a date (2026-10-09)')
    deadline = _moment(value, where, zone)
    if due is None:
        raise InputError(f"{where} is a date, but the assignment has none. Set its due")
    if deadline < due:
        raise InputError(f"{where} is before the assignment is due. Give a later date")
    return deadline - due


def _share(value: Any, where: str) -> float:
    percent = isinstance(value, str) and value.strip().endswith("%")
    number = _number(value, "%")
    # A bare 1 could be meant as 1% or as all of the score.
    if number is None or number < 0 or (number > 100 if percent else number >= 1):
        raise InputError(
            f'{where} is {value!r}. Write a percentage ("10%") or a share below 1 (0.1)'
        )
    return number / 100 if percent else number


def _number(value: Any, units: str) -> float | None:
    text = re.sub(r"^(\d+),(\d\d?)$", r"\1.\2", str(value).strip().rstrip(units).strip())
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
