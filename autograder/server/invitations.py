"""From a roster to the table of links that the instructor mails out."""

import os
from pathlib import Path

from autograder.course.directory import Course
from autograder.errors import InputError
from autograder.lms.class_list import enrol, read_roster
from autograder.lms.spreadsheet import as_csv, as_text
from autograder.server.links import LinkOwner, Links


def invite_class(course: Course, roster: Path, url: str, out: Path) -> int:
    """Returns the number of students."""
    members, warnings = read_roster(roster)
    for warning in warnings:
        course.say(f"Warning: {warning}")
    if out.exists() and out.samefile(roster):
        raise InputError(f"--out would replace the roster, {roster}. Name another file.")
    try:
        file = os.open(out, os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from None
    with open(file, "w", encoding="utf-8", newline="") as table:
        members = enrol(course, members)
        people = [LinkOwner(own.student, own.name, own.lms_user_id) for own in members]
        links = Links(course.path).issue(people, url)
        rows = [(m.student, m.name, m.email, link) for m, link in zip(members, links, strict=True)]
        table.write(
            as_csv(map(as_text, row) for row in [("student", "name", "email", "link"), *rows])
        )
        table.truncate()
    return len(members)
