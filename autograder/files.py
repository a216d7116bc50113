"""Reading a file of limited size, and writing one so that a crash leaves no part behind."""

import json
import math
import os
import secrets
import stat
from pathlib import Path

import charset_normalizer

from autograder.errors import InputError
from autograder.limits import MB

# What Windows, macOS and Excel write. With all that it knows, the library reads a few accented
# names as Urdu.
_CODE_PAGES = [
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1255", "cp1256", "cp850", "mac_roman"),
    *("cp932", "cp949", "cp950", "gb18030"),
]


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a regular file. An error's message continues a sentence that names the file."""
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


def read_text(path: Path, limit: int) -> tuple[str, str]:
    """Read the text, with a warning if its encoding was assumed. Raises as `read_bytes` does."""
    return decode(read_bytes(path, limit), Path(path).name)


def decode(data: bytes, name: str) -> tuple[str, str]:
    """Do as `read_text`, for the content of the file called `name`."""
    # Unicode is not left to charset-normalizer, which takes some valid UTF-8 for Korean.
    encoding: str = json.detect_encoding(data)
    try:
        return data.decode(encoding).lstrip("\ufeff"), ""
    except UnicodeDecodeError:
        if encoding == "utf-8":  # no byte order mark says what it is
            found = charset_normalizer.from_bytes(
                data, cp_isolation=_CODE_PAGES, threshold=math.inf
            ).best()
            encoding = found.encoding if found else encoding
    return data.decode(encoding, errors="replace"), (
        f"{name} is not valid Unicode, so it was read as {encoding}. "
        "Letters outside A to Z may be wrong. To be sure, save it as UTF-8."
    )


def write_atomically(path: Path, content: str | bytes, *, private: bool = False) -> None:
    """Write the whole file or nothing. With `private`, only its owner can ever read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with open(os.open(partial, flags, 0o600 if private else 0o666), "wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_if_changed(path: Path, content: str) -> None:
    if not path.is_file() or path.read_bytes() != content.encode(errors="replace"):
        write_atomically(path, content)
