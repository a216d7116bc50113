"""Who is asking: how a link signs a browser in, and how a request proves whose it is.

Each link has its own folder of pages, `as/FOLDER/`, and its own cookie for that folder alone. So
two links in one browser never mix, and a neighbour on the same host is not sent the cookie. The
cookie is the link's secret, masked. Nothing is stored for it, and it ends when the link is revoked.
"""

import hmac
import re
import secrets
import time
from dataclasses import dataclass, field
from urllib.parse import urlencode, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from autograder.course.directory import Course
from autograder.server.links import LinkOwner, owner_of
from autograder.student.link import folder_of

_COOKIE = "inside-fit"
_COOKIE_SECONDS = 180 * 24 * 3600
_TICKET_SECONDS = 30
_HEX = re.compile("[0-9a-f]{32}")
_OWN_PAGE = re.compile(r"[a-z-]*(\?.*)?")


class SignInNeeded(HTTPException):
    """Its page has the form for pasting a link."""

    def __init__(self, cause: str = "") -> None:
        super().__init__(401, cause, {"WWW-Authenticate": "Bearer"})


@dataclass(frozen=True)
class Session:
    person: LinkOwner
    form_key: str = field(repr=False)
    """Our own pages send it with each form. Another site can't read it."""
    is_by_cookie: bool
    """A browser adds a cookie to any request, whichever site asks for it."""

    def check_form_key(self, sent: object) -> None:
        if self.is_by_cookie and not hmac.compare_digest(ascii(sent), ascii(self.form_key)):
            raise _from_another_site()


def _from_another_site() -> HTTPException:
    return HTTPException(403, "This request came from another site, so it was refused.")


def refuse_other_sites(request: Request) -> None:
    """Raises if the browser says that another site or port made this request."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin", "null")
    if site:
        is_own = site in ("same-origin", "none")
    else:  # Over plain HTTP a browser sends only Origin, and for our own forms that is "null".
        is_own = origin == "null" or urlsplit(origin).netloc == request.headers.get("host")
    if not is_own:
        raise _from_another_site()


class Sessions:
    def __init__(self, course: Course) -> None:
        self._course = course
        self._tickets: dict[str, tuple[str, float]] = {}

    def identify(self, request: Request) -> Session:
        """Finds whose request this is. Raises SignInNeeded."""
        folder = request.path_params.get("folder")
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        secret = request.path_params.get("secret") or (bearer if scheme == "Bearer" else "")
        is_by_cookie = not secret
        if is_by_cookie:
            cookie = request.cookies.get(_COOKIE, "")
            if not (folder and _HEX.fullmatch(cookie)):
                raise SignInNeeded()
            secret = self._masked(cookie, folder)
        if folder not in (None, folder_of(secret)):
            raise SignInNeeded()
        form_key = hmac.new(secret.encode(), b"forms", "sha256").hexdigest()
        session = Session(self._owner(secret), form_key, is_by_cookie)
        if request.headers.get("sec-fetch-mode", "navigate") != "navigate":
            # A script asks. On JupyterHub, a neighbour's script has the same origin as ours.
            session.check_form_key(request.headers.get("x-form-key"))
        return session

    def sign_in(self, request: Request, secret: str) -> Response:
        """Answers the form that brings a link. A cookie can only be set from inside its folder."""
        self._owner(secret)
        folder, here = folder_of(secret), request.path_params.get("folder")
        if here != folder:
            folders = "../" if here else "../as/"
            query = urlencode({"next": _next_page(request)})
            return RedirectResponse(f"{folders}{folder}/sign-in?{query}", 307)
        response = RedirectResponse(f"./{_next_page(request)}", 303)
        # With no path, the browser takes the folder as it sees it, behind any proxy.
        response.set_cookie(
            _COOKIE,
            self._masked(secret, folder),
            _COOKIE_SECONDS,
            path=None,
            secure=request.url.scheme == "https",
            httponly=True,
        )
        return response

    async def leave_address_with_secret(self, request: Request) -> Response:
        """Leads from `for/SECRET/PAGE` to the same page without the secret, by a ticket."""
        secret, page = request.path_params["secret"].lstrip("#"), request.path_params.get("page")
        self._owner(secret)
        now, ticket = time.monotonic(), secrets.token_hex(8)
        self._tickets = {key: own for key, own in self._tickets.items() if own[1] > now}
        self._tickets[ticket] = secret, now + _TICKET_SECONDS
        asked = request.scope["query_string"].decode("latin-1")
        query = urlencode({"ticket": ticket, "next": f"{page}?{asked}" if asked else page or ""})
        up = "../" if page is None else "../../"
        return RedirectResponse(f"{up}as/{folder_of(secret)}/sign-in?{query}", 303)

    async def redeem_ticket(self, request: Request) -> Response:
        """Signs in with a ticket, which works once."""
        secret, end = self._tickets.pop(request.query_params.get("ticket", ""), ("", 0))
        if time.monotonic() > end:
            return RedirectResponse(f"./{_next_page(request)}", 303)
        return self.sign_in(request, secret)

    def _owner(self, secret: str) -> LinkOwner:
        owner = owner_of(self._course, secret)
        if owner is None:
            raise SignInNeeded(
                "This is not a personal link of this course. Copy your whole link again. If it "
                "has been revoked, ask your instructor for a new one."
            )
        return owner

    def _masked(self, value: str, folder: str) -> str:
        """Turns a secret into its cookie, and that cookie back into the secret."""
        mask = hmac.digest(self._course.facts.secret.encode(), folder.encode(), "sha256")[:16]
        return f"{int(value, 16) ^ int.from_bytes(mask):032x}"


def sign_out() -> Response:
    response = RedirectResponse("./", 303)
    response.set_cookie(_COOKIE, "", 0, path=None, httponly=True)
    return response


def _next_page(request: Request) -> str:
    page = request.query_params.get("next", "")
    return page if _OWN_PAGE.fullmatch(page) else ""
