"""Shutting a freshly forked worker in. It needs no root and no system package."""

import ctypes
import os
import site
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path

import numpy as np
from py_landlock import AccessFs, Landlock, LandlockError, get_abi_version

import autograder
from autograder.sandbox import seccomp
from autograder.sandbox.seccomp import call_libc

_MIN_LANDLOCK = 3  # Before it, any file could be truncated.
_SCOPED_SIGNALS = 6
_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_PRIVATE_MOUNTS = 0x44000

_SYSTEM = """
    /bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/local/bin /usr/local/lib /usr/local/cuda*
    /usr/share/fonts /usr/share/zoneinfo /etc/fonts /etc/ld.so.cache /etc/localtime /etc/mime.types
    /etc/nsswitch.conf /etc/passwd /etc/group /dev/random /dev/urandom /dev/zero
    /proc/self /proc/cpuinfo /proc/meminfo /proc/stat /sys/devices/system /sys/fs/cgroup
"""
_GPU_SYSTEM = """
    /proc/driver/nvidia* /proc/devices /proc/modules /proc/sys/vm /sys/bus/pci /sys/devices
    /sys/module/nvidia* /usr/local/nvidia
"""

_READ_FILE = AccessFs.READ_FILE | AccessFs.EXECUTE
_USE_DEVICE = AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE | AccessFs.IOCTL_DEV


def _expand(patterns: str) -> list[Path]:
    return [Path(path) for pattern in patterns.split() for path in glob(pattern)]


def without(root: Path, private: Iterable[Path]) -> Iterator[Path]:
    """Paths that cover `root` but nothing private. Landlock can only allow, never except."""
    if any(root.is_relative_to(path) for path in private):
        return
    if not any(path.is_relative_to(root) for path in private):
        yield root
        return
    for child in root.iterdir():
        if not child.is_symlink():
            yield from without(child, private)


def _readable(gpu: bool) -> set[Path]:
    # Not all of sys.path: in a checkout it holds the folder with solutions/ and its history.
    python = [
        sys.prefix,
        sys.base_prefix,
        *site.getsitepackages(),
        str(Path(np.__file__).resolve().parents[1]),
    ]
    paths = [*map(Path, python), Path(autograder.__file__).parent, *_expand(_SYSTEM)]
    paths += _expand(_GPU_SYSTEM) if gpu else []
    return {path.resolve() for path in paths if os.path.exists(path)}


def _restrict_files(scratch: Path, private: list[Path], gpu: bool, own_shm: bool) -> None:
    rules = Landlock(strict=False)
    for root in _readable(gpu):
        for path in without(root, private):
            access = _READ_FILE | AccessFs.READ_DIR if path.is_dir() else _READ_FILE
            rules.add_path_rule(path, access=access)
    for folder in [scratch, *([Path("/dev/shm")] if own_shm else [])]:
        rules.allow_read_write(folder).add_path_rule(folder, access=AccessFs.REFER)
    rules.add_path_rule("/dev/null", access=_USE_DEVICE)
    if gpu:
        # CUDA names its threads by writing to /proc/self/task, and fails to start if it can't.
        rules.add_path_rule(*_expand("/dev/nvidia* /dev/dxg /proc/self/task"), access=_USE_DEVICE)
    rules.apply()


def enter_namespaces() -> None:
    """An empty network, and a small /dev/shm of its own, which `multiprocessing` needs."""
    user, group = os.geteuid(), os.getegid()
    try:
        call_libc("unshare", _NEW_MOUNTS | _NEW_IPC | _NEW_NETWORK)
    except PermissionError:
        call_libc("unshare", _NEW_USER | _NEW_MOUNTS | _NEW_IPC | _NEW_NETWORK)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    call_libc("mount", None, b"/", None, _PRIVATE_MOUNTS, None)
    call_libc("mount", b"tmpfs", b"/dev/shm", b"tmpfs", 0, b"size=64m,nr_inodes=1024")


def namespaces_work() -> bool:
    """Tried in a child, since a host that allows half of it leaves the process unusable."""
    if (child := os.fork()) == 0:
        with suppress(OSError):
            enter_namespaces()
            os._exit(0)
        os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _drop_capabilities() -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    call_libc("capset", header, ctypes.create_string_buffer(24))


def contain(scratch: Path, private: list[Path], gpu: bool, namespaces: bool) -> list[str]:
    """Returns the protection in force. Raises OSError, naming what this host lacks."""
    try:
        landlock = get_abi_version()
    except LandlockError as error:
        raise OSError(f"Landlock is not available ({error}); it needs Linux 6.2") from error
    if landlock < _MIN_LANDLOCK:
        raise OSError(f"its Landlock is version {landlock}; version 3 (Linux 6.2) is needed")
    if namespaces:
        enter_namespaces()
    _restrict_files(scratch, private, gpu, own_shm=namespaces)
    _drop_capabilities()
    try:
        seccomp.install(signals_scoped=landlock >= _SCOPED_SIGNALS)
    except OSError as error:
        raise OSError(f"seccomp is not available ({error})") from error
    return ["landlock", "seccomp", *(["namespaces"] if namespaces else [])]
