"""The course's students, so that one person has one id however a download or a roster names them.

Canvas numbers a person. Moodle numbers a person's part in one assignment, so from one assignment
to the next only the name or the email address says who is who.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from autograder.course.attempts import Attempt, Submission
from autograder.course.history import History
from autograder.course.names import ANONYMOUS, from_lms, is_participant, name_spellings


@dataclass(frozen=True)
class Member:
    """One person on a roster or in the gradebook."""

    student: str
    name: str = ""
    email: str = ""
    lms_user_id: str = ""
    participant: str = ""
    """Moodle's number, on a grading worksheet."""
    sortable_name: str = ""
    """Family name, comma, given name, if the roster tells them apart."""
    team: str = ""
    """On a grading worksheet."""

    def has_folder(self, name: str) -> bool:
        """Whether the Moodle folder with this name and their number is their own."""
        return is_participant(name, self.name, self.team)


def _name_key(name: str) -> str:
    key = min(name_spellings(name), default="")
    return "" if key == ANONYMOUS else key


class Roll:
    def __init__(self, members: Iterable[Member], histories: Iterable[History]) -> None:
        self._members = {member.student: member for member in members}
        self._named: dict[str, set[str]] = defaultdict(set)
        self._by_canvas_id: dict[str, str] = {}
        self._by_participant: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
        """By Moodle's number: the student, their name there, and the assignment."""
        self._in_moodle: dict[str, set[str]] = defaultdict(set)
        """By student, the assignments in which they have a number."""
        self._download_ids: dict[str, str] = {}
        """From the id that a download by itself gives someone, to the one they have here."""
        numbers = Counter(member.lms_user_id for member in self._members.values())
        for member in self._members.values():
            self._named[_name_key(member.name)].add(member.student)
            if member.lms_user_id and numbers[member.lms_user_id] == 1:
                self._by_canvas_id[member.lms_user_id] = member.student
        for history in histories:
            self._members.setdefault(history.student, Member(history.student))
            for received in history.attempts:
                self._note(history.student, history.assignment, received.attempt)
        self._folded = {student.casefold(): student for student in sorted(self._members)}

    def find(self, student: str) -> str | None:
        if student in self._members:
            return student
        return self._folded.get(student.casefold()) or self._download_ids.get(student.casefold())

    def owned(
        self, submissions: Sequence[Submission], listed: Sequence[Member] = ()
    ) -> list[Submission]:
        """One download's, each under the course's id for its student.

        `listed` are the people on Moodle's worksheet for that download, if it is at hand.
        """
        namesakes = _namesakes(submissions, listed)
        rows = {member.participant: member for member in listed}
        ids: dict[str, str] = {}
        for own in submissions:
            attempt = own.attempt
            if own.student not in ids:
                known = self.find(own.student) or self._by_canvas_id.get(attempt.canvas_user)
                if not known and attempt.moodle_number and self._is_from_download(own):
                    row = rows.get(attempt.moodle_number)
                    email = row.email if row and row.has_folder(attempt.name) else ""
                    known = self._in_other_downloads(own, email, namesakes)
                ids[own.student] = known or own.student
            student = ids[own.student]
            self._folded.setdefault(student.casefold(), student)
            self._members.setdefault(student, Member(student))
            self._note(student, own.assignment, attempt)
        return [replace(own, student=ids[own.student]) for own in submissions]

    def recognise(self, member: Member) -> str | None:
        """By an id or an address."""
        numbered = self._by_participant.get(member.participant, ())
        return (
            self.find(member.student)
            or self._by_canvas_id.get(member.lms_user_id)
            or self._with_email(member.email)
            or next((id for id, name, _ in numbered if member.has_folder(name)), None)
        )

    def recognise_by_name(self, member: Member) -> str | None:
        """Only a student whom nothing but Moodle's downloads have named."""
        student = self._only_one_called(member.name)
        if not student or self._download_ids.get(student.casefold()) != student:
            return None
        is_another = member.email and self._members[student].email
        return student if self._in_moodle[student] and not is_another else None

    def member(self, student: str) -> Member:
        return self._members[student]

    @staticmethod
    def _is_from_download(own: Submission) -> bool:
        """Its id is not one that the instructor gave."""
        return own.student == from_lms(own.attempt.name, own.attempt.lms_id).id

    def _in_other_downloads(self, own: Submission, email: str, namesakes: set[str]) -> str | None:
        attempt, slot = own.attempt, own.attempt.slot or own.assignment
        for id, _, assignment in self._by_participant.get(attempt.moodle_number, ()):
            if assignment == slot:  # Their name has changed.
                return id
        student = self._with_email(email)
        if not student and _name_key(attempt.name) not in namesakes:
            student = self._only_one_called(attempt.name)
            if student and email and self._members[student].email:
                return None
        # Nobody has two numbers in one assignment.
        return None if student and slot in self._in_moodle[student] else student

    def _with_email(self, email: str) -> str | None:
        found = [m.student for m in self._members.values() if m.email.lower() == email.lower()]
        return found[0] if email and len(found) == 1 else None

    def _only_one_called(self, name: str) -> str | None:
        """Earlier releases gave a person an id in each assignment. Namesakes share assignments."""
        found = sorted(self._named.get(_name_key(name), ())) if _name_key(name) else []
        if len(found) > 1:
            assignments = Counter(name for id in found for name in self._in_moodle[id])
            from_downloads = all(self._download_ids.get(id.casefold()) == id for id in found)
            emails = {self._members[id].email for id in found} - {""}
            if not from_downloads or len(emails) > 1 or max(assignments.values(), default=2) > 1:
                return None
        return max(found, key=lambda id: len(self._in_moodle[id]), default=None)

    def _note(self, student: str, assignment: str, attempt: Attempt) -> None:
        if attempt.lms_id:
            self._download_ids[from_lms(attempt.name, attempt.lms_id).id.casefold()] = student
        if attempt.canvas_user:
            self._by_canvas_id[attempt.canvas_user] = student
        elif number := attempt.moodle_number:
            slot = attempt.slot or assignment
            self._by_participant[number].append((student, attempt.name, slot))
            self._in_moodle[student].add(slot)
            self._named[_name_key(attempt.name)].add(student)


def _namesakes(submissions: Sequence[Submission], listed: Sequence[Member]) -> set[str]:
    """The names that have several numbers in one folder, in one assignment or on the worksheet."""
    numbers: Mapping[tuple[str, str], set[str]] = defaultdict(set)
    for member in listed:
        numbers[_name_key(member.name), "listed"].add(member.participant)
    for own in submissions:
        attempt = own.attempt
        folder = re.split(r"[^/]*_assignsubmission_", attempt.file)[0]
        for place in (f"in {folder}", f"for {attempt.slot or own.assignment}"):
            numbers[_name_key(attempt.name), place].add(attempt.moodle_number)
    return {name for (name, _), own in numbers.items() if len(own - {""}) > 1}
