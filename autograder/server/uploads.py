"""From the files that a student sends to a receipt, or to a refusal that names the cause."""

import errno
import math
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from starlette.exceptions import HTTPException

from autograder import limits
from autograder.course.attempts import Submission
from autograder.course.history import Received
from autograder.errors import InputError, Say
from autograder.files import too_large
from autograder.lms.downloads.finding import find_submissions
from autograder.lms.downloads.listing import is_archive, is_litter
from autograder.server.links import LinkOwner
from autograder.server.offers import Offer, Offers, Terms
from autograder.server.office import Office
from autograder.server.queue import Queue, Ticket
from autograder.student.link import without_secrets
from autograder.text import printable

Files = Sequence[tuple[str, BinaryIO]]


class UploadRefused(HTTPException):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(status, f"{cause} Nothing was handed in.")


@contextmanager
def refusing_when_the_disk_fails(say: Say) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        say(f"Warning: an upload was refused. {error}")
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "disk is full" if is_full else f"disk can't be written ({error.strerror})"
        raise UploadRefused(507, f"The server's {cause}. Tell your instructor now.") from error


class Uploads:
    def __init__(self, office: Office, offers: Offers, queue: Queue) -> None:
        self._office, self._offers, self._queue = office, offers, queue
        self._storing = threading.Lock()

    def take(
        self, person: LinkOwner, files: Files, expected: str, now: datetime
    ) -> tuple[str, Received]:
        """Returns the assignment and the attempt, which is on the disk by then."""
        offers = self._offers.visible()
        with (
            refusing_when_the_disk_fails(self._office.say),
            tempfile.TemporaryDirectory() as temporary,
        ):
            found = _read(files, list(offers.values()), Path(temporary))
            if expected and found.assignment != expected:
                raise UploadRefused(
                    422, f"This is the notebook of {found.assignment}, not of {expected}."
                )
            # Only the link says whose it is, and only the clock says when it came.
            attempt = replace(found.attempt, name=person.name, lms_id="", upload=0, slot="")
            attempt = replace(attempt, submitted_at=now, marked_late=False)
            offer, final = offers[found.assignment], None
            if offer.rules.closes and now > offer.rules.closes:
                with suppress(InputError):
                    (final,) = self._office.finals([(person.id, offer.id)])
            with self._storing:
                history = self._office.incoming.history(person.id, found.assignment)
                _check(Terms.of(offer, person, history, now, final), now)
                submission = replace(found, student=person.id, attempt=attempt)
                received = self._office.incoming.put(submission)
        self._queue.add(Ticket(person.id, found.assignment, received.receipt, now))
        return found.assignment, received


def _check(terms: Terms, now: datetime) -> None:
    if terms.is_closed and terms.closes:
        when = f"{terms.closes.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        raise UploadRefused(
            403, f"{terms.offer.id} closed on {when}. Ask your instructor for more time."
        )
    if terms.next_attempt:
        hours, minutes = divmod(math.ceil((terms.next_attempt - now).total_seconds() / 60), 60)
        raise UploadRefused(
            429,
            f"You have reached the limit of attempts at {terms.offer.id}: "
            f"{terms.offer.rules.attempts_per_day} in 24 hours. "
            f"You can try again in {hours} h {minutes} min.",
        )


def _read(files: Files, offers: list[Offer], temporary: Path) -> Submission:
    if not offers:
        raise UploadRefused(403, "No assignment is open.")
    if not files:
        raise UploadRefused(422, "Choose your notebook first.")
    (folder := temporary / "submitted" / "student").mkdir(parents=True)
    for name, content in files:
        name = printable(name.replace("\\", "/").rpartition("/")[2]).replace("\n", " ")
        name = name.encode()[-200:].decode(errors="ignore").lstrip(". ") or "notebook.ipynb"
        if (folder / name).exists():
            raise UploadRefused(
                422, f"Two of the files are called {name}. Choose only one of them."
            )
        # A cell that hands in may hold the student's link, which the course must not store.
        sent = content.read()
        (folder / name).write_bytes(sent if is_archive(name) else without_secrets(sent))
    names = sorted(path.name for path in folder.iterdir())
    if all(map(is_litter, names)):
        raise UploadRefused(
            422,
            f"{names[0]} has the name of a backup copy, which may be old. Choose the notebook "
            "itself, or rename this file.",
        )
    try:
        found = find_submissions(
            folder, [offer.handout for offer in offers], temporary / "read", is_upload=True
        )
    except InputError as error:
        raise UploadRefused(422, str(error).replace(str(folder), "The upload")) from None
    readable = [own for own in found.submissions if not own.attempt.refusal]
    if refusals := [own.attempt.refusal for own in found.submissions if own.attempt.refusal]:
        raise UploadRefused(422, refusals[0].replace("a known assignment", "an open assignment"))
    readable = [own for own in readable if own.attempt.answers] or readable
    if len(readable) != 1:
        several = ", ".join(own.attempt.file for own in readable[:5])
        many = f"The upload has several attempts: {several}. Hand in one at a time."
        raise UploadRefused(
            422, many if readable else "The upload has no notebook of an open assignment."
        )
    return _with_its_files_checked(readable[0], [folder / name for name in names])


def _with_its_files_checked(found: Submission, sent: list[Path]) -> Submission:
    size = sum(path.stat().st_size for path in found.files.values())
    if size > limits.UPLOAD_BYTES:
        raise UploadRefused(413, f"Unpacked, the upload {too_large(size, limits.UPLOAD_BYTES)}.")
    for name, path in found.files.items():
        content = path.read_bytes()
        if without_secrets(content) != content:
            raise UploadRefused(
                422, f"{name} holds a personal link. Take it out, and zip it again."
            )
    unused = [
        f"{path.name} was not kept, since the notebook's code doesn't name it."
        for path in sent
        if path not in found.files.values()
        and not (is_archive(path.name) or is_litter(path.name) or ".ipynb" in path.name.lower())
    ]
    attempt = replace(found.attempt, warnings=(*found.attempt.warnings, *unused))
    return replace(found, attempt=attempt)
