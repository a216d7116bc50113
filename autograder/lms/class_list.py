"""Who is in the class: nbgrader's list of students, or a file that Canvas or Moodle exports."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from autograder.course.directory import Course
from autograder.course.names import from_lms, name_spellings, name_words, student_id
from autograder.course.people import Member
from autograder.errors import InputError
from autograder.lms.matching import identifier
from autograder.lms.tables import ADDRESS, PARTICIPANT, Table, read_table

HEADINGS = {
    "student": ("SIS Login ID", "student_id", "id", "username", "login", "student"),
    "name": ("name", "full name", "student name"),
    "first": ("first_name", "given name"),
    "last": ("last_name", "surname", "family name"),
    "email": ("email", "email address"),
    "lms_user_id": ("lms_user_id", "lms_id", "canvas user id", "user id"),
    "number": ("ID number", "SIS User ID"),
    "participant": ("Identifier",),
    "team": ("Group",),
}


def read_roster(path: Path) -> tuple[list[Member], tuple[str, ...]]:
    """The class, and the warnings about the file. Raises InputError, which names the line."""
    table = read_table(path, [name for names in HEADINGS.values() for name in names])
    members, warnings = [], list(table.warnings)
    first_lines: dict[tuple[str, str], int] = {}
    for line, member in listed_in(table, path):
        if not member.student:
            raise InputError(f"{path} has no student id on line {line}.")
        if re.fullmatch(r"\d[.,]\d+E\+\d+", member.lms_user_id or member.student, re.IGNORECASE):
            raise InputError(
                f"{path} has an id on line {line} that a spreadsheet has rounded. "
                "Export the file again, and use it as it is."
            )
        if member.email and not ADDRESS.fullmatch(member.email):
            warnings.append(f"{path}, line {line}: {member.email!r} is not an email address.")
            member = replace(member, email="")
        keys = {"id": member.student, "address": member.email, "LMS id": member.lms_user_id}
        for kind, key in keys.items():
            if key and (first := first_lines.setdefault((kind, key.casefold()), line)) != line:
                raise InputError(
                    f"{path} has the {kind} {key!r} on line {first}, and again on line {line}."
                )
        if (safe := student_id(member.student)) != member.student:
            warnings.append(
                f"{path}, line {line}: {member.student!r} can't name a folder, so the id is {safe}."
            )
        members.append(replace(member, student=safe))
    if not members:
        raise InputError(f"{path} lists no student.")
    return members, tuple(warnings)


def enrol(course: Course, members: Sequence[Member]) -> list[Member]:
    """Adds them to the gradebook, and gives each the id by which the course already knows them."""
    roll = course.roll()
    known = [roll.recognise(member) for member in members]
    names = Counter(spelling for member in members for spelling in name_spellings(member.name))
    enrolled: dict[str, Member] = {}
    for member, student in zip(members, known, strict=True):
        if not student and all(names[spelling] == 1 for spelling in name_spellings(member.name)):
            student = roll.recognise_by_name(member)
            if student in known:
                student = None
            elif student:
                course.say(f"Warning: {member.student} was taken for {student} by name alone.")
        student = student or member.student
        if student in enrolled:
            raise InputError(
                f"The roster has two rows for the course's student {student}: "
                f"{enrolled[student].student} and {member.student}. Correct or remove one."
            )
        enrolled[student] = member
    found = [replace(member, student=student) for student, member in enrolled.items()]
    course.add_students(found)
    return found


def listed_in(
    table: Table, path: Path, names_suffice: bool = False
) -> Iterator[tuple[int, Member]]:
    """Each person with their line. The id is as written, and may be missing."""
    columns, is_canvas = _columns(table), _is_canvas(table)
    needed = ["student", "email", "number", "participant"]
    if names_suffice:
        needed += ["name", "last", "lms_user_id"]
    if all(columns[field] is None for field in needed):
        raise InputError(
            f"{path} has no column that says who a student is, such as `id` or `email`. "
            f"It has: {', '.join(table.header)}."
        )
    for line, row in zip(table.lines, table.rows, strict=True):
        cells = {field: "" if index is None else row[index] for field, index in columns.items()}
        if re.search(r"\w", "".join(row)) and (not is_canvas or _is_canvas_student(cells)):
            yield line, _member(cells, is_canvas)


def _is_canvas(table: Table) -> bool:
    marks = (("ID",), ("Student", "LastName"), ("Section", "SIS Login ID", "SIS User ID"))
    is_nbgraders = "last_name" in table.header
    return not is_nbgraders and all(table.column(*names) is not None for names in marks)


def _columns(table: Table) -> dict[str, int | None]:
    columns = {field: table.column(*names) for field, names in HEADINGS.items()}
    if _is_canvas(table):
        own = {"student": "SIS Login ID", "name": "Student", "lms_user_id": "ID"}
        return columns | {field: table.column(heading) for field, heading in own.items()}
    if columns["email"] is None:
        addresses = (i for row in table.rows for i, c in enumerate(row) if ADDRESS.fullmatch(c))
        columns["email"] = next(addresses, None)
    unnamed = all(columns[field] is None for field in ("name", "first", "last"))
    if unnamed and (columns["email"] or 0) > 1:
        # Moodle's files in another language. The columns have the same order in all of them.
        starts = {
            found and found["word"] for found in (PARTICIPANT.fullmatch(r[0]) for r in table.rows)
        }
        if len(starts) == 1 and None not in starts and len(table.header) > 5:
            columns |= {"student": None, "participant": 0, "name": 1}
        elif columns["student"] is None:
            columns |= {"first": 0, "last": 1}
    return columns


def _is_canvas_student(cells: dict[str, str]) -> bool:
    """Not one of the rows about the columns, nor the account behind Canvas's Student View."""
    words = sorted(name_words(f"{cells['name']} {cells['first']} {cells['last']}"))
    if not any(cells[field] for field in ("student", "lms_user_id", "number")):
        return words not in ([], ["points", "possible"])
    is_test = words == ["student", "test"] or re.fullmatch(r"[0-9a-f]{40}", cells["student"])
    return bool(cells["number"]) or not is_test


def _member(cells: dict[str, str], is_canvas: bool) -> Member:
    first, last, name = cells["first"], cells["last"], cells["name"]
    if is_canvas and name.count(",") == 1:
        last, first = (part.strip() for part in name.split(","))
        name = ""
    name = " ".join((name or f"{first} {last}").split())
    # A spreadsheet may have given a number decimals.
    student, user = (re.sub(r"^(\d+)[.,]0+$", r"\1", cells[f]) for f in ("student", "lms_user_id"))
    numbered = PARTICIPANT.fullmatch(cells["participant"])
    participant = numbered["number"] if numbered else ""
    if is_canvas:  # Without a login, the id that Canvas's downloads give.
        user = identifier(user)
        student = student or (user and from_lms("".join(name_words(last + first or name)), user).id)
    student = student or cells["email"] or cells["number"]
    if not student:
        student = from_lms(name or "participant", participant).id if numbered else ""
    sortable = f"{last.replace(',', '')}, {first}" if first or last else ""
    return Member(student, name, cells["email"], user, participant, sortable, cells["team"])
