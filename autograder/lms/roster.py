"""A class list that says who each of the gradebook's students is."""

from dataclasses import replace
from pathlib import Path

from autograder.course.final import Final
from autograder.course.lateness import Deadline
from autograder.errors import InputError
from autograder.lms.matching import identifier
from autograder.lms.tables import read_table

_HEADINGS = {
    "student": ("student_id", "id", "username", "login", "student"),
    "name": ("name", "full name"),
    "first": ("first_name", "given name"),
    "last": ("last_name", "surname", "family name"),
    "email": ("email", "email address"),
    "lms_user_id": ("lms_user_id", "lms_id"),
}


def with_roster(finals: list[Final], path: Path) -> tuple[list[Final], tuple[str, ...]]:
    """Fills in names, addresses and LMS ids, and adds the students who handed in nothing.

    Also gives the warnings about the file.
    """
    table = read_table(path, [name for names in _HEADINGS.values() for name in names])
    columns = {field: table.column(*names) for field, names in _HEADINGS.items()}
    if columns["student"] is None:
        raise InputError(f"{path} has no `id` column with the students' ids in the gradebook.")
    listed: dict[str, dict[str, str]] = {}
    for line, row in zip(table.lines, table.rows, strict=True):
        cells = {field: "" if index is None else row[index] for field, index in columns.items()}
        if not cells["student"]:
            raise InputError(f"{path} has no student id on line {line}.")
        if listed.setdefault(identifier(cells["student"]), cells) != cells:
            raise InputError(f"{path} lists {cells['student']!r} a second time on line {line}.")
    known = {identifier(final.student) for final in finals}
    everyone = finals + [
        Final(
            model.assignment,
            cells["student"],
            model.max_score,
            deadline=Deadline(model.deadline.due),
        )
        for model in {final.assignment: final for final in finals}.values()
        for key, cells in listed.items()
        if key not in known
    ]
    everyone.sort(key=lambda final: (final.assignment, final.student))
    return [_described(s, listed.get(identifier(s.student))) for s in everyone], table.warnings


def _described(final: Final, cells: dict[str, str] | None) -> Final:
    if cells is None:
        return final
    return replace(
        final,
        name=cells["name"] or f"{cells['first']} {cells['last']}".strip() or final.name,
        email=cells["email"] or final.email,
        lms_user_id=cells["lms_user_id"] or final.lms_user_id,
    )
