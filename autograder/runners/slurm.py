"""Runners as Slurm jobs: submitted when there is work, replaced if they end, and then cancelled."""

import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autograder.errors import InputError, Say
from autograder.runners.calibration_files import calibration_folder
from autograder.runners.cluster import ClusterRunners, dask_nodes, needing_dask, resources
from autograder.runners.devices import DeviceChoice

_POLL_SECONDS = 5
_MOST_REPLACEMENTS = 20


@dataclass(frozen=True)
class Slurm:
    """What each job asks for, in Slurm's own spelling."""

    partition: str | None = None
    gpus: str | None = None
    time: str = "2:00:00"
    jobs: int = 2
    account: str | None = None
    cpus: int = 4
    memory: str | None = None
    extra: Sequence[str] = ()
    host: str | None = None
    """This machine's name or address, as the nodes reach it."""

    def options(self, gpu: bool) -> list[str]:
        """For sbatch."""
        gpus = self.gpus or ("1" if gpu else None)
        given = {
            "partition": self.partition,
            "account": self.account,
            "time": self.time,
            "gres": gpus and f"gpu:{gpus.removeprefix('gpu:')}",
            "cpus-per-task": self.cpus,
            "mem": self.memory or ("24G" if gpu else "16G"),
        }
        extra = [word for text in self.extra for word in shlex.split(text)]
        return [*(f"--{name}={value}" for name, value in given.items() if value), *extra]


def _job_class(options: list[str], worker_options: list[str]) -> Any:
    from dask_jobqueue.slurm import SLURMJob

    class RunnerJob(SLURMJob):
        """Runs `autograder worker`. Options go on sbatch's command line, safely quoted."""

        submit_command = shlex.join(["sbatch", *options])

        def __init__(self, scheduler: str, name: str, security: Any, **ignored: Any) -> None:
            super().__init__(scheduler, name, cores=1, memory="1G", processes=1)
            files = security.get_tls_config_for_role("worker")
            tls = [
                f"--tls-{key.partition('_')[0]}={files[key]}" for key in ("ca_file", "cert", "key")
            ]
            line = [sys.executable, "-m", "autograder", "worker", scheduler, *tls, *worker_options]
            self.job_header, self._command_template = "", f"exec {shlex.join(line)}"

    return RunnerJob


