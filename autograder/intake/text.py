"""From a file to text, in whichever encoding it was saved."""

import codecs
import os
import re
import stat
from pathlib import Path

import charset_normalizer

from autograder.errors import InputError
from autograder.limits import MB

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}
_LATIN_PAGES = ("cp1252", "cp1250", "mac_roman", "cp850")
_OTHER_PAGES = ["cp1251", "cp1253", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "cp950"]
_SAMPLE_BYTES = 20_000

_SIGNATURES = {
    b"%PDF": "a PDF document",
    b"PK\x03\x04": "a ZIP archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"{\\rtf": "a rich text document",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x1f\x8b": "a gzip archive",
    b"Rar!": "a RAR archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"\x00\x05\x16\x07": "a macOS resource fork",
    b"version https://git-lfs": "a Git LFS pointer",
}


def read_bytes(path: Path, limit: int) -> bytes:
    """A regular file's content. An error's message continues a sentence that names the file."""
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise InputError("is a folder, not a file")
        if not stat.S_ISREG(status.st_mode):
            raise InputError("is not a regular file")
        if status.st_size > limit:
            raise InputError(too_large(status.st_size, limit))
        with open(path, "rb") as file:
            return file.read(status.st_size)
    except FileNotFoundError:
        raise InputError("does not exist") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None


def too_large(size: int, limit: int) -> str:
    return f"is too large: {size / MB:,.1f} MB, and the limit is {limit // MB:,} MB"


def foreign_format(data: bytes) -> str:
    """What the bytes are, if they begin like a well-known format other than plain text."""
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), "")


def decode_text(data: bytes) -> str:
    """The text, without a byte order mark and with its line ends as they were. Never fails."""
    return data.decode(encoding_of(data), errors="replace").lstrip("\ufeff")


def has_byte_order_mark(data: bytes) -> bool:
    return data.startswith(tuple(_MARKS.values()))


def encoding_of(data: bytes) -> str:
    for encoding, mark in _MARKS.items():
        if data.startswith(mark):
            return encoding
    head = data[:400]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 16:
        return "utf-16-be" if even > odd else "utf-16-le"
    try:
        data.decode()
    except UnicodeDecodeError:
        return _code_page(data)
    return "utf-8"


def _code_page(data: bytes) -> str:
    sample = _around_high_bytes(data)
    as_utf8 = sample.decode(errors="replace")
    broken = as_utf8.count("\ufffd")
    if sum(character > "\x7f" for character in as_utf8) > 3 * broken:
        return "utf-8"  # with a few damaged characters
    # Statistical detection is unreliable on a few accented names, so it is kept for scripts
    # in which whole words lie outside ASCII.
    in_runs = sum(map(len, re.findall(rb"(?:[\x80-\xff][\x40-\x7e]?){4,}", sample)))
    in_long_runs = re.search(rb"[\x80-\xff]{4}", sample)
    if in_long_runs and in_runs > sum(byte > 0x7F for byte in sample) / 2:
        guess = charset_normalizer.from_bytes(sample, cp_isolation=_OTHER_PAGES).best()
        if guess is not None:
            return guess.encoding
    return min(_LATIN_PAGES, key=lambda page: _oddities(sample.decode(page, errors="replace")))


def _around_high_bytes(data: bytes) -> bytes:
    pieces, size = [], 0
    for match in re.finditer(rb"[\x80-\xff][^\n]{0,400}", data):
        pieces.append(data[max(match.start() - 1, 0) : match.end()])
        size += len(pieces[-1])
        if size > _SAMPLE_BYTES:
            break
    return b"\n".join(pieces)


def _oddities(text: str) -> int:
    """Counts characters that no word would hold: the mark of the wrong code page."""
    count = 0
    for before, character, after in zip(" " + text, text, text[1:] + " ", strict=False):
        if character <= "\x7f":
            continue
        if character == "\ufffd":
            count += 3
        elif character.isalpha():
            count += character.isupper() and before.islower()
        elif character not in "’–—´\xa0":
            count += before.isalpha() and after.isalpha()
    return count
