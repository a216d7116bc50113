"""Contains a child as an ordinary user, and prints what it could do to that user's own things."""

import os
import socket
import sys
import tempfile
from pathlib import Path

from py_landlock import Landlock

from autograder.sandbox import containment
from autograder.sandbox.seccomp import call_libc

if os.geteuid() == 0:
    os.setgid(65534)
    os.setuid(65534)
    call_libc("prctl", 4, 1)  # Dumpable again, as a process that began as this user is.
modern = sys.argv[1] == "as it is"
if not modern:
    containment.get_abi_version = lambda: 3
    containment.Landlock = lambda strict: Landlock(strict=strict).allow_all_scope()

with tempfile.TemporaryDirectory(dir="/tmp") as folder:
    own, scratch = Path(folder, "own"), Path(folder, "scratch")
    own.write_text("secret")
    scratch.mkdir()
    if os.fork() == 0:
        containment.contain(scratch, [], False, modern and containment.namespaces_work())
        for attempt in (
            own.read_text,
            own.unlink,
            socket.socket,
            lambda: os.kill(os.getppid(), 0),
            (scratch / "note").touch,
        ):
            try:
                attempt()
                print("allowed", flush=True)
            except PermissionError:
                print("denied", flush=True)
        os._exit(0)
    os.wait()
