"""What every page has: the server's parts, who is asking, and the templates."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from autograder.pages.rendering import environment
from autograder.server.grader import Grader
from autograder.server.links import Links, Person
from autograder.server.offers import Offers
from autograder.server.office import Office
from autograder.server.uploads import Uploads


@dataclass(frozen=True)
class Site:
    links: Links
    office: Office
    offers: Offers
    grader: Grader
    uploads: Uploads


def address(page: str, **query: object) -> str:
    """Relative, since all of a person's pages lie side by side under their link."""
    return f"{page}?{urlencode(query)}" if query else page


def not_found() -> HTTPException:
    return HTTPException(404, "There is no such page.")


def download(name: str, content: bytes) -> Response:
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return Response(content, headers=headers, media_type="application/octet-stream")


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(address=address, **values)


@cache
def _templates() -> Environment:
    loaders = [PackageLoader(f"autograder.{package}") for package in ("server", "pages")]
    return environment().overlay(loader=ChoiceLoader(loaders))


@dataclass(frozen=True)
class Visit:
    site: Site
    person: Person
    request: Request

    def asked(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(render(template, person=self.person, when=self._when, **values), status)

    def redirect(self, page: str, **query: object) -> Response:
        return RedirectResponse(address(page, **query), 303)

    def _when(self, moment: datetime) -> Markup:
        """In the course's time zone. The page's script changes it to the reader's."""
        local = moment.astimezone(self.site.offers.settings.time_zone or UTC)
        text = f"{local:%Y-%m-%d %H:%M:%S %Z}"
        return Markup('<time datetime="{}">{}</time>').format(moment.isoformat(), text)
