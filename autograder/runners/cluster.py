"""The same grading on Dask distributed. Runners get jobs; only the coordinator stores anything."""

import asyncio
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from autograder.errors import InputError, Say
from autograder.runners.devices import DeviceChoice
from autograder.runners.jobs import Graded, Job, Starting
from autograder.runners.options import Tls
from autograder.runners.pool import LocalRunners

_ROLES = ("client", "scheduler", "worker")
_PROGRESS = "inside-fit-progress"
CONNECT_SECONDS = 20
RUNNER_SECONDS = 600
"""How long a coordinator waits for a first runner, which a batch queue may be slow to start."""


@contextmanager
def needing_dask() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InputError(f'A cluster needs Dask: pip install ".[cluster]". {error}.') from None


def dask_nodes() -> Any:
    with needing_dask():
        return import_module("autograder.runners.dask_nodes")


def _security(address: str, tls: Tls, say: Say) -> Any:
    if not address.startswith("tls://"):
        if tls.files():
            raise InputError(f"With TLS files, the address must start with tls://, not {address}.")
        say("Warning: without tls://, anyone who can reach the scheduler can run code on runners.")
    if not tls.files():
        return None
    if len(tls.files()) < 3 or not all(file.is_file() for file in tls.files()):
        raise InputError("TLS needs three files that exist: --tls-ca, --tls-cert and --tls-key.")
    own = {"cert": str(tls.certificate), "key": str(tls.key)}
    roles = {f"tls_{role}_{k}": file for role in _ROLES for k, file in own.items()}
    return dask_nodes().Security(require_encryption=True, tls_ca_file=str(tls.authority), **roles)


def _grade_on_runner(job: Job, name: str) -> Graded:
    worker = dask_nodes().get_worker()
    return worker.extensions["inside-fit"].grade(
        job, lambda task: worker.log_event(_PROGRESS, [name, task])
    )


def resources(device: str | None, contained: bool) -> list[str]:
    """What a job needs and a runner offers, in Dask's terms."""
    return list(filter(None, ["slot", "contained" if contained else None, device]))


class ClusterRunners:
    def __init__(self, client: Any, needs: list[str], say: Say) -> None:
        self._client, self._needs, self._say = client, needs, say
        self._executor = client.get_executor(resources=dict.fromkeys(needs, 1), pure=False)
        self._watchers: dict[str, Starting | None] = {}
        client.subscribe_topic(_PROGRESS, self._pass_on)

    def _pass_on(self, event: tuple[float, list[str]]) -> None:
        name, task = event[1]
        if starting := self._watchers.get(name):
            starting(task)

    def _slots(self) -> int:
        workers = self._client.scheduler_info(n_workers=-1).get("workers", {}).values()
        return sum(int(min(w["resources"].get(need, 0) for need in self._needs)) for w in workers)

    def capacity(self) -> int:
        slots, deadline = self._slots(), time.monotonic() + RUNNER_SECONDS
        wanted = " and ".join(need for need in self._needs if need != "slot")
        if not slots:
            self._say(
                f"Waiting for a runner{wanted and f' ({wanted})'}: `autograder worker ADDRESS`."
            )
        while not slots:
            if self._client.status != "running" or time.monotonic() > deadline:
                raise InputError(
                    "There is no runner. The results so far are kept. Run this again later."
                )
            time.sleep(0.5)
            slots = self._slots()
        return slots

    def expect(self, framework: str) -> None:
        """A runner starts a framework with its first job for it."""

    def submit(self, job: Job, starting: Starting | None = None) -> Future[Graded]:
        self._watchers[name := uuid.uuid4().hex] = starting
        future = self._executor.submit(_grade_on_runner, job, name)
        future.add_done_callback(lambda _: self._watchers.pop(name))
        return future


@contextmanager
def cluster_runners(
    address: str, tls: Tls, choice: DeviceChoice, contained: bool, say: Say
) -> Iterator[ClusterRunners]:
    security = _security(address, tls, say)
    try:
        client = dask_nodes().Client(
            address, security=security, timeout=CONNECT_SECONDS, set_as_default=False
        )
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"Can't reach a Dask scheduler at {address}: {error}") from None
    needs = resources(None if choice is DeviceChoice.AUTO else choice.value, contained)
    with client:
        if port := client.scheduler_info()["services"].get("dashboard"):
            say(
                f"Warning: this scheduler also serves plain HTTP to anyone, on port {port}. "
                "`autograder scheduler` doesn't."
            )
        yield ClusterRunners(client, needs, say)


def join(address: str, tls: Tls, runners: LocalRunners, contained: bool, say: Say) -> None:
    """Grades jobs until the scheduler goes."""
    security, lanes = _security(address, tls, say), runners.capacity()
    offers = resources(runners.devices[0].kind, contained)
    assert runners.slot("numpy").runner  # A host that can't contain answers must not join.

    async def work() -> None:
        worker = dask_nodes().Worker(
            address,
            nthreads=lanes,
            resources=dict.fromkeys(offers, lanes),
            security=security,
            death_timeout=CONNECT_SECONDS,
            memory_limit=0,
            dashboard=False,
        )
        worker.extensions["inside-fit"] = runners
        async with worker:
            say(f"Joined {address}.")
            await worker.finished()

    try:
        asyncio.run(work())
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"Can't join a Dask scheduler at {address}: {error}") from None


def schedule(address: str, tls: Tls, say: Say) -> None:
    """Passes jobs from coordinators to runners, until it is stopped."""
    security = _security(address, tls, say)

    async def work() -> None:
        async with dask_nodes().Scheduler(host=address, security=security) as scheduler:
            say(f"Listening at {scheduler.address}.")
            await scheduler.finished()

    try:
        asyncio.run(work())
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"Can't listen at {address}: {error}") from None
