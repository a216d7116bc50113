"""Giving a download's attempts their times from a table. A doubtful row is listed, and not used."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from autograder.course.attempts import Attempt, Submission
from autograder.course.directory import Course
from autograder.course.entries import HandedIn, Key, Received
from autograder.course.history import History
from autograder.course.names import is_team, names_differ
from autograder.course.people import Member, Roll
from autograder.errors import InputError
from autograder.lms import columns
from autograder.lms.matching import identifier
from autograder.lms.times import Row, Times


@dataclass(frozen=True)
class _Undated:
    """An attempt in the download at hand, to which no system has given a time."""

    history: History
    received: Received


_Class = Mapping[str, Sequence[_Undated]]
"""By student, for one assignment's download."""


def check_fit(times: Times, submissions: Sequence[Submission]) -> None:
    """Raises InputError if the table could be for any of several assignments."""
    undated = (own for own in submissions if own.assignment and not own.attempt.submitted_at)
    assignments = sorted({own.attempt.slot or own.assignment for own in undated})
    if len(assignments) > 1 and not any(row.assignment for row in times.rows):
        raise InputError(
            f"{times.path} doesn't say which assignment it is for. Add a column `assignment`, "
            f"or choose with --assignment: {', '.join(assignments)}."
        )


def apply_times(
    course: Course, times: Times, found: Mapping[Key, Collection[int]], only: str | None
) -> None:
    """`found` are the numbers of the download's attempts. The scores follow at the next look."""
    downloads: dict[str, dict[str, list[_Undated]]] = defaultdict(lambda: defaultdict(list))
    for key, numbers in found.items():
        history = course.history(*key)
        for own in map(history.find, sorted(set(numbers))):
            if key[1] and (not own.attempt.submitted_at or own.number in history.times):
                downloads[own.attempt.slot or key[1]][key[0]].append(_Undated(history, own))
    if not downloads:
        course.say(f"Warning: {times.path} was not used, as every attempt has a time of its own.")
    roll = course.roll()
    for assignment, students in downloads.items():
        rows: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in _rows_of(course, times, assignment, is_named=assignment == only):
            owners = _owners(row.member, students, roll)
            if len(owners) == 1:
                rows[owners[0], row.file].append(row)
                _note_address(course, roll.member(owners[0]), students[owners[0]], row.member)
            else:
                fits = f"fits {len(owners)} students" if owners else "has no undated attempt here"
                who = row.member.name or row.member.student
                course.say(f"Time not used: {times.path}, line {row.line}: {who!r} {fits}.")
        for (student, _), own_rows in rows.items():
            if doubt := _date(course, times, own_rows, students, student):
                line = own_rows[0].line
                course.say(f"Time not used: {times.path}, line {line}, for {student}: {doubt}.")
        for student in sorted(students.keys() - {student for student, _ in rows}):
            if not all(own.received.attempt.submitted_at for own in students[student]):
                course.say(f"No time: {student} ({assignment}) has none in {times.path}.")


def _rows_of(course: Course, times: Times, assignment: str, is_named: bool) -> list[Row]:
    rows = [row for row in times.rows if row.time]
    if not (titles := dict(enumerate(sorted({row.assignment for row in rows} - {""})))):
        return rows
    heading = columns.remembered(course, "canvas").get(assignment, "")
    fits = (heading and columns.still_there(heading, titles)) or columns.fitting(assignment, titles)
    if is_named and len(titles) == 1 and titles[0] not in course.facts.settings_text.known:
        fits = [0]
    if len(fits) != 1:
        course.say(
            f"Warning: it is unclear which of {', '.join(map(repr, titles.values()))} is "
            f"{assignment}. Keep only its rows in {times.path}, and give --assignment."
        )
        return []
    return [row for row in rows if row.assignment == titles[fits[0]]]


def _owners(member: Member, students: _Class, roll: Roll) -> list[str]:
    """By Moodle's number, the course's id, the address or Canvas's number, or else by name."""
    attempts = {student: own[-1].received.attempt for student, own in students.items()}
    if member.participant:
        if found := [id for id, own in attempts.items() if _has_folder(member, own)]:
            return found
        # Another number means another person, or another assignment's worksheet.
        attempts = {id: own for id, own in attempts.items() if not own.moodle_number}
    if known := roll.recognise(member):
        return [known] if known in attempts else []
    if (number := identifier(member.lms_user_id or member.student)).isdecimal():
        return [
            id
            for id, own in attempts.items()
            if number in (own.lms_id, roll.member(id).lms_user_id, identifier(id))
            if not names_differ(own.name, member.name)
        ]
    name = member.name or member.student
    names = {id: own.name or roll.member(id).name for id, own in attempts.items()}
    return [id for id, own in names.items() if own and name and not names_differ(own, name)]


