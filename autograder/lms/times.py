"""A table of when students handed in: Moodle's worksheet, a report from Canvas, or one's own."""

import re
from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path

from autograder.course.dates import parse_moment
from autograder.course.people import Member
from autograder.errors import InputError, Say
from autograder.lms import class_list
from autograder.lms.tables import read_table

_FROM_AN_LMS = ("Last modified (submission)", "Submitted Date", "Submission Date")
_TIME = (*_FROM_AN_LMS, "submitted_at", "submission time", "submitted", "timestamp", "time", "date")
_ASSIGNMENT = ("assignment", "assignment name", "assignment title")
_NO_TIME = re.compile(r"'?[-–—]*|n/?a|none|null", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    line: int
    member: Member
    time: datetime | None
    assignment: str = ""
    """Its title in the table."""
    file: str = ""
    """Which of the student's files it is about, if it says."""


@dataclass(frozen=True)
class Times:
    path: Path
    rows: tuple[Row, ...]
    is_from_an_lms: bool
    """Then it has the time of each student's last upload, as of the day that it was made."""


def read_times(path: Path, zone: tzinfo | None, say: Say) -> Times:
    """`zone` is that of a time which names none. Raises InputError, which names the line."""
    people = [name for names in class_list.HEADINGS.values() for name in names]
    table = read_table(path, [*people, *_TIME, *_ASSIGNMENT])
    if (when := table.column(*_TIME)) is None:
        raise InputError(
            f"{path} has no column of times. Call it `time`, or download Moodle's worksheet with "
            f"English as your language. It has: {', '.join(table.header)}."
        )
    clock, date = table.column("time"), table.column("date")
    parts = [date, clock] if when == clock and date is not None else [when]
    assignment, file = table.column(*_ASSIGNMENT), table.column("file")
    cells = dict(zip(table.lines, table.rows, strict=True))

    def cell(line: int, index: int | None) -> str:
        return "" if index is None else cells[line][index]

    rows = []
    for line, member in class_list.listed_in(table, path, names_suffice=True):
        text = " ".join(cell(line, index) for index in parts).strip()
        try:
            time = None if _NO_TIME.fullmatch(text) else parse_moment(text, zone)
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}.") from None
        rows.append(Row(line, member, time, cell(line, assignment), cell(line, file)))
    for warning in table.warnings:
        say(f"Warning: {warning}")
    return Times(path, tuple(rows), table.column(*_FROM_AN_LMS) is not None)
