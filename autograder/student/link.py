"""How a personal link is written. The server and `submit` both read it.

A link is `SERVER/for/#SECRET`. A browser never sends what follows the `#`, so no log holds it.
Links that were sent as `SERVER/for/SECRET/` are read too.
"""

import hashlib
import re
from dataclasses import dataclass, field

SECRET_IN_LINK = r"(/for/(?:#|%23)?)([0-9a-f]{32})"
_LINK = re.compile(rf"(https?://[^\s/?#@]+(?:/[^\s?#]*)?){SECRET_IN_LINK}(?:[/?#.,]\S*)?")
_PAGE = re.compile(r"https?://[^\s?#]+/as/([0-9a-f]{24})/\S*")
_AROUND = " \t\r\n\xa0<>\"'“”"


@dataclass(frozen=True)
class PersonalLink:
    server: str
    secret: str = field(repr=False)

    @classmethod
    def read(cls, text: str) -> "PersonalLink | None":
        """Reads a link as people paste it."""
        found = _LINK.fullmatch(text.strip(_AROUND))
        return cls(found[1], found[3]) if found else None

    @property
    def text(self) -> str:
        return f"{self.server}/for/#{self.secret}"

    @property
    def pages(self) -> str:
        """The address under which this link's pages lie."""
        return f"{self.server}/as/{folder_of(self.secret)}/"


def folder_of(secret: str) -> str:
    """Names the folder of a link's pages. The name can't be guessed, and alone it opens nothing."""
    return hashlib.sha256(f"pages of {secret}".encode()).hexdigest()[:24]


def folder_in(address: str) -> str | None:
    """Finds the folder in a page's address."""
    found = _PAGE.fullmatch(address.strip(_AROUND))
    return found[1] if found else None


def without_secrets(content: bytes) -> bytes:
    return re.sub(SECRET_IN_LINK.encode(), rb"\1" + b"x" * 32, content)
