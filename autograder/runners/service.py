"""Inside a worker: shut itself in, then answer the grader's requests one at a time."""

import faulthandler
import os
import random
import resource
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from autograder.engine.stage import SideFailed, Stage, failure_of, own_answer
from autograder.intake.records import Statement
from autograder.sandbox import cells, wire
from autograder.sandbox.containment import contain
from autograder.sandbox.places import locate
from autograder.tasks.catalog import find_task
from autograder.tasks.checks import Data

Reply = tuple[dict[str, Any], Data]


def _leave_last_words(stack_file: int) -> None:
    """However this process ends or hangs, the grader can read where in the notebook it was."""
    faulthandler.enable(stack_file, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_file)

    def dumping(function: Callable[..., Any], *arguments: Any) -> Any:
        faulthandler.dump_traceback(stack_file, all_threads=False)
        return function(*arguments)

    for name in ("_exit", "kill", "killpg"):
        setattr(os, name, partial(dumping, getattr(os, name)))


def _use_device(gpu: bool, threads: int) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(threads)
    if gpu:
        cards = tf.config.list_physical_devices("GPU")
        if len(cards) != 1:
            raise OSError(
                f"TensorFlow sees {len(cards)} GPUs, not the one that it was given. Install the "
                "`gpu` extra, and check that the driver supports CUDA 12"
            )
        tf.config.experimental.set_memory_growth(cards[0], True)  # Two workers share the card.
        tf.config.experimental.enable_tensor_float_32_execution(False)


class _Service:
    def __init__(self, namespaces: bool) -> None:
        self._namespaces = namespaces
        self._earlier_error: SideFailed | None = None

    def start(self, request: dict[str, Any], inputs: Data) -> Reply:
        scratch = Path(request["scratch"])
        os.chdir(scratch)
        os.environ.update(HOME=str(scratch), TMPDIR=str(scratch))
        tempfile.tempdir = str(scratch)
        sys.path.insert(0, str(scratch))
        random.seed()
        np.random.seed()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (request["file_bytes"],) * 2)
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))
        Path("/proc/self/oom_score_adj").write_text("1000")
        protection = []
        if request["contained"]:
            private = [Path(path) for path in request["private"]]
            try:
                protection = contain(scratch, private, request["gpu"], self._namespaces)
            except OSError as error:
                raise SideFailed("containment", "", str(error)) from error
        _use_device(request["gpu"], request["threads"])
        return {"protection": [*protection, "limits"]}, {}

    def load(self, request: dict[str, Any], inputs: Data) -> Reply:
        task = find_task(request["task"])[1]
        function = task.baseline
        if request["statements"] is not None:
            statements = [Statement(**statement) for statement in request["statements"]]
            function, self._earlier_error = cells.define(statements, task.defines)
            function = own_answer(task, function)
        self._stage = Stage(task, function)
        return {}, {}

    def prepare(self, request: dict[str, Any], inputs: Data) -> Reply:
        self._stage.prepare(request["case"], request["seed"])
        return {}, {}

    def play(self, request: dict[str, Any], inputs: Data) -> Reply:
        return {}, self._stage.play(inputs)

    def observe(self, request: dict[str, Any], inputs: Data) -> Reply:
        return self._stage.observe(inputs), {}

    def execute(self, request: dict[str, Any], inputs: Data) -> Reply:
        return {"outputs": cells.execute(Statement(**request["cell"]), request["seconds"])}, {}

    def reply_to(self, request: dict[str, Any], inputs: Data) -> Reply:
        try:
            return getattr(self, request["do"])(request, inputs)
        except SideFailed as known:
            failed = known
        except tf.errors.ResourceExhaustedError as error:
            failed = failure_of(error, locate)
            failed.kind = "memory"
        except BaseException as error:
            failed = failure_of(error, locate)
            if isinstance(error, NameError) and self._earlier_error:
                failed.detail += f" Earlier, code that it depends on {self._earlier_error}"
        report = {key: getattr(failed, key) for key in ("kind", "what", "detail", "where")}
        return {"failed": report}, {}


def serve(channel: socket.socket, stack_file: int, namespaces: bool) -> None:
    _leave_last_words(stack_file)
    service, me = _Service(namespaces), os.getpid()
    while True:
        request = wire.decode(partial(wire.read_exactly, channel.recv_into))
        reply = service.reply_to(*request)
        if os.getpid() != me:
            return  # The answer forked. Only the original speaks.
        channel.sendall(wire.encode(*reply))
