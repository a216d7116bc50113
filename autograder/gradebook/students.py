"""The gradebook's list of students."""

import re

from nbgrader import api
from sqlalchemy.orm import Session

from autograder.course.people import Member
from autograder.text import printable


def as_member(row: api.Student) -> Member:
    name = " ".join(filter(None, [row.first_name, row.last_name]))
    return Member(row.id, name, row.email or "", row.lms_user_id or "")


def members(session: Session) -> list[Member]:
    return [as_member(row) for row in session.query(api.Student)]


def describe(session: Session, member: Member) -> None:
    """What `member` leaves blank stays as it is."""
    row = session.get(api.Student, member.student) or api.Student(id=member.student)
    first, last = split_name(member.sortable_name or member.name)
    row.first_name, row.last_name = first or row.first_name, last or row.last_name
    row.email = member.email or row.email
    row.lms_user_id = member.lms_user_id or row.lms_user_id
    session.add(row)


def split_name(name: str) -> tuple[str, str]:
    """nbgrader writes names into HTML and CSV unescaped, so they lose what either would act on."""
    words = re.sub(r'[<>&"\\;\s]+', " ", printable(name))
    if "," in words:
        last, _, first = words.partition(",")
    else:
        first, _, last = words.strip().rpartition(" ")
    first, last = (part.replace(",", "").lstrip("=+-@ ").strip()[:128] for part in (first, last))
    return first, last
