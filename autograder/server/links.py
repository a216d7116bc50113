"""Making and revoking personal links. The record keeps only a digest, so it lets nobody in."""

import hashlib
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from autograder.course.directory import Course
from autograder.course.entries import ALL, Link, Revocation
from autograder.errors import InputError
from autograder.lms.rosters import enrol, read_roster
from autograder.pages.spreadsheet import as_csv, as_text
from autograder.student.link import PersonalLink


@dataclass(frozen=True)
class LinkOwner:
    id: str
    name: str = ""
    is_instructor: bool = False


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def base_address(url: str) -> str:
    """Checks the server's address, and returns it without a final slash."""
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        is_fit = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_fit = False
    if not is_fit or any(character in url for character in "?#@ \t\r\n"):
        raise InputError(
            f"{url!r} is not the server's address. Write it like https://HOST or http://HOST:8000."
        )
    return url


def owner_of(course: Course, secret: str) -> LinkOwner | None:
    facts = course.facts
    link = facts.links.get(_digest(secret))
    if link is None:
        return None
    member = None if link.is_instructor else facts.members.get(link.person)
    return LinkOwner(link.person, member.name if member else "", link.is_instructor)


def issue_links(
    course: Course, people: Sequence[str], url: str, is_instructor: bool = False
) -> list[str]:
    """Makes a new link for each. Their earlier ones keep working."""
    links = [PersonalLink(url, secrets.token_hex(16)) for _ in people]
    with course.writing():
        for person, link in zip(people, links, strict=True):
            course.add((ALL, ALL), Link(_digest(link.secret), person, is_instructor))
    return [link.text for link in links]


def revoke_links(course: Course, who: str, is_instructor: bool) -> int:
    """Ends one person's links and sessions. Returns how many links they had."""
    with course.writing():
        links = course.facts.links.values()
        people = [link.person for link in links if link.is_instructor == is_instructor]
        theirs = [person for person in people if person == who]
        theirs = theirs or [person for person in people if person.casefold() == who.casefold()]
        for person in set(theirs):
            course.add((ALL, ALL), Revocation(person, is_instructor))
    return len(theirs)


def invite_class(course: Course, roster: Path, url: str, out: Path) -> int:
    """Writes the table of links that the instructor mails out. Returns the number of students."""
    listed, warnings = read_roster(roster)
    for warning in warnings:
        course.say(f"Warning: {warning}")
    if out.exists() and out.samefile(roster):
        raise InputError(f"--out would replace the roster, {roster}. Name another file.")
    try:
        file = os.open(out, os.O_WRONLY | os.O_CREAT, 0o600)
        if out.is_file():  # One that was there before keeps its mode.
            os.fchmod(file, 0o600)
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from None
    with open(file, "w", encoding="utf-8", newline="") as table:
        members = enrol(course, listed)
        links = issue_links(course, [member.student for member in members], url)
        rows = [(m.student, m.name, m.email, link) for m, link in zip(members, links, strict=True)]
        table.write(
            as_csv(map(as_text, row) for row in [("student", "name", "email", "link"), *rows])
        )
        table.truncate()
    return len(members)
