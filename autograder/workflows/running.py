"""The runners that an order asks for, and what comes back from them."""

import logging
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing
from pathlib import Path

from autograder.errors import InputError, Say, cause_of
from autograder.runners.cluster import cluster_runners
from autograder.runners.jobs import Graded
from autograder.runners.pool import LocalRunners, Runners
from autograder.runners.slurm import slurm_runners
from autograder.workflows.orders import Order

_log = logging.getLogger(__name__)


def runners_for(order: Order, workspace: Path, say: Say) -> AbstractContextManager[Runners]:
    if order.slurm and (order.scheduler or order.tls.files()):
        raise InputError("--slurm sets up its own scheduler and TLS. Leave out those options.")
    if order.scheduler:
        return cluster_runners(order.scheduler, order.tls, order.device, order.contained, say)
    history = order.solutions.resolve().parent / ".git"
    private = (order.submissions or order.course, order.course, order.solutions, history, workspace)
    resolved = tuple(path.resolve() for path in private)
    if order.slurm:
        return slurm_runners(order.slurm, order.device, order.contained, resolved, say)
    return closing(LocalRunners(order.device, order.contained, resolved, say))


def outcome(future: Future[Graded], key: tuple[str, str]) -> Graded:
    try:
        graded = future.result()
    except InputError:
        raise  # The machine is unfit, and would be for every student.
    except Exception as error:
        _log.exception("The grader failed on %r.", key)
        return Graded(None, fault=cause_of(error))
    for traceback in graded.log:
        _log.error("The grader had an exception on %r.\n%s", key, traceback)
    return graded
