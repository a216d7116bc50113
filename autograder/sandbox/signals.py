"""Letting an answer signal the processes that it started, where Landlock can't confine signals.

There, seccomp forbids signals to any other process, since a filter can't tell whose a process is.
But `multiprocessing` and `subprocess` end their children that way. So the fork server does it.
"""

import os
import signal
import socket
import struct
from contextlib import suppress

_MESSAGE = struct.Struct("ii")


def ask_through(line: socket.socket) -> None:
    """In a worker. This is a convenience, and the checks that count are the server's."""
    kill = os.kill

    def kill_or_ask(pid: int, number: int) -> None:
        try:
            kill(pid, number)
        except PermissionError:
            if pid <= 0 or number == signal.SIGCONT or os.getpgid(pid) != os.getpgrp():
                raise
            line.send(_MESSAGE.pack(pid, number))

    os.kill = kill_or_ask


def pass_on(line: socket.socket, worker: int) -> bool:
    """In the fork server, once `line` is readable. False when it has been closed."""
    message = b""
    with suppress(OSError, struct.error):
        pid, number = _MESSAGE.unpack(message := line.recv(_MESSAGE.size))
        if pid > 0 and number != signal.SIGCONT and os.getpgid(pid) == worker:
            os.kill(pid, number)
    return bool(message)
