"""Adding what a download holds to the history: whose it is, and whether it is already there."""

import filecmp
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from autograder.course.history import History, Received
from autograder.course.store import Store
from autograder.course.submitted import IN_PLACE
from autograder.submissions.records import Submission


class Roll:
    """The course's students, so that one person has one id however a download spells it."""

    def __init__(self, students: Collection[str], histories: Iterable[History]) -> None:
        self._exact = set(students)
        self._by_canvas_id: dict[str, str] = {}
        for history in histories:
            self._exact.add(history.student)
            for attempt in (received.attempt for received in history.attempts):
                if attempt.upload and attempt.lms_id:  # Moodle's ids are per assignment.
                    self._by_canvas_id[attempt.lms_id] = history.student
        self._folded = {student.casefold(): student for student in sorted(self._exact)}

    def find(self, student: str) -> str | None:
        return student if student in self._exact else self._folded.get(student.casefold())

    def enrol(self, submission: Submission) -> Submission:
        attempt = submission.attempt
        renamed = self._by_canvas_id.get(attempt.lms_id) if attempt.upload else None
        student = self.find(submission.student) or renamed or submission.student
        self._folded.setdefault(student.casefold(), student)
        return replace(submission, student=student)


def receive(
    store: Store, submissions: Sequence[Submission], origin: str
) -> dict[tuple[str, str], list[int]]:
    """Stores the new attempts. Gives the numbers of all these, by student and assignment."""
    now, groups = datetime.now(UTC), defaultdict(list)
    for submission in submissions:
        groups[submission.student, submission.assignment].append(submission)
    numbers = defaultdict(list)
    for key, group in groups.items():
        history = store.history(*key)
        known = [_known(store, history, submission, origin) for submission in group]
        # The first release kept one attempt of a download. Its others are as old as that one.
        old = {file: r.found_at for r in filter(None, known) for file in r.passed_over}
        for submission, received in zip(group, known, strict=True):
            attempt = submission.attempt
            if received is None:
                is_new = any(r.attempt.file == attempt.file for r in history.attempts)
                found_at = now if is_new else old.get(attempt.file, now)
                number = 1 + max((r.number for r in history.attempts), default=0)
                received = Received(number, attempt, found_at, origin)
                store.add(history, received, submission.files, submission.notebooks)
                history = replace(history, attempts=(*history.attempts, received))
            numbers[key].append(received.number)
    return dict(numbers)


def _known(store: Store, history: History, submission: Submission, origin: str) -> Received | None:
    """The stored attempt with the same files, unless this one gives another time for them."""
    new = submission.attempt
    times = {None, *(received.attempt.submitted_at for received in history.attempts)}
    found = []
    for received in history.attempts:
        old, is_migrated = received.attempt, not received.origin
        if new.refusal or old.refusal:
            same = bool(new.refusal and old.refusal) and (
                old.content == new.content or (is_migrated and old.file == new.file)
            )
        elif is_migrated:  # The first release didn't keep every file beside a notebook.
            kept = store.files(history, received.number)
            both = [(kept[name], path) for name, path in submission.files.items() if name in kept]
            same = old.content == new.content and all(
                filecmp.cmp(*pair, shallow=False) for pair in both
            )
        else:
            same = (old.content, old.files) == (new.content, new.files)
        if origin == IN_PLACE:  # The course's own copy says less than the download did.
            same = same and new.submitted_at in times
        elif new.upload:
            same = same and (old.upload, old.marked_late) == (new.upload, new.marked_late)
        else:
            same = same and new.submitted_at in (None, old.submitted_at)
            same = same and bool(new.slot or not old.slot or old.upload or old.lms_id)
        if same:
            found.append(received)
    return max(found, key=lambda received: received.attempt.file == new.file, default=None)
