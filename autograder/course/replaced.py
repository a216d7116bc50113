"""Nothing is overwritten without a copy: the old content goes to replaced/."""

import hashlib
from pathlib import Path

from autograder.files import write_atomically


def keep(root: Path, path: Path) -> None:
    """Copy `path` to replaced/, under its own path with a digest of its content in the name."""
    content = path.read_bytes()
    inside = path.relative_to(root if path.is_relative_to(root) else path.anchor)
    name = f"{path.stem[:100]}.{hashlib.sha256(content).hexdigest()[:12]}{path.suffix[:16]}"
    copy = root / "replaced" / inside.with_name(name)
    if not copy.exists():
        write_atomically(copy, content)


def replace(root: Path, path: Path, content: bytes) -> None:
    if path.is_file():
        if path.read_bytes() == content:
            return
        keep(root, path)
    write_atomically(path, content)


def remove(root: Path, path: Path) -> None:
    if path.is_file():
        keep(root, path)
        path.unlink()
