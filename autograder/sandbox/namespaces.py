"""Namespaces of a worker's own, and in them a root folder that holds only what it may use.

Bubblewrap builds such a root too, but only for a program that it starts. A worker is a fork that
already has its framework loaded, and starting it anew would take seconds for every answer.
"""

import codecs
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from autograder.sandbox.access import Access
from autograder.sandbox.seccomp import call_libc

_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE = 0x1, 0x20, 0x1000, 0x4000
_UNBINDABLE, _PRIVATE = 0x20000, 0x40000
_LOCKED = 0xE
"""nosuid, nodev and noexec. In a user namespace, a remount must repeat them."""
_STREAMS = {"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}


def _mount(source: Path | None, target: Path, flags: int) -> None:
    try:
        call_libc("mount", source and bytes(source), bytes(target), None, flags, None)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(source or target)) from None


def mount_empty(target: Path) -> None:
    call_libc("mount", b"tmpfs", bytes(target), b"tmpfs", 0, b"size=64m,nr_inodes=8192")


def enter() -> None:
    """An empty network, and mounts that no other process sees."""
    user, group = os.geteuid(), os.getegid()
    try:
        call_libc("unshare", _NEW_MOUNTS | _NEW_IPC | _NEW_NETWORK)
    except PermissionError:
        call_libc("unshare", _NEW_USER | _NEW_MOUNTS | _NEW_IPC | _NEW_NETWORK)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount(None, Path("/"), _PRIVATE | _RECURSIVE)


def _outermost(paths: Iterable[Path]) -> Iterator[Path]:
    last = None
    for path in sorted(paths):
        if not (last and path.is_relative_to(last)):
            yield (last := path)


def _bind(source: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if source.is_dir() else target.touch()
    _mount(source, target, _BIND | _RECURSIVE)


def _make_read_only(point: Path) -> None:
    _mount(None, point, _REMOUNT | _BIND | _READ_ONLY | (os.statvfs(point).f_flag & _LOCKED))


def _mounts_under(root: Path) -> list[Path]:
    lines = Path("/proc/self/mounts").read_bytes().splitlines()
    points = (Path(os.fsdecode(codecs.escape_decode(line.split()[1])[0])) for line in lines)
    # One that this user can't reach, or that another hides, is out of the worker's reach too.
    return [point for point in points if root in point.parents and os.path.exists(point)]


def enter_own_root(access: Access) -> None:
    """After `enter`. Only a process with capabilities can leave it, so drop those next."""
    real = {path: path.resolve() for path in (*access.readable, *access.devices, *access.writable)}
    # The new root is built on top of a writable folder, so those are held open before it hides one.
    held = {real[folder]: os.open(folder, os.O_PATH) for folder in access.writable}
    root = real[access.writable[0]]
    mount_empty(root)
    _mount(None, root, _UNBINDABLE)

    def inside(path: Path) -> Path:
        return root / path.relative_to("/")

    for path in _outermost(real[path] for path in access.readable):
        if not any(map(path.is_relative_to, access.private)):
            _bind(path, inside(path))
    covers = set(filter(os.path.exists, map(inside, _outermost(access.private))))
    for cover in covers:
        mount_empty(cover) if cover.is_dir() else _bind(Path(os.devnull), cover)
    for folder in held:
        inside(folder).mkdir(parents=True, exist_ok=True)
    for point in _mounts_under(root):
        _make_read_only(point)
    for device in access.devices:
        _bind(real[device], inside(real[device]))
    for folder, file in held.items():
        _mount(Path(f"/proc/self/fd/{file}"), inside(folder), _BIND)
        os.close(file)

    os.chroot(root)
    os.chdir(root)
    streams = {Path("/dev", name): Path("/proc/self", own) for name, own in _STREAMS.items()}
    for link, target in sorted((real | streams).items()):
        with suppress(OSError):  # It is there already, as itself or through a shorter link.
            if link != target and os.path.exists(target):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)
    _make_read_only(Path("/"))
