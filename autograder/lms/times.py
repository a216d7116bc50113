"""Giving attempts their times from a table. A doubtful row is listed, and not used."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from pathlib import Path

from autograder.course.attempts import Submission
from autograder.course.dates import parse_moment
from autograder.course.directory import Course
from autograder.course.entries import HandedIn, Key, Received
from autograder.course.history import History
from autograder.course.people import IdEvidence, ListedPerson, Member, Roll
from autograder.errors import InputError, Say
from autograder.lms.rosters import listed_in, read_class_table
from autograder.lms.sheets import fitting, still_there
from autograder.lms.systems import every_lms
from autograder.lms.tables import Table

_TIME = ("submitted_at", "submission time", "submitted", "timestamp", "time", "date")
_ASSIGNMENT = ("assignment", "assignment name", "assignment title")
_NO_TIME = re.compile(r"'?[-–—]*|n/?a|none|null", re.IGNORECASE)


@dataclass(frozen=True)
class TimeRow:
    line: int
    person: ListedPerson
    time: datetime | None
    assignment: str = ""
    """Its title in the table."""
    file: str = ""
    """Which of the student's files it is about, if it says."""
    problem: str = ""
    """Why its time can't be read."""


@dataclass(frozen=True)
class Times:
    path: Path | None
    rows: tuple[TimeRow, ...]
    is_from_an_lms: bool
    """Then it has the time of each student's last upload, as of the day that it was made."""


@dataclass(frozen=True)
class _Undated:
    """An attempt to which no system has given a time."""

    history: History
    received: Received


_Class = Mapping[str, Sequence[_Undated]]
"""By student, for one assignment's download."""


def read_times(path: Path, zone: tzinfo | None, say: Say) -> Times:
    """Read the table. `zone` is that of a time which names none. Raises InputError."""
    table = read_class_table(path, [*_TIME, *_ASSIGNMENT])
    times = _times_in(table, zone)
    headings = ", ".join(table.header)
    if times is None:
        raise InputError(f"{path} has no column of times. Call it `time`. It has: {headings}.")
    if times.rows and not any(row.person.shown or row.person.email for row in times.rows):
        raise InputError(
            f"{path} has no column that says who a student is, such as `student` or `email`. "
            f"It has: {headings}."
        )
    for row in times.rows:
        if row.problem:
            raise InputError(f"{path}, line {row.line}: {row.problem}.")
    for warning in table.warnings:
        say(f"Warning: {warning}")
    return times


def _times_in(table: Table, zone: tzinfo | None) -> Times | None:
    found = (lms.time_column(table) for lms in every_lms().values())
    of_an_lms = next((index for index in found if index is not None), None)
    when = table.column(*_TIME) if of_an_lms is None else of_an_lms
    if when is None:
        return None
    date = table.column("date")
    parts = [date, when] if when == table.column("time") and date is not None else [when]
    about = table.column(*_ASSIGNMENT), table.column("file")
    rows = []
    for index, person in listed_in(table).items():
        cells = table.rows[index]
        text, time, problem = " ".join(cells[part] for part in parts).strip(), None, ""
        try:
            if not _NO_TIME.fullmatch(text):
                time = parse_moment(text, zone, any_language=True)
        except ValueError as error:
            problem = str(error)
        assignment, file = ("" if own is None else cells[own] for own in about)
        rows.append(TimeRow(table.lines[index], person, time, assignment, file, problem))
    return Times(table.path, tuple(rows), of_an_lms is not None)


def check_fit(times: Times, submissions: Sequence[Submission]) -> None:
    """Raise InputError if the table could be for any of several assignments."""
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
    """Date the attempts of a download. `found` has their numbers."""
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
        _note_addresses(course, roll, [row.person for row in times.rows], assignment)
        rows: dict[str, list[TimeRow]] = defaultdict(list)
        for row in _rows_of(course, times, assignment, is_named=assignment == only):
            owners = _owners(row.person, assignment, students, roll)
            if len(owners) == 1:
                rows[owners[0]].append(row)
            else:
                fits = f"fits {len(owners)} students" if owners else "has no undated attempt here"
                who = row.person.shown or row.person.email
                course.say(f"Time not used: {times.path}, line {row.line}: {who!r} {fits}.")
        _date_class(course, times, rows, students)
        for student in sorted(students.keys() - rows.keys()):
            if not all(own.received.attempt.submitted_at for own in students[student]):
                course.say(f"No time: {student} ({assignment}) has none in {times.path}.")


