"""The fork server: imports one framework once, then forks a worker for each request.

A fork inherits memory, so this process never receives an answer, a case or a seed, and it
initialises no device. When the grader goes, however it goes, this ends all workers.
"""

import gc
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from autograder.sandbox.containment import namespaces_work
from autograder.sandbox.scratch import remove_tree
from autograder.sandbox.seccomp import call_libc

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _preload(service: ModuleType, framework: str) -> None:
    service.preload(framework)
    # The collector would otherwise walk, and so copy, all of this in every worker.
    gc.freeze()
    gc.enable()


def _fork(service: ModuleType, control: socket.socket, files: list[int], namespaces: bool) -> int:
    leave = os._exit
    if (worker := os.fork()) == 0:
        try:
            control.close()
            os.setpgid(0, 0)
            call_libc("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
            channel, output, stack = files
            os.dup2(output, 1)
            os.dup2(output, 2)
            service.serve(socket.socket(fileno=channel), stack, namespaces)
        finally:
            leave(0)
    os.setpgid(worker, worker)
    for file in files:
        os.close(file)
    return worker


def _end(worker: int) -> int:
    """The worker's exit code. Its id can't have been reused, since only this reaps it."""
    os.killpg(worker, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-worker, 0)
    return code


def main(control: socket.socket, folder: Path, module: str, framework: str) -> None:
    workers: set[int] = set()
    try:
        namespaces = namespaces_work()
        call_libc("prctl", _PR_SET_CHILD_SUBREAPER, 1)
        gc.disable()  # Nothing that an import makes is garbage.
        service = import_module(module)
        _preload(service, framework)
        while True:
            message, files, _, _ = socket.recv_fds(control, 256, 3)
            if not message:
                return
            reply = None
            if files:
                reply = _fork(service, control, files, namespaces)
                workers.add(reply)
            elif int(message) in workers:
                workers.remove(int(message))
                reply = _end(int(message))
            control.send(json.dumps(reply).encode())
    finally:
        for worker in workers:
            _end(worker)
        remove_tree(folder)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]), *sys.argv[3:])
    os._exit(0)  # A framework takes a second to shut down, and has nothing to save.
