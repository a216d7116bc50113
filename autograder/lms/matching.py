"""Which row of an LMS's file is which student. A doubt is listed, never guessed at."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from autograder.course.final import Final
from autograder.course.names import is_participant, is_team, name_spellings, name_words


@dataclass(frozen=True)
class Person:
    """What one row says about its student."""

    lms_id: str
    name: str = ""
    logins: tuple[str, ...] = ()
    """User names, student numbers and email addresses."""
    id_is_per_assignment: bool = False
    """Then another assignment's file gives the same id to someone else, so names must agree too."""
    team: str = ""
    is_locked: bool = False
    """The LMS won't import a grade for this row."""


@dataclass(frozen=True)
class RowMatch:
    rows: tuple[int, ...] = ()
    """Several for a team."""
    remark: str = ""
    """Why there is no row, or why this one deserves a look."""


def identifier(text: str) -> str:
    """The same for an id before and after a spreadsheet has taken it for a number."""
    number = re.fullmatch(r"0*(\d+?)([.,]0+)?", text.strip().removeprefix("'"))
    return number[1] if number else text.strip().casefold()


def match_all(finals: list[Final], people: Mapping[int, Person]) -> list[RowMatch]:
    """For the finals of one assignment, in their order."""
    rows = _Rows(people)
    matches = [rows.match(final) for final in finals]
    claims = Counter(row for match in matches for row in match.rows)
    shared = [[people[row].name for row in match.rows if claims[row] > 1] for match in matches]
    return [
        RowMatch((), f"shares the row of {names[0]!r} with another submission") if names else match
        for match, names in zip(matches, shared, strict=True)
    ]


def moodle_number(final: Final) -> str:
    is_from_moodle = any(tried.received.attempt.moodle_number for tried in final.attempts)
    return final.lms_id if is_from_moodle else ""


class _Rows:
    def __init__(self, people: Mapping[int, Person]) -> None:
        self._people = people
        self._index: dict[tuple[str, str], set[int]] = {}
        for row, person in people.items():
            keys = [
                ("id", person.lms_id),
                *(("name", name) for name in name_spellings(person.name)),
            ]
            for login in person.logins:
                keys += [("login", login), ("mailbox", login.partition("@")[0])]
            for kind, key in keys:
                self._index.setdefault((kind, identifier(key)), set()).add(row)

    def match(self, final: Final) -> RowMatch:
        if team := [row for row, own in self._people.items() if is_team(final.name, own.team)]:
            return RowMatch(tuple(team))
        keys = [
            ("id", final.lms_id),
            ("login", final.email),
            ("id", final.lms_user_id),
            ("login", final.lms_user_id),
        ]
        # An id from the LMS that isn't in its file means a student who left, not a namesake.
        if not final.lms_id:
            keys += [(kind, final.student) for kind in ("login", "mailbox", "id")]
            names = (final.name_in_download or final.name, final.student)
            keys += [("name", "".join(name_words(name))) for name in names]
        for kind, key in keys:
            rows = self._index.get((kind, identifier(key)), set()) if key else set()
            if len(rows) > 1:
                return RowMatch((), f"fits {len(rows)} rows")
            for row in rows:
                person = self._people[row]
                agrees = is_participant(final.name, person.name, person.team)
                if kind == "id" and person.id_is_per_assignment and not agrees:
                    doubt = (
                        f"has the id of {person.name!r}. Is this another assignment's worksheet?"
                    )
                    return RowMatch((), doubt)
                is_other = person.id_is_per_assignment and final.lms_id != person.lms_id
                if is_other and moodle_number(final):
                    return RowMatch((), "has another id. Is this another assignment's worksheet?")
                by_name = f"was matched to {person.name!r} by name alone"
                return RowMatch((row,), by_name if kind == "name" else "")
        return RowMatch((), "has no row")