class SlurmRunners(ClusterRunners):
    def __init__(self, cluster: Any, client: Any, needs: list[str], jobs: int, say: Say) -> None:
        super().__init__(client, needs, say)
        self._cluster, self._wanted, self._polled = cluster, jobs, 0.0
        self._folder = Path(cluster.shared_temp_directory)
        self._under_way: dict[str, str] = {}
        """The name of each job in the cluster, by its id."""
        self._submitted, self._last_words = 0, ""

    def capacity(self) -> int:
        """Waits for as long as a job is in the queue."""
        while True:
            if time.monotonic() > self._polled + _POLL_SECONDS:
                self._look_after_jobs()
                self._polled = time.monotonic()
            if slots := self._slots():
                return slots
            if not self._under_way:
                raise InputError(
                    f"No Slurm job is left. {self._last_words} What is graded is kept; run this "
                    "again."
                )
            time.sleep(0.5)

    def _look_after_jobs(self) -> None:
        for id in self._ended():
            del self._cluster.worker_spec[self._under_way.pop(id)]
            log = self._folder / f"{id}.log"
            said = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
            if any(line.startswith("Joined ") for line in said):
                self._say(f"Slurm job {id} has ended. Its work goes to another job.")
            else:  # Another would fail in the same way.
                self._wanted -= 1
                self._last_words = f"Job {id} said: {said[-1]}" if said else self._silence(id)
                self._say(
                    f"Warning: Slurm job {id} ended before it could grade. {self._last_words}"
                )
        if len(self._under_way) < self._wanted and self._submitted < _MOST_REPLACEMENTS:
            self._submit()

    def _silence(self, id: str) -> str:
        return (
            f"Job {id} wrote nothing: it was cancelled in the queue, or its node doesn't share "
            f"{self._folder.parent} with this machine."
        )

    def _ended(self) -> list[str]:
        if not self._under_way:
            return []
        ids = f"--jobs={','.join(self._under_way)}"
        done = subprocess.run(["squeue", "-h", "-o%i", ids], capture_output=True, text=True)
        if done.returncode and "Invalid job id" not in done.stderr:
            return []  # A busy controller is no news of any job.
        return [id for id in self._under_way if id not in done.stdout.split()]

    def _submit(self) -> None:
        cluster = self._cluster
        while len(cluster.worker_spec) < self._wanted:
            cluster.worker_spec.update(cluster.new_worker_spec())
        try:
            cluster.sync(cluster._correct_state)
        except RuntimeError as error:
            refusal = " ".join(str(error).rpartition("stderr:")[2].split())
            refused = [name for name, job in cluster.workers.items() if not job.job_id]
            for name in refused:
                del cluster.worker_spec[name]
            self._wanted, self._last_words = self._wanted - len(refused), f"{refusal}."
            if not cluster.worker_spec:
                raise InputError(f"Slurm refuses the job. {refusal}") from None
            self._say(f"Warning: Slurm refuses a further job. {refusal}")
        jobs = {job.job_id: name for name, job in cluster.workers.items() if job.job_id}
        if new := sorted(jobs.keys() - self._under_way.keys(), key=int):
            self._say(f"Waiting for Slurm to start job {', '.join(new)}.")
        self._under_way, self._submitted = jobs, self._submitted + 1


@contextmanager
def _ended_like_an_interrupt() -> Iterator[None]:
    """So that a closed terminal, or `kill`, cancels the jobs too."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is signal.SIG_DFL:  # Not under nohup.
                    signal.signal(number, signal.default_int_handler)
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield


@contextmanager
def slurm_runners(
    slurm: Slurm, choice: DeviceChoice, contained: bool, private: tuple[Path, ...], say: Say
) -> Iterator[SlurmRunners]:
    if not shutil.which("sbatch"):
        raise InputError("--slurm needs Slurm's sbatch. Run this on the cluster's login node.")
    if slurm.gpus and choice is DeviceChoice.CPU:
        raise InputError("--gpus asks for a card that --device cpu would not use. Leave one out.")
    gpu = bool(slurm.gpus) or choice is DeviceChoice.GPU
    device, nodes = "gpu" if gpu else "cpu", dask_nodes()
    calibration_folder().mkdir(parents=True, exist_ok=True)
    with _ended_like_an_interrupt(), ExitStack() as stack, needing_dask():
        from dask_jobqueue import SLURMCluster

        # It holds the key and the jobs' logs, so the nodes must share it, and only we may read it.
        own = tempfile.TemporaryDirectory("", "slurm-", calibration_folder().resolve(), True)
        folder = stack.enter_context(own)
        log = f"--output={folder.replace('%', '%%')}/%j.log"
        options = ["--job-name=inside-fit", "--nodes=1", "--no-requeue", *slurm.options(gpu), log]
        worker_options = [f"--device={device}", *(f"--private={path}" for path in private)]
        worker_options += [] if contained else ["--no-containment"]
        host = slurm.host or socket.gethostname()
        try:
            cluster = SLURMCluster(
                job_cls=_job_class(options, worker_options),
                scheduler_cls=nodes.Scheduler,
                scheduler_options={"host": host, "dashboard_address": None},
                security=True,
                shared_temp_directory=folder,
            )
        except RuntimeError as error:
            raise InputError(f"Can't listen on {host}: {error}. See --coordinator.") from None
        stack.enter_context(cluster)
        client = stack.enter_context(nodes.Client(cluster, set_as_default=False))
        yield SlurmRunners(cluster, client, resources(device, contained), slurm.jobs, say)