def take_from_template(course: Course, table: Table, assignment: str) -> None:
    """Store what a grade sheet knows: addresses, and the times that held scores wait for."""
    roll, people = course.roll(), list(listed_in(table).values())
    _note_addresses(course, roll, people, assignment)
    students = {}
    for final in course.finals(course.everyone(assignment)):
        if final.score is None and any(tried.lateness.is_unknown for tried in final.attempts):
            history = course.history(*final.key)
            # The table describes the last download that has the student's work.
            last = max(own.found_at for own in history.attempts)
            students[final.student] = [
                _Undated(history, own)
                for own in history.attempts
                if own.found_at == last and not (own.attempt.submitted_at or own.attempt.slot)
            ]
    times = _times_in(table, course.settings.time_zone) if students else None
    if times is None or not times.is_from_an_lms:
        return
    rows: dict[str, list[TimeRow]] = defaultdict(list)
    for row in times.rows:
        owners = roll.recognise(row.person, assignment)
        if len(owners) != 1 or not students.get(owners[0]):
            continue
        if row.problem:
            course.say(f"Time not used: {times.path}, line {row.line}: {row.problem}.")
        elif row.time:
            rows[owners[0]].append(row)
    _date_class(course, times, rows, students)


def _rows_of(course: Course, times: Times, assignment: str, is_named: bool) -> list[TimeRow]:
    rows = [row for row in times.rows if row.time]
    titles = dict(enumerate(sorted({row.assignment for row in rows} - {""})))
    if not titles:
        return rows
    headings = course.facts.of(assignment).columns.values()
    fits = sorted({index for heading in headings for index in still_there(heading, titles)})
    fits = fits or fitting(assignment, titles)
    if is_named and len(titles) == 1 and titles[0] not in course.facts.settings_text.known:
        fits = [0]
    if len(fits) != 1:
        course.say(
            f"Warning: it is unclear which of {', '.join(map(repr, titles.values()))} is "
            f"{assignment}. Keep only its rows in {times.path}, and give --assignment."
        )
        return []
    return [row for row in rows if row.assignment == titles[fits[0]]]


def _owners(person: ListedPerson, assignment: str, students: _Class, roll: Roll) -> list[str]:
    """Whoever has a time has handed in, so a name that only one in the download has is theirs."""
    found = roll.recognise(person, assignment)
    if not (found or person.participant or person.lms_user_id or person.student.isdecimal()):
        found = roll.called(person.name or person.student)
    return [student for student in found if student in students]


def _note_addresses(
    course: Course, roll: Roll, people: Sequence[ListedPerson], assignment: str
) -> None:
    """An address leads from one assignment's number to the next one's."""
    course.add_students(
        Member(student, email=person.email)
        for person in people
        if person.participant and person.email
        for student, evidence in roll.claims(person, assignment).items()
        if evidence == IdEvidence.NUMBER_IN_DOWNLOAD and not roll.member(student).email
    )


def _date_class(
    course: Course, times: Times, rows: Mapping[str, Sequence[TimeRow]], students: _Class
) -> None:
    marks = any(own.received.attempt.marked_late for group in students.values() for own in group)
    for student, own_rows in rows.items():
        for file in dict.fromkeys(row.file for row in own_rows):
            about_file = [row for row in own_rows if row.file == file]
            doubt = _date(course, times, about_file, students[student], marks)
            if doubt:
                line = about_file[0].line
                course.say(f"Time not used: {times.path}, line {line}, for {student}: {doubt}.")


def _date(
    course: Course, times: Times, rows: Sequence[TimeRow], undated: Sequence[_Undated], marks: bool
) -> str:
    """Store the time of one student's rows, or else give the reason why not."""
    time, file = rows[0].time, rows[0].file
    differing = [row.line for row in rows if row.time != time]
    if differing or time is None:
        return (
            f"line {differing[0]} has another time. Say in a column `file` which file each is for"
        )
    pool = [
        own
        for own in undated
        if not file or re.search(rf"(^|[/_]){re.escape(file)}$", own.received.attempt.file)
    ]
    attempts = [own.received.attempt for own in pool]
    last = [o for o in pool if not any(0 < o.received.attempt.upload < a.upload for a in attempts)]
    if len({_place(own.received) for own in last}) != 1:
        listed = ", ".join(own.received.attempt.file for own in undated)
        return f"it must fit one of {listed}. Name that in a column `file`"
    for own in last:
        due = course.settings.of(own.received.attempt.slot or own.history.assignment).due
        others = [r for r in own.history.attempts if all(r is not o.received for o in last)]
        doubt = _is_of_another(time, own.received, others, times.is_from_an_lms)
        doubt = doubt or _against_mark(time, own.received, others, due, marks)
        if doubt and not file:
            return f"{doubt}. Download the files and the table again, or add a column `file`"
    for own in last:
        if own.history.times.get(own.received.number) != time:
            made = [HandedIn(own.received.number, time)]
            course.decide(own.history.key, made, who=str(times.path), seen=None)
    return ""


def _place(received: Received) -> str:
    """All files in one participant's folder were there at its time."""
    file, number = received.attempt.file, received.attempt.moodle_number
    return file.partition(f"_{number}_")[0] if number else file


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
