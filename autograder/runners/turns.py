"""Taking turns on a device: untimed work shares it, and a timing has it alone.

The locks are files, so they hold between threads, and between all graders and runners on a host.
"""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

_mine = threading.local()
"""The locks that this thread holds. Several slots can share a device."""


@contextmanager
def _locked(path: Path, alone: bool) -> Iterator[None]:
    import fcntl

    try:
        file = os.open(path, os.O_RDWR | os.O_NOFOLLOW)  # On NFS, locking needs writing.
    except FileNotFoundError:
        file = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_CREAT)
        os.fchmod(file, 0o666)  # Another user's grader takes turns with it too.
    try:
        fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
    finally:
        os.close(file)


class Turns:
    def __init__(self, device: str) -> None:
        # A cluster's nodes may share the temporary folder, and they share no device.
        host = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        name = f"inside-fit-{host}-{device.replace('/', '-')}.lock"
        self._lock = Path(tempfile.gettempdir(), name)

    def shared(self) -> AbstractContextManager[None]:
        return self._turn(alone=False)

    def alone(self) -> AbstractContextManager[None]:
        """Not for use inside `shared`."""
        return self._turn(alone=True)

    @contextmanager
    def _turn(self, alone: bool) -> Iterator[None]:
        if vars(_mine).get(str(self._lock)):
            yield
            return
        with ExitStack() as turn:
            # Without the queue, a steady stream of untimed work would keep a timing waiting.
            with _locked(self._lock.with_suffix(".queue"), alone=True):
                turn.enter_context(_locked(self._lock, alone))
            vars(_mine)[str(self._lock)] = True
            turn.callback(vars(_mine).pop, str(self._lock))
            yield