def _has_folder(member: Member, attempt: Attempt) -> bool:
    has_number = attempt.moodle_number == member.participant and member.has_folder(attempt.name)
    return has_number or is_team(attempt.name, member.team)


def _note_address(course: Course, known: Member, own: Sequence[_Undated], listed: Member) -> None:
    """It tells namesakes apart in Moodle's later downloads."""
    is_theirs = own[-1].received.attempt.moodle_number and listed.participant and not listed.team
    if is_theirs and listed.email and not known.email:
        course.add_students([Member(known.student, email=listed.email)])


def _date(course: Course, times: Times, rows: Sequence[Row], students: _Class, student: str) -> str:
    """Stores the time of one student's rows. Otherwise gives the reason why not."""
    time, file = rows[0].time, rows[0].file
    assert time
    if other := next((row for row in rows if row.time != time), None):
        return f"line {other.line} has another time. Say in a column `file` which file each is for"
    pool = [
        own
        for own in students[student]
        if not file or re.search(rf"(^|[/_]){re.escape(file)}$", own.received.attempt.file)
    ]
    attempts = [own.received.attempt for own in pool]
    last = [o for o in pool if not any(0 < o.received.attempt.upload < a.upload for a in attempts)]
    # All files in one Moodle folder were there at its time.
    places = {re.sub("_assignsubmission_.*", "", own.received.attempt.file) for own in last}
    if len(places) != 1:
        listed = ", ".join(own.received.attempt.file for own in students[student])
        return f"it must fit one of {listed}. Name that in a column `file`"
    marks = any(own.received.attempt.marked_late for group in students.values() for own in group)
    for own in last:
        due = course.settings.of(own.received.attempt.slot or own.history.assignment).due
        others = [r for r in own.history.attempts if all(r is not o.received for o in last)]
        doubt = _is_of_another(time, own.received, others, times.is_from_an_lms)
        doubt = doubt or _against_mark(time, own.received, others, due, marks)
        if doubt and not file:
            return f"{doubt}. Download the files and the table again, or add a column `file`"
    for own in last:
        if own.history.times.get(own.received.number) != time:
            course.decide(
                own.history.key, [HandedIn(own.received.number, time)], str(times.path), None
            )
    return ""


def _is_of_another(
    time: datetime, received: Received, others: Sequence[Received], is_from_an_lms: bool
) -> str:
    """A table that is older or newer than the download describes another upload."""
    attempt = received.attempt
    if time == attempt.submitted_at:
        return ""
    if time > received.found_at:
        return f"the course had {attempt.file} before that time"
    # The same reading of the clock means that `time_zone` was corrected.
    before = attempt.submitted_at or time
    if is_from_an_lms and time > before and time.replace(tzinfo=before.tzinfo) != before:
        return f"an earlier table showed that {attempt.file} was there at {before}"
    undated = replace(received, attempt=replace(attempt, submitted_at=None))
    for other in (other for other in others if not other.receipt):
        known = other.attempt.submitted_at
        if other.is_before(undated) and known and time <= known:
            return f"it isn't later than the time of the earlier attempt {other.number}"
        if undated.is_before(other) and not (known and time < known):
            return f"it may be the time of the later attempt {other.number}"
    return ""


def _against_mark(
    time: datetime,
    received: Received,
    others: Sequence[Received],
    due: datetime | None,
    marks: bool,
) -> str:
    """`marks` says whether Canvas marked any file, and so has a due date at all."""
    attempt, is_late = received.attempt, bool(due and time > due)
    if attempt.upload and marks and is_late and not attempt.marked_late:
        return f"it is after the due date, but Canvas didn't mark {attempt.file} as late"
    on_time = (other for other in others if other.attempt.upload and not other.attempt.marked_late)
    if attempt.marked_late and due and not is_late and any(on_time):
        return f"it is before the due date, but Canvas marked {attempt.file} as late"
    return ""
