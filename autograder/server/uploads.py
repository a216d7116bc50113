"""From the files that a student sends to a receipt, or to a refusal that names the cause."""

import errno
import math
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from autograder import limits
from autograder.course.history import Received
from autograder.errors import InputError
from autograder.files import too_large
from autograder.server.links import Person
from autograder.server.offers import Offer, Offers, Terms
from autograder.server.office import Office
from autograder.server.queue import Queue, Ticket
from autograder.submissions.finding import find_submissions
from autograder.submissions.records import Submission
from autograder.text import printable

Files = Sequence[tuple[str, BinaryIO]]


class Refused(InputError):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(f"{cause} Nothing was handed in.")
        self.status = status


@contextmanager
def refusing_when_the_disk_fails() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "disk is full" if is_full else f"disk can't be written ({error.strerror})"
        raise Refused(507, f"The server's {cause}. Tell your instructor now.") from error


class Uploads:
    def __init__(self, office: Office, offers: Offers, queue: Queue) -> None:
        self._office, self._offers, self._queue = office, offers, queue
        self._storing = threading.Lock()

    def take(
        self, person: Person, files: Files, expected: str, now: datetime
    ) -> tuple[str, Received]:
        """Returns the assignment and the attempt, which is on the disk by then."""
        offers = self._offers.visible()
        with refusing_when_the_disk_fails(), tempfile.TemporaryDirectory() as temporary:
            found = _read(files, list(offers.values()), Path(temporary))
            if expected and found.assignment != expected:
                raise Refused(
                    422, f"This is the notebook of {found.assignment}, not of {expected}."
                )
            # Only the link says whose it is, and only the clock says when it came.
            attempt = replace(found.attempt, name=person.name, lms_id="", upload=0, slot="")
            attempt = replace(attempt, submitted_at=now, marked_late=False)
            with self._storing:
                history = self._office.incoming.history(person.id, found.assignment)
                _check(Terms.of(offers[found.assignment], person, history, now), now)
                submission = replace(found, student=person.id, attempt=attempt)
                received = self._office.incoming.put(submission)
        self._queue.add(Ticket(person.id, found.assignment, received.receipt, now))
        return found.assignment, received


def _check(terms: Terms, now: datetime) -> None:
    if terms.is_closed and terms.closes:
        when = f"{terms.closes.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        raise Refused(403, f"{terms.offer.id} closed on {when}. Ask your instructor for more time.")
    if terms.next_attempt:
        hours, minutes = divmod(math.ceil((terms.next_attempt - now).total_seconds() / 60), 60)
        raise Refused(
            429,
            f"You have reached the limit of attempts at {terms.offer.id}: "
            f"{terms.offer.rules.attempts_per_day} in 24 hours. "
            f"You can try again in {hours} h {minutes} min.",
        )


def _read(files: Files, offers: list[Offer], temporary: Path) -> Submission:
    if not offers:
        raise Refused(403, "No assignment is open.")
    if not files:
        raise Refused(422, "Choose your notebook first.")
    (folder := temporary / "submitted" / "student").mkdir(parents=True)
    for name, content in files:
        name = printable(name.replace("\\", "/").rpartition("/")[2]).replace("\n", " ")
        name = name.encode()[-200:].decode(errors="ignore").lstrip(". ") or "notebook.ipynb"
        if (folder / name).exists():
            raise Refused(422, f"Two of the files are called {name}. Choose only one of them.")
        with open(folder / name, "wb") as file:
            shutil.copyfileobj(content, file)
    try:
        found = find_submissions(folder, [offer.handout for offer in offers], temporary / "read")
    except InputError as error:
        raise Refused(422, str(error).replace(str(folder), "The upload")) from None
    readable = [own for own in found.submissions if not own.attempt.refusal]
    if refusals := [own.attempt.refusal for own in found.submissions if own.attempt.refusal]:
        raise Refused(422, refusals[0].replace("a known assignment", "an open assignment"))
    if len(readable) != 1:
        names = ", ".join(own.attempt.file for own in readable[:5])
        many = f"There are several attempts in it: {names}. Hand in one at a time."
        raise Refused(
            422, many if readable else "There is no notebook of an open assignment in it."
        )
    size = sum(path.stat().st_size for path in readable[0].files.values())
    if size > limits.UPLOAD_BYTES:
        raise Refused(413, f"Unpacked, the upload {too_large(size, limits.UPLOAD_BYTES)}.")
    return readable[0]
