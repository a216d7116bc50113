"""A student's pages. The link says who they are, and no address names another student."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import anyio
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from autograder import limits
from autograder.course.final import Final
from autograder.course.history import History, Received
from autograder.errors import InputError
from autograder.files import too_large
from autograder.server import attempts
from autograder.server.leaderboard import boards_in, pseudonym
from autograder.server.offers import Offer, Terms
from autograder.server.queue import name_of
from autograder.server.site import Visit, address, declared_size, download, not_found, wants_json
from autograder.server.uploads import UploadRefused, refusing_when_the_disk_fails

_FORM_BYTES = 64 * 1024
_MOST_AT_ONCE = 4
_sending: Counter[str] = Counter()
_reading = anyio.CapacityLimiter(2)
"""Threads of their own, so that pages that wait for the course never hold up a receipt."""


def _offer(visit: Visit) -> Offer:
    if offer := visit.site.offers.visible().get(visit.asked("assignment")):
        return offer
    raise not_found()


def _terms(visit: Visit, offer: Offer, final: Final | None) -> Terms:
    history = visit.site.office.incoming.history(visit.person.id, offer.id)
    return Terms.of(offer, visit.person, history, datetime.now(UTC), final)


def _finals(visit: Visit, offers: Iterable[Offer]) -> dict[str, Final]:
    """Empty while the course can't be opened. Handing in doesn't depend on it."""
    with suppress(InputError):
        keys = [(visit.person.id, offer.id) for offer in offers]
        return {final.assignment: final for final in visit.site.office.finals(keys)}
    return {}


def _attempt(visit: Visit) -> tuple[Offer, History, Received]:
    offer = _offer(visit)
    history = visit.site.office.incoming.history(visit.person.id, offer.id)
    for received in history.attempts:
        if name_of(received) == visit.asked("id"):
            return offer, history, received
    raise not_found()


def home(visit: Visit) -> Response:
    offers = visit.site.offers.visible().values()
    finals = _finals(visit, offers)
    all_terms = [_terms(visit, offer, finals.get(offer.id)) for offer in offers]
    return visit.page("home.html", all_terms=all_terms, finals=finals)


def assignment(visit: Visit) -> Response:
    final = _finals(visit, [offer := _offer(visit)]).get(offer.id)
    return visit.page(
        "assignment.html",
        terms=_terms(visit, offer, final),
        final=final,
        name_of=name_of,
        megabytes=limits.UPLOAD_BYTES // limits.MB,
    )


def handout(visit: Visit) -> Response:
    return download(f"{(offer := _offer(visit)).id}.zip", offer.download())


def attempt(visit: Visit) -> Response:
    offer, history, received = _attempt(visit)
    progress = attempts.progress(offer, history, received, visit.site.grader.queue)
    final = _finals(visit, [offer]).get(offer.id) if progress.done else None
    due = _terms(visit, offer, final).due
    return visit.page(
        "attempt.html",
        offer=offer,
        received=received,
        is_late=bool(due and (time := received.attempt.submitted_at) and time > due),
        files=visit.site.office.store.files(history, received.number),
        progress=progress,
        final=final,
        result=attempts.result_of(history, received, final),
        query={"assignment": offer.id, "id": name_of(received)},
    )


def own_file(visit: Visit) -> Response:
    _, history, received = _attempt(visit)
    if path := visit.site.office.store.files(history, received.number).get(visit.asked("name")):
        return download(path.name, path.read_bytes())
    raise not_found()


def status(visit: Visit) -> Response:
    offer, history, received = _attempt(visit)
    progress = attempts.progress(offer, history, received, visit.site.grader.queue)
    return JSONResponse({**vars(progress), "ask_again": progress.ask_again})


def result(visit: Visit) -> Response:
    offer, history, received = _attempt(visit)
    final = _finals(visit, [offer]).get(offer.id) if history.grading(received.number) else None
    return JSONResponse(attempts.document(offer, history, received, final))


def leaderboard(visit: Visit) -> Response:
    offer, site = _offer(visit), visit.site
    if not offer.rules.leaderboard:
        raise not_found()
    boards, salt = boards_in(site.office.layout.result("-", offer.id).parent), site.links.salt
    return visit.page(
        "leaderboard.html",
        offer=offer,
        boards=boards,
        pseudonym=lambda student: pseudonym(salt, student, offer.id),
    )


async def hand_in(visit: Visit) -> Response:
    """The time of receipt is when the last byte has come, so a slow upload holds no place."""
    request, student = visit.request, visit.person.id
    size = declared_size(request)
    if size > limits.UPLOAD_BYTES + _FORM_BYTES:
        cause = too_large(size, limits.UPLOAD_BYTES)
        raise UploadRefused(413, f"The upload {cause}. Clear the notebook's outputs, and save it.")
    if _sending[student] >= _MOST_AT_ONCE:
        raise UploadRefused(429, "Your other uploads have not finished. Wait for them.")
    _sending[student] += 1
    try:
        with refusing_when_the_disk_fails(visit.site.office.say):
            form = await _form(visit, size)
        now, chosen = datetime.now(UTC), form.multi_items()
        files = [
            (f.filename, f.file) for _, f in chosen if isinstance(f, UploadFile) and f.filename
        ]
        take = visit.site.uploads.take
        assignment, received = await anyio.to_thread.run_sync(
            take, visit.person, files, visit.asked("assignment"), now, limiter=_reading
        )
    finally:
        _sending[student] -= 1
        await request.close()
    query = {"assignment": assignment, "id": received.receipt}
    if not wants_json(request):
        return visit.redirect("attempt", **query)
    pages = {page: address(page, **query) for page in ("status", "result")}
    receipt = {"student": student, "assignment": assignment, "receipt": received.receipt}
    return JSONResponse({**receipt, "time": now.isoformat(), **pages}, 201)


async def _form(visit: Visit, size: int) -> FormData:
    try:
        return await visit.form(limits.UPLOAD_FILES, size)
    except HTTPException as error:
        raise UploadRefused(error.status_code, error.detail) from None


PAGES: dict[tuple[str, str], Callable[[Visit], Any]] = {
    ("GET", ""): home,
    ("GET", "assignment"): assignment,
    ("GET", "download"): handout,
    ("GET", "attempt"): attempt,
    ("GET", "file"): own_file,
    ("GET", "status"): status,
    ("GET", "result"): result,
    ("GET", "leaderboard"): leaderboard,
    ("POST", "submit"): hand_in,
}
