"""Shutting a freshly forked worker in, in the best way that its host allows. It needs no root."""

import ctypes
import os
import struct
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from autograder.sandbox import landlock, namespaces, seccomp
from autograder.sandbox.access import SHARED_MEMORY, Access, worker_access
from autograder.sandbox.seccomp import call_libc


@dataclass(frozen=True)
class Way:
    """How workers are contained on one host."""

    landlock: int = 0
    """Its version. With 0, a root folder of the worker's own keeps files out of reach instead."""
    namespaces: bool = False
    lack: str = ""
    """Why there is no way at all, if so."""

    @property
    def protection(self) -> list[str]:
        files = "landlock" if self.landlock else "own-root"
        return [files, "seccomp", *(["namespaces"] if self.namespaces else [])]

    @property
    def confines_signals(self) -> bool:
        return self.landlock >= landlock.SIGNALS


def _drop_capabilities() -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    call_libc("capset", header, ctypes.create_string_buffer(24))


def contain(access: Access, way: Way) -> None:
    """Raises OSError if the host refuses any part."""
    if way.lack:
        raise OSError(way.lack)
    if way.namespaces:
        namespaces.enter()
        if SHARED_MEMORY.is_dir():
            namespaces.mount_shared_memory(access.writable)  # `multiprocessing` needs one.
            access = replace(access, writable=[*access.writable, SHARED_MEMORY])
    seccomp.forbid_new_privileges()
    if way.landlock:
        landlock.restrict(access, way.landlock)
    else:
        namespaces.enter_own_root(access)
    _drop_capabilities()
    seccomp.install(way.confines_signals, may_truncate=not 0 < way.landlock < landlock.TRUNCATION)


def error_in_a_fork(action: Callable[[], object]) -> str:
    """Empty if it went well. For what can't be undone, or may leave a process unusable."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            action()
        except Exception as error:
            os.write(writing, str(error).encode()[:1000] or b"failed")
        finally:
            os._exit(0)
    os.close(writing)
    status = os.waitpid(child, 0)[1]
    with open(reading, "rb") as pipe:
        return pipe.read().decode(errors="replace") or ("it crashed" if status else "")


def best_way() -> Way:
    """Tries each way for real: what a kernel says that it has, a policy or a bug may refuse."""
    try:
        newest, no_landlock = landlock.claimed_version(), ""
    except OSError as error:
        newest, no_landlock = 0, str(error)
    with tempfile.TemporaryDirectory() as scratch:
        access = worker_access([Path(scratch)], (), (), gpu=False)
        no_root = ""
        # With Landlock 1, no file can move between folders, so a root of its own comes first.
        versions = [*range(newest, landlock.MOVES - 1, -1), 0, *([1] if newest else [])]
        for way in (Way(version, own) for version in versions for own in (True, False)):
            if way.landlock or way.namespaces:
                if not (refusal := error_in_a_fork(partial(contain, access, way))):
                    return way
                no_landlock, no_root = (
                    (refusal, no_root) if way.landlock else (no_landlock, refusal)
                )
    return Way(
        lack=f"neither Landlock ({no_landlock}) nor a user namespace ({no_root}) works. Ask the "
        "host's administrator to allow one of them"
    )
