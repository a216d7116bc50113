"""Personal links. The course keeps only a digest of each, so its files let nobody in."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock
from pydantic import TypeAdapter

from autograder.errors import InputError
from autograder.files import write_atomically
from autograder.student.link import PersonalLink


@dataclass(frozen=True)
class LinkOwner:
    id: str
    name: str = ""
    lms_id: str = ""
    is_instructor: bool = False

    @property
    def names(self) -> set[str]:
        """All that an extension may call a student."""
        return {name.casefold() for name in (self.id, self.name, self.lms_id) if name}


@dataclass
class _Stored:
    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    """Keeps students from working out each other's pseudonyms."""
    links: dict[str, LinkOwner] = field(default_factory=dict)


_STORED = TypeAdapter(_Stored)


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def base_address(url: str) -> str:
    try:
        parts = urlsplit(url := url.strip().rstrip("/"))
        is_fit = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_fit = False
    if not is_fit or any(character in url for character in "?#@ \t\r\n"):
        raise InputError(
            f"{url!r} is not the server's address. Write it like https://HOST or http://HOST:8000."
        )
    return url


class Links:
    """A change by another process shows at once."""

    def __init__(self, course: Path) -> None:
        self._path, self._lock = course / "links.json", course / ".autograder" / "links.lock"
        self._cache: tuple[bytes, _Stored] = b"", _Stored()

    def owner(self, token: str) -> LinkOwner | None:
        return self._read().links.get(_hashed(token))

    def people(self) -> set[LinkOwner]:
        return set(self._read().links.values())

    @property
    def salt(self) -> str:
        return self._read().salt

    def issue(self, people: Sequence[LinkOwner], url: str) -> list[str]:
        """A new link for each. Their earlier ones keep working."""
        tokens = [secrets.token_hex(16) for _ in people]
        with self._changing() as links:
            renewed = {(person.id, person.is_instructor): person for person in people}
            for key, own in links.items():
                links[key] = renewed.get((own.id, own.is_instructor), own)
            links.update(zip(map(_hashed, tokens), people, strict=True))
        return [PersonalLink(url, token).text for token in tokens]

    def revoke(self, id: str, is_instructor: bool) -> int:
        """Returns how many links that person had."""
        with self._changing() as links:
            role = {key: own.id for key, own in links.items() if own.is_instructor == is_instructor}
            theirs = [key for key in role if role[key] == id]
            theirs = theirs or [key for key in role if role[key].casefold() == id.casefold()]
            for key in theirs:
                del links[key]
        return len(theirs)

    def _read(self) -> _Stored:
        content = self._path.read_bytes() if self._path.exists() else b""
        if content != self._cache[0]:
            try:
                self._cache = content, _STORED.validate_json(content)
            except ValueError:
                raise InputError(
                    f"{self._path} is damaged. Restore it, or delete it and invite everyone again."
                ) from None
        return self._cache[1]

    @contextmanager
    def _changing(self) -> Iterator[dict[str, LinkOwner]]:
        with FileLock(self._lock):
            stored = _Stored(self.salt, dict(self._read().links))
            yield stored.links
            write_atomically(self._path, _STORED.dump_json(stored, indent=1))
