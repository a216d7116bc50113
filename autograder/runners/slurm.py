"""Runners as Slurm jobs: submitted when there is work, replaced if they end, and then cancelled."""

import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from autograder.errors import InputError, Say
from autograder.runners.calibrate import private_folder
from autograder.runners.cluster import (
    ClusterRunners,
    DaskScheduler,
    distributed,
    resources,
    security_of,
    write_keys,
)
from autograder.runners.devices import DeviceChoice
from autograder.runners.options import Slurm

_POLL_SECONDS = 5
_MOST_REPLACEMENTS = 20
_NEVER = re.compile(r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|Invalid|PerJob")
"""Slurm's reasons for a job that it accepts, and will never start."""


def _job_class(options: list[str], command: list[str]) -> Callable[[], Any]:
    """Makes dask-jobqueue's job start a runner of ours, which Dask's own worker is not."""
    from dask_jobqueue.slurm import SLURMJob

    class RunnerJob(SLURMJob):
        # Options go on sbatch's command line, where any text is safe, and not into the script.
        submit_command = shlex.join(["sbatch", *options])

        def job_script(self) -> str:
            return f"#!/bin/sh\nexec {shlex.join(command)}\n"

    return partial(RunnerJob, cores=1, memory="1G")  # It insists on these, which go unused.


class SlurmRunners(ClusterRunners):
    def __init__(
        self,
        client: Any,
        needs: list[str],
        say: Say,
        new_job: Callable[[], Any],
        jobs: int,
        logs: Path,
    ) -> None:
        super().__init__(client, needs, say)
        self._new_job, self._wanted, self._logs = new_job, jobs, logs
        self._submissions_left = jobs + _MOST_REPLACEMENTS
        self._jobs: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._next_poll, self._last_words = 0.0, "Too many jobs have ended early."

    def capacity(self) -> int:
        """Waits for as long as a job is in the queue."""
        while True:
            if time.monotonic() > self._next_poll:
                self._notice_ended_jobs()
                self._submit()
                self._next_poll = time.monotonic() + _POLL_SECONDS
            if not self._jobs:
                raise InputError(
                    f"No Slurm job is left. {self._last_words} The results so far are kept. "
                    "Run the same command to grade the rest."
                )
            slots = self._slots()
            if slots:
                return slots
            time.sleep(0.5)

    def _submit(self) -> None:
        while len(self._jobs) < self._wanted and self._submissions_left:
            self._submissions_left -= 1
            job = self._new_job()
            try:
                self._client.sync(job.start)
            except RuntimeError as error:
                refusal = " ".join(str(error).rpartition("stderr:")[2].split())
                if not self._jobs:
                    raise InputError(f"Slurm refuses the job. {refusal}") from None
                self._wanted = len(self._jobs)
                self._say(f"Warning: Slurm refuses a further job. {refusal}")
            else:
                self._jobs.add(job.job_id)
                self._say(f"Submitted Slurm job {job.job_id}.")

    def _notice_ended_jobs(self) -> None:
        if not self._jobs:
            return
        line = ["squeue", "--noheader", "--all", "--format=%i %r", f"--jobs={','.join(self._jobs)}"]
        queue = subprocess.run(line, capture_output=True, text=True)
        if queue.returncode and "Invalid job id" not in queue.stderr:
            return  # A busy controller is no news of any job.
        reasons = dict(line.partition(" ")[::2] for line in queue.stdout.splitlines())
        for id, reason in reasons.items():
            if _NEVER.search(reason):
                raise InputError(
                    f"Slurm will never start job {id}: {reason}. Ask for less, such as a shorter "
                    "--time, or for another --partition."
                )
            if reason not in ("None", self._reasons.get(id)):
                self._say(f"Slurm job {id} is waiting: {reason}.")
        self._reasons = reasons
        for id in sorted(self._jobs - reasons.keys()):
            self._jobs.remove(id)
            log = self._logs / f"{id}.log"
            said = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
            if any(line.startswith("Joined ") for line in said):
                self._say(f"Slurm job {id} has ended. Its work goes to another job.")
                continue
            self._wanted -= 1  # Another would fail in the same way.
            self._last_words = (
                f"Job {id} said: {said[-1]}"
                if said
                else f"Job {id} wrote nothing. It was cancelled in the queue, or its node doesn't "
                f"share {self._logs.parent} with this machine."
            )
            if self._wanted:
                self._say(f"Warning: a Slurm job ended before it could grade. {self._last_words}")


@contextmanager
def _stopped_by_any_signal() -> Iterator[None]:
    """Makes a closed terminal, or `kill`, cancel the jobs as Ctrl-C does."""
    before = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    import_module("dask_jobqueue")  # This makes Ctrl-C exit with 0, which is undone below.
    with ExitStack() as restore:
        for number, handler in before.items():
            restore.callback(signal.signal, number, handler)
            is_ignored = handler is signal.SIG_IGN  # As under nohup.
            signal.signal(number, handler if is_ignored else signal.default_int_handler)
        yield


@contextmanager
def slurm_runners(
    slurm: Slurm, choice: DeviceChoice, contained: bool, private: tuple[Path, ...], say: Say
) -> Iterator[SlurmRunners]:
    if not shutil.which("sbatch"):
        raise InputError("--slurm needs Slurm's sbatch. Run this on the cluster's login node.")
    if slurm.gpus and choice is DeviceChoice.CPU:
        raise InputError("--gpus asks for a GPU that --device cpu would not use. Leave one out.")
    gpu = bool(slurm.gpus) or choice is DeviceChoice.GPU
    device = "gpu" if gpu else "cpu"
    with _stopped_by_any_signal(), ExitStack() as stack:
        # It holds the key and the jobs' logs, so the nodes must share it, and only we may read it.
        own = tempfile.TemporaryDirectory("", "slurm-", private_folder(), True)
        folder = Path(stack.enter_context(own))
        tls = write_keys(folder)
        security = security_of(tls)
        host = slurm.host or socket.gethostname()
        listen = {"host": host, "protocol": "tls", "port": 0, "security": security}
        try:
            scheduler = {"cls": DaskScheduler, "options": listen}
            cluster = stack.enter_context(
                distributed.SpecCluster(scheduler=scheduler, security=security)
            )
        except RuntimeError as error:
            raise InputError(f"Can't listen on {host}. {error}. See --coordinator.") from None
        client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        log = f"--output={str(folder).replace('%', '%%')}/%j.log"
        name = f"inside-fit-{folder.name}"
        options = ["--nodes=1", "--no-requeue", *slurm.options(gpu), log, f"--job-name={name}"]
        # By name, so that a job whose id we had not yet heard when we were stopped goes too.
        stack.callback(subprocess.run, ["scancel", f"--name={name}"], capture_output=True)
        command = [
            *(sys.executable, "-m", "autograder", "worker", cluster.scheduler_address),
            *(f"--device={device}", *tls.options()),
            *(f"--private={path}" for path in private),
            *([] if contained else ["--no-containment"]),
        ]
        needs, new_job = resources(device, contained), _job_class(options, command)
        yield SlurmRunners(client, needs, say, new_job, slurm.jobs, folder)
