"""Where and how a command grades: what `grade`, `regrade` and `serve` all ask of the runners."""

import ipaddress
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autograder.errors import InputError, require_extra
from autograder.runners.devices import DeviceChoice
from autograder.sandbox.watch import Limits


@dataclass(frozen=True)
class Tls:
    """All three files, or none, in which case Dask's own configuration applies."""

    authority: Path | None = None
    certificate: Path | None = None
    key: Path | None = None

    def files(self) -> tuple[Path, ...]:
        return tuple(filter(None, (self.authority, self.certificate, self.key)))

    def options(self) -> list[str]:
        """Spells the files as the commands take them."""
        files = {"ca": self.authority, "cert": self.certificate, "key": self.key}
        return [f"--tls-{name}={file}" for name, file in files.items()]


def check_cluster(address: str, tls: Tls) -> None:
    """Raises InputError unless Dask is installed and may use `address`. It contacts nothing."""
    if not re.fullmatch(r"tls://[^/]*", address):
        if tls.files():
            raise InputError(f"With TLS files, the address must start with tls://, not {address}.")
        if not _is_loopback(address):
            raise InputError(
                f"{address} is refused: without TLS, anyone who reaches it can run code on the "
                "runners and return any score. Run `autograder keys FOLDER`, pass the options that "
                "it prints, and start the address with tls://."
            )
    if tls.files() and not (len(tls.files()) == 3 and all(map(Path.is_file, tls.files()))):
        raise InputError("TLS needs three files that exist: --tls-ca, --tls-cert and --tls-key.")
    require_extra("cluster", "distributed")


def _is_loopback(address: str) -> bool:
    """Says whether the host is spelled as loopback. Any other name may resolve to anything."""
    match = re.fullmatch(r"(?:tcp://)?(localhost|[\d.]+|\[[\d:]+\])(?::\d+)?", address)
    if not match:
        return False
    try:
        return match[1] == "localhost" or ipaddress.ip_address(match[1].strip("[]")).is_loopback
    except ValueError:
        return False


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
        """Spells the request as sbatch takes it."""
        gpus = self.gpus or ("1" if gpu else None)
        given = {
            "partition": self.partition,
            "account": self.account,
            "time": self.time,
            "gres": gpus and f"gpu:{gpus.removeprefix('gpu:')}",
            "cpus-per-task": self.cpus,
            "mem": self.memory or ("24G" if gpu else "16G"),
        }
        try:
            extra = [word for text in self.extra for word in shlex.split(text)]
        except ValueError as error:
            raise InputError(f"--sbatch can't be read: {error}.") from None
        return [*(f"--{name}={value}" for name, value in given.items() if value), *extra]


@dataclass(frozen=True)
class RunnerOptions:
    device: DeviceChoice = DeviceChoice.AUTO
    contained: bool = True
    seconds: float | None = None
    """For one cell or one round. None leaves it to the course's settings."""
    memory_mb: int = Limits.memory_mb
    scheduler: str | None = None
    tls: Tls = field(default_factory=Tls)
    slurm: Slurm | None = None

    def __post_init__(self) -> None:
        if self.slurm and (self.scheduler or self.tls.files()):
            raise InputError("--slurm sets up its own scheduler and TLS. Leave out those options.")
        if self.scheduler:
            check_cluster(self.scheduler, self.tls)
        if self.slurm:
            require_extra("cluster", "cryptography", "dask_jobqueue", "distributed")
