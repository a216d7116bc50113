"""A folder's files as data, so that they can travel in a job, and digests of such data."""

import hashlib
import io
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


def files_in(folder: Path) -> dict[str, Path]:
    """List a folder's files by their names inside it, without hidden ones and Python's caches."""
    found = {path.relative_to(folder): path for path in sorted(folder.rglob("*")) if path.is_file()}
    return {
        name.as_posix(): path
        for name, path in found.items()
        if not any(part == "__pycache__" or part.startswith(".") for part in name.parts)
    }


def read_files(files: Mapping[str, Path]) -> dict[str, bytes]:
    return {name: path.read_bytes() for name, path in files.items()}


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write files into a folder. If a file is also the folder of another, keep the later one.

    A name that is too long for a file is left out. Only an archive can hold one.
    """
    for name, content in reversed(list(files.items())):
        if any(len(os.fsencode(part)) > 255 for part in name.split("/")):
            continue
        with suppress(FileExistsError, NotADirectoryError, IsADirectoryError):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def zipped(files: Mapping[str, bytes]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def digest(*parts: object) -> str:
    """Hash bytes, and data whose `repr` says all about it."""
    hashed = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes) else ascii(part).encode()
        hashed.update(hashlib.sha256(content).digest())
    return hashed.hexdigest()
