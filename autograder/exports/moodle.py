"""Moodle's offline grading worksheet. Its headings are in the instructor's language."""

import re
from pathlib import Path

from autograder.course.final import Final
from autograder.errors import InputError
from autograder.exports.matching import Person
from autograder.exports.points import readings
from autograder.exports.sheets import Column, Sheet
from autograder.exports.spreadsheet import as_number
from autograder.exports.tables import Table, read_table

_HEADINGS = ("Identifier", "Full name", "Grade", "Maximum Grade", "Last modified (grade)")
_PARTICIPANT = re.compile(r"[^\d@]+(\d+)")
_ADDRESS = re.compile(r"\S+@\S+")
_DOWNLOAD = "Use 'Download grading worksheet' on the assignment's page."


def sheet(template: Path | None, finals: list[Final], column: str | None) -> Sheet:
    assignment, *others = sorted({final.assignment for final in finals})
    if others:
        raise InputError(
            "A Moodle worksheet is for one assignment. "
            f"Choose with --assignment: {', '.join([assignment, *others])}."
        )
    table = read_table(template, _HEADINGS) if template else _new_table(finals)
    ids = table.column("Identifier") or 0
    participants = {
        index: match[1]
        for index, row in enumerate(table.rows)
        if (match := _PARTICIPANT.fullmatch(row[ids]))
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
    email = next((index for index in cells if any(map(_ADDRESS.fullmatch, cells[index]))), None)
    name = table.column("Full name")
    if name is None and email is not None and email > ids + 1:
        name = ids + 1
    maximum = table.column("Maximum Grade")
    if maximum is None:
        constant = [index for index in cells if len(cells[index]) == 1]
        maximum = max((i for i in constant if any(readings(rows[0][i]).values())), default=None)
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
    people = {
        index: Person(
            lms_id=number,
            name="" if name is None else table.rows[index][name],
            logins=tuple(table.rows[index][i] for i in logins),
            id_is_per_assignment=True,
        )
        for index, number in participants.items()
    }
    warning = (
        "Without a template the worksheet is in English, and takes the assignment to have "
        f"{finals[0].max_score:g} points in Moodle. Otherwise, give Moodle's with --template."
    )
    return Sheet(
        table,
        people,
        {assignment: Column(grade, out_of)},
        warnings=[] if template else [warning],
        capped=True,
        verbatim=[table.column("Feedback comments")],
    )


def _new_table(finals: list[Final]) -> Table:
    rows = tuple(
        (f"Participant {final.lms_id}", final.name, "", as_number(final.max_score), "-")
        for final in finals
        if final.lms_id.isdecimal()
    )
    if not rows:
        raise InputError(
            "These submissions did not come from a Moodle download, so their participant ids are "
            f"not known. Give the worksheet with --template. {_DOWNLOAD}"
        )
    return Table(_HEADINGS, rows)
