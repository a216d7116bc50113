"""Where and how a command grades: what `grade`, `regrade` and `serve` all ask of the runners."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autograder.errors import InputError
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
