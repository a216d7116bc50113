"""Runners in a process of their own, so that no web request delays the thread with the clock."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from autograder.errors import InputError, Say, cause_of
from autograder.runners.jobs import Graded, Job, Starting
from autograder.runners.pool import LocalRunners
from autograder.workflows.orders import Order
from autograder.workflows.running import runners_for

_GONE = "The runners' process has stopped."


class RunnersApart:
    """Each method sends a numbered call, and a thread matches the replies to them."""

    def __init__(self, order: Order, workspace: Path, say: Say) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, order, workspace))
        self._process.start()
        theirs.close()
        self._say, self._lock, self._numbers = say, threading.Lock(), count()
        self._calls: dict[int, tuple[Future[Any], Starting | None]] = {}
        self._why_gone = ""
        threading.Thread(target=self._listen, daemon=True).start()

    def prove(self) -> None:
        """Raises InputError if this machine is to grade and can't, or no scheduler answers."""
        self._call("prove").result()

    def capacity(self) -> int:
        return self._call("capacity").result()

    def expect(self, framework: str) -> None:
        self._call("expect", framework).result()

    def submit(self, job: Job, starting: Starting | None = None) -> Future[Graded]:
        return self._call("submit", job, starting=starting)

    def close(self) -> None:
        self._process.terminate()
        self._process.join()

    def _call(self, *call: object, starting: Starting | None = None) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._why_gone:
                raise InputError(self._why_gone)
            self._calls[number := next(self._numbers)] = future, starting
        with suppress(OSError):  # The listener notices too, and fails the call.
            self._pipe.send((number, *call))
        return future

    def _listen(self) -> None:
        why = _GONE
        with suppress(EOFError, OSError):
            while True:
                match self._pipe.recv():
                    case "say", text:
                        self._say(text)
                    case "unfit", text:
                        why = text
                    case "starting", number, task if starting := self._calls[number][1]:
                        starting(task)
                    case "result", number, value:
                        self._calls.pop(number)[0].set_result(value)
                    case "error", number, error:
                        self._calls.pop(number)[0].set_exception(error)
        with self._lock:
            self._why_gone = why
        for future, _ in self._calls.values():
            future.set_exception(InputError(why))


def _serve(pipe: Connection, order: Order, workspace: Path) -> None:
    # Ctrl-C is the server's to handle. If the server is killed, this process must end too.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    lock = threading.Lock()

    def send(*message: object) -> None:
        with lock, suppress(OSError):
            pipe.send(message)

    def reply(number: int, future: Future[Graded]) -> None:
        try:
            send("result", number, future.result())
        except Exception as error:
            is_ours = isinstance(error, InputError)
            send("error", number, error if is_ours else RuntimeError(cause_of(error)))

    try:
        with runners_for(order, workspace, partial(send, "say")) as runners:
            while True:
                number, method, *arguments = pipe.recv()
                if method == "submit":
                    future = runners.submit(arguments[0], partial(send, "starting", number))
                    future.add_done_callback(partial(reply, number))
                elif method == "prove":
                    if isinstance(runners, LocalRunners):
                        assert runners.slot("numpy").runner
                    send("result", number, None)
                else:
                    try:
                        send("result", number, getattr(runners, method)(*arguments))
                    except InputError as error:
                        send("error", number, error)
    except InputError as error:
        send("unfit", str(error))
    except (KeyboardInterrupt, EOFError, ConnectionError):
        pass


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
