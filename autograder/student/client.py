"""Sending a notebook, and waiting for its result. No message here shows the link."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus, urlencode, urlsplit

import requests
import typer

from autograder import limits
from autograder.errors import InputError, Say
from autograder.files import read_bytes, too_large
from autograder.pages.wording import points
from autograder.results import QUEUED, Status, SubmissionResult, for_a_student
from autograder.student.link import PersonalLink, folder_in, folder_of

_MOST_MISSES = 240
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _ServerSilent(InputError):
    """The server may come back."""


def _memo() -> Path:
    return Path(typer.get_app_dir("inside-fit"), "link")


def _link(given: str | None) -> PersonalLink:
    """Reads the link. A page's address holds no secret, so it stands for the remembered link."""
    remembered = PersonalLink.read(_memo().read_text()) if _memo().exists() else None
    if given is None:
        link = remembered
        lack = "The first time, give your personal link"
    elif folder_in(given):
        link = (
            remembered if remembered and folder_of(remembered.secret) == folder_in(given) else None
        )
        lack = "A page's address works only after you have given the personal link that opened it"
    else:
        link = PersonalLink.read(given)
        lack = "That is not a complete personal link, which ends in 32 letters and digits. Copy it"
    if link is None:
        raise InputError(
            f"{lack}: `--to LINK` in a terminal, or `to=` in a notebook. Your instructor sends it."
        )
    return link


def _assignment_in(address: str) -> str:
    """Finds the assignment whose page this is, if any."""
    found = re.search(r"[?&]assignment=([^&#\s<>\"'“”]+)", address)
    return unquote_plus(found[1].rstrip(".,")) if found else ""


def _ask(link: PersonalLink, page: str, files: Any = None) -> Any:
    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {link.secret}"
        return request

    host = link.server.split("/")[2]
    try:
        reply = requests.request(
            "POST" if files else "GET",
            link.pages + page,
            auth=sign,  # As a plain header, an entry in ~/.netrc would replace it.
            files=files,
            headers={"Accept": "application/json"},
            timeout=(15, 300 if files else 30),
            allow_redirects=False,
        )
    except requests.exceptions.SSLError:
        raise InputError(f"The certificate of {host} can't be trusted here.") from None
    except requests.RequestException:
        raise _ServerSilent(f"{host} doesn't respond. Check your connection.") from None
    try:
        answer = reply.json()
    except ValueError:
        raise _ServerSilent(f"{host} says: {reply.status_code} {reply.reason}.") from None
    if not reply.ok:
        raise (_ServerSilent if reply.status_code == 503 else InputError)(answer.get("error"))
    return answer


def _contents(paths: Sequence[Path]) -> list[tuple[str, tuple[str, bytes]]]:
    files = []
    for path in paths:
        try:
            files.append(("file", (path.name, read_bytes(path, limits.UPLOAD_BYTES))))
        except InputError as error:
            raise InputError(f"{path} {error}. Nothing was handed in.") from None
    if (size := sum(len(content) for _, (_, content) in files)) > limits.UPLOAD_BYTES:
        raise InputError(f"The upload {too_large(size, limits.UPLOAD_BYTES)}.")
    return files


def hand_in(paths: Sequence[Path], to: str | None, wait: bool, say: Say) -> dict[str, Any]:
    """Returns the attempt's JSON document. Raises InputError only if there is no receipt."""
    link, files = _link(to), _contents(paths)
    if link.server.startswith("http:") and urlsplit(link.server).hostname not in _LOOPBACK:
        say("Warning: this link has no https, so others on the network can read it.")
    try:
        receipt = _ask(link, f"submit?{urlencode({'assignment': _assignment_in(to or '')})}", files)
    except _ServerSilent as error:
        raise InputError(f"{error} You have no receipt, so hand in again.") from None
    when = f"{datetime.fromisoformat(receipt['time']).astimezone():%Y-%m-%d %H:%M:%S %Z}"
    student, assignment = receipt["student"], receipt["assignment"]
    if receipt.get("repeat"):
        say("You have handed in the same work before, so this uses no attempt. Did you save it?")
    say(f"Handed in {assignment} for {student} on {when}. Receipt: {receipt['receipt']}.")
    if receipt.get("late"):
        say(f"It came after the due time: {receipt['late']}.")
    if to:
        with suppress(OSError):  # Then they give the link again next time.
            _memo().parent.mkdir(parents=True, exist_ok=True)
            _memo().touch(0o600)
            _memo().write_text(link.text)
    try:
        if wait:
            _wait(link, receipt["status"], say)
        document = _ask(link, receipt["result"])
    except (InputError, KeyboardInterrupt):
        document = for_a_student(
            SubmissionResult(student, assignment, Status.GRADED, "", (), None, 0)
        )
        document["submissions"][0] |= {"status": QUEUED, "receipt": receipt["receipt"]}
    if document["submissions"][0]["status"] == QUEUED:
        say("It will be graded. Open your link to see the result.")
    return document


def _wait(link: PersonalLink, page: str, say: Say) -> None:
    said, misses = "", 0
    while misses < _MOST_MISSES:
        try:
            status, misses = _ask(link, page), 0
        except _ServerSilent as error:
            status, misses = {"done": False, "text": f"{error} Your attempt is safe."}, misses + 1
        if status["done"]:
            return
        if status["text"] != said:
            say(said := status["text"])
        time.sleep(status.get("ask_again", 1))


def summary(document: dict[str, Any]) -> Iterator[str]:
    """Gives the lines that follow the tasks."""
    (own,) = document["submissions"]
    yield from filter(None, (own["message"], *own["warnings"]))
    most = points(own["max_score"] - own["manual_points"])
    if own["score"] is None:
        yield (
            "This attempt has no score yet. Hand in again to have the undecided tasks run again, "
            "or wait for your instructor's review."
        )
    else:
        yield f"Attempt {own['attempt']}: {points(own['score'])} of {most} automatic points."
    if own["final_score"] is not None:
        score = f"{points(own['final_score'])} of {points(own['max_score'])}"
        yield (
            f"Attempt {own['attempt_that_counts']} counts. With grades by hand and any late "
            f"penalty, your score is {score}."
        )
    elif own.get("score_so_far") is not None:
        yield f"Your score so far is {points(own['score_so_far'])} of {points(own['max_score'])}."
    yield from (note for note in own["notes"] if note != own["message"])
