"""Canvas's gradebook export, which is also the file that it imports."""

import re
from collections.abc import Mapping
from pathlib import Path

from autograder.course.final import Final
from autograder.errors import InputError
from autograder.lms.columns import fitting, still_there
from autograder.lms.matching import Person
from autograder.lms.sheets import Column, Sheet
from autograder.lms.spreadsheet import as_number
from autograder.lms.tables import Table, read_table

_HEADINGS = ("Student", "ID", "SIS User ID", "SIS Login ID", "Section")
_LOGINS = ("SIS User ID", "SIS Login ID", "Integration ID")
_POINTS = "Points Possible"
_TITLE_AND_ID = re.compile(r"(.*?)\s*\(\d+\)")


def sheet(
    template: Path | None,
    finals: list[Final],
    column: str | None,
    remembered: Mapping[str, str] | None = None,
) -> Sheet:
    remembered = remembered or {}
    table = read_table(template, _HEADINGS) if template else _new_table(finals)
    ids, section = table.column("ID"), table.column("Section")
    names = [i for i in map(table.column, ("Student", "LastName", "FirstName")) if i is not None]
    if ids is None or section is None or not names:
        raise InputError(
            f"{template} is not a Canvas gradebook: it lacks a Student, ID or Section column. "
            "Export one from the course's Grades page."
        )
    logins = [index for index in map(table.column, _LOGINS) if index is not None]
    people, points = {}, ("",) * len(table.header)
    for index, row in enumerate(table.rows):
        name = " ".join(row[i] for i in names).strip()
        if name.casefold() == _POINTS.casefold() and not row[ids]:
            points = row
        elif any(row[i] for i in (ids, *logins)):
            people[index] = Person(row[ids], name, tuple(row[i] for i in logins))
    assignments = sorted({final.assignment for final in finals})
    if template:
        candidates = {
            index: heading
            for index, heading in enumerate(table.header)
            if _TITLE_AND_ID.fullmatch(heading) or index > section
            if "read only" not in points[index].casefold()
            and not re.search(r"(Current|Final|Override) (Score|Points|Grade)", heading, re.I)
        }
        found, warnings = _find_columns(assignments, candidates, column, remembered, template)
    else:
        found = {name: len(_HEADINGS) + index for index, name in enumerate(assignments)}
        warnings = [
            "Without a template, Canvas offers to create each assignment whose title it doesn't "
            "know. To fill in existing ones, give your gradebook export with --template."
        ]
    columns = {name: Column(index, points[index]) for name, index in found.items()}
    return Sheet(table, people, columns, warnings)


def _find_columns(
    assignments: list[str],
    candidates: dict[int, str],
    column: str | None,
    remembered: Mapping[str, str],
    template: Path,
) -> tuple[dict[str, int], list[str]]:
    if column and len(assignments) > 1:
        raise InputError(f"Say with --assignment which goes there: {', '.join(assignments)}.")
    advice = (
        "Name the heading with --assignment and --column. "
        f"The file has: {', '.join(candidates.values()) or 'no assignment'}."
    )
    found: dict[str, int] = {}
    warnings = []
    named = {} if column else {a: still_there(h, candidates) for a, h in remembered.items()}
    free = {i: h for i, h in candidates.items() if not any(i in own for own in named.values())}
    for assignment in assignments:
        if named.get(assignment) == []:
            warnings.append(f"{template} no longer has {remembered[assignment]!r}.")
        fits = named.get(assignment) or fitting(column or assignment, free)
        if len(fits) > 1 or set(fits) & set(found.values()):
            raise InputError(f"It is unclear which column of {template} is {assignment}. {advice}")
        if fits:
            found[assignment] = fits[0]
            warnings.append(f"{assignment} went into the column {candidates[fits[0]]!r}.")
        else:
            warnings.append(f"{assignment} has no column, and was left out. {advice}")
    if not found:
        raise InputError(
            f"{template} has no column for {column or ', '.join(assignments)}. {advice}"
        )
    return found, warnings


def _new_table(finals: list[Final]) -> Table:
    points = {final.assignment: as_number(final.max_score) for final in finals}
    students: dict[str, tuple[str, ...]] = {}
    for final in sorted(finals, key=lambda final: not final.lms_id):
        lms_id = final.lms_id or final.lms_user_id
        row = (final.name or final.student, lms_id, "", final.student, "")
        students.setdefault(final.student, row + ("",) * len(points))
    names = sorted(points)
    rows = ((_POINTS, "", "", "", "", *map(points.__getitem__, names)), *sorted(students.values()))
    return Table((*_HEADINGS, *names), rows)
