"""Moodle's offline grading worksheet. Its headings are in the instructor's language."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from autograder.course.final import Final
from autograder.errors import InputError
from autograder.lms.matching import Person, moodle_number
from autograder.lms.points import readings
from autograder.lms.sheets import Column, Sheet
from autograder.lms.spreadsheet import as_number
from autograder.lms.tables import ADDRESS, PARTICIPANT, Table, read_table

_HEADINGS = ("Identifier", "Full name", "Grade", "Maximum Grade", "Last modified (grade)")
_TEAM = re.compile(r"\b(group|team|gruppe|groupe|groep|grupo|gruppo|[eé]quipe|equipo)[\W\d]", re.I)
_DOWNLOAD = "Use 'Download grading worksheet' on the assignment's page."


def sheet(
    template: Path | None,
    finals: list[Final],
    column: str | None,
    remembered: Mapping[str, str] | None = None,
) -> Sheet:
    remembered = remembered or {}
    assignment, *others = sorted({final.assignment for final in finals})
    if others:
        raise InputError(
            "A Moodle worksheet is for one assignment. "
            f"Choose with --assignment: {', '.join([assignment, *others])}."
        )
    table = read_table(template, _HEADINGS) if template else _new_table(finals)
    ids = table.column("Identifier") or 0
    participants = {
        index: match["number"]
        for index, row in enumerate(table.rows)
        if (match := PARTICIPANT.fullmatch(row[ids]))
    }
    if len(participants) * 2 <= len(table.rows):
        raise InputError(
            f"{template} is not a Moodle grading worksheet: its rows don't begin with "
            f"identifiers such as 'Participant 12'. {_DOWNLOAD}"
        )
    if table.column("Scale") is not None:
        raise InputError(f"{template} is graded on a scale. Set its grade type to Point in Moodle.")
    rows = [table.rows[index] for index in participants]

    cells = {index: {row[index] for row in rows} for index in range(len(table.header))}

    # In every language the name follows the identifier, and the maximum follows the grade.
    email = next((index for index in cells if any(map(ADDRESS.fullmatch, cells[index]))), None)
    name = table.column("Full name")
    if name is None and email is not None and email > ids + 1:
        name = ids + 1
    maximum = table.column("Maximum Grade")
    if maximum is None:
        constant = [index for index in cells if len(cells[index]) == 1]
        maximum = max((i for i in constant if any(readings(rows[0][i]).values())), default=None)
    if not column and assignment in remembered and table.column(remembered[assignment]) is not None:
        column = remembered[assignment]
    grade = table.column(column or "Grade")
    if grade is None and maximum is not None and not column:
        grade = maximum - 1
        if any(row[grade] and not readings(row[grade]) for row in rows):
            grade = None
    if grade is None:
        raise InputError(
            f"Cannot find the grade column of {template}. Name it with --column. "
            f"The file has: {', '.join(table.header)}."
        )
    if maximum != grade + 1 and table.column("Maximum Grade") is None:
        maximum = None
    out_of = next((row[maximum] for row in rows if row[maximum]), "") if maximum is not None else ""
    logins = [i for i in (email, *map(table.column, ("Username", "ID number"))) if i is not None]
    is_english = table.column("Identifier") is not None
    team = table.column("Group")
    if not is_english and email is not None and grade > email + 2:
        team = grade - 1  # It follows the status, if the assignment is for teams.

    def cell(row: int, index: int | None) -> str:
        return "" if index is None else table.rows[row][index]

    people = {
        row: Person(
            lms_id=number,
            name=cell(row, name),
            logins=tuple(cell(row, index) for index in logins),
            id_is_per_assignment=True,
            team=cell(row, team),
            is_locked=cell(row, table.column("Grade can be changed")) == "No",
        )
        for row, number in participants.items()
    }
    warnings = []
    if not template:
        warnings.append(
            "Without a template the worksheet is in English, and takes the assignment to be for "
            f"individuals and to have {finals[0].max_score:g} points in Moodle. It replaces the "
            "grades that are there now. Otherwise, give Moodle's with --template."
        )
    elif not is_english and any(row[grade] for row in rows):
        warnings.append(
            "Moodle reads only English dates back, and may skip students who have a grade. "
            "When you upload, allow it to update records that were modified more recently."
        )
    return Sheet(
        table,
        people,
        {assignment: Column(grade, out_of)},
        warnings,
        capped=True,
        verbatim=[table.column("Feedback comments")],
    )


def _new_table(finals: list[Final]) -> Table:
    if teams := [f.name for f in finals if f.lms_id and _TEAM.search(f"{f.name} ")]:
        raise InputError(
            f"{teams[0]!r} looks like a team. Its number would give the grade to whichever "
            f"participant has the same. Give the worksheet with --template. {_DOWNLOAD}"
        )
    # Moodle skips a row if its own grade is newer than this date, or if it can't read the date.
    now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
    rows = tuple(
        (f"Participant {final.lms_id}", final.name, "", as_number(final.max_score), now)
        for final in finals
        if moodle_number(final)
    )
    if not rows:
        raise InputError(
            "These submissions did not come from a Moodle download, so their participant ids are "
            f"not known. Give the worksheet with --template. {_DOWNLOAD}"
        )
    return Table(_HEADINGS, rows)
