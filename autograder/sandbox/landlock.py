"""Enforcing a worker's access with Landlock, in the version that the kernel really has."""

import os
from collections.abc import Iterator
from pathlib import Path

import py_landlock
from py_landlock import ABIVersion, AccessFs, LandlockError, PathBeneathAttr, RulesetAttr, abi

from autograder.sandbox.access import Access

# The first version that lets a file move between folders, governs truncation, confines signals.
MOVES, TRUNCATION, SIGNALS = 2, 3, 6

_READ_FILE = AccessFs.READ_FILE | AccessFs.EXECUTE
_CHANGE_FILE = AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE
_CHANGE_FOLDER = (
    _CHANGE_FILE | AccessFs.READ_DIR | AccessFs.MAKE_REG | AccessFs.MAKE_DIR | AccessFs.MAKE_SYM
    | AccessFs.REMOVE_FILE | AccessFs.REMOVE_DIR | AccessFs.REFER
)  # fmt: skip


def claimed_version() -> int:
    """Raises OSError if there is none. Some kernels refuse what their version promises."""
    try:
        return min(py_landlock.get_abi_version(), abi.MAX_KNOWN_ABI)
    except LandlockError as error:
        raise OSError(str(error)) from error


def without(root: Path, private: list[Path]) -> Iterator[Path]:
    """Paths that cover `root` but nothing private. Landlock can only allow, never except."""
    if root in private:
        return
    if not any(path.is_relative_to(root) for path in private):
        yield root
        return
    for child in root.iterdir():
        if not child.is_symlink():
            yield from without(child, private)


def _rules(access: Access) -> Iterator[tuple[Path, AccessFs]]:
    for root in {path.resolve() for path in access.readable}:
        for path in without(root, access.private):
            yield path, _READ_FILE | AccessFs.READ_DIR if path.is_dir() else _READ_FILE
    yield from ((device, _CHANGE_FILE | AccessFs.IOCTL_DEV) for device in access.devices)
    yield from ((folder, _CHANGE_FOLDER) for folder in access.writable)


def restrict(access: Access, version: int) -> None:
    """Raises OSError if the kernel refuses any part of this version."""
    known = ABIVersion(version)
    handled = abi.get_supported_fs(known)
    try:
        ruleset = py_landlock.create_ruleset(
            RulesetAttr(handled, abi.get_supported_net(known), abi.get_supported_scope(known))
        )
        for path, allowed in _rules(access):
            file = os.open(path, os.O_PATH)
            py_landlock.add_rule(ruleset, PathBeneathAttr(allowed & handled, file))
            os.close(file)
        py_landlock.restrict_self(ruleset, None)
        os.close(ruleset)
    except LandlockError as error:
        raise OSError(str(error)) from error
