"""Adding what a download holds to the history, unless it is already there."""

import filecmp
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from autograder.course.attempts import Submission
from autograder.course.history import History, Received
from autograder.course.store import Store
from autograder.gradebook.submitted import IN_PLACE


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
