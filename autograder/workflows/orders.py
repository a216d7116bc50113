"""What the instructor asked for."""

from dataclasses import dataclass, field
from pathlib import Path

from autograder.runners.cluster import Tls
from autograder.runners.devices import DeviceChoice
from autograder.runners.slurm import Slurm
from autograder.sandbox.watch import Limits


@dataclass(frozen=True)
class Order:
    submissions: Path | None
    """None for what the course has already stored."""
    course: Path
    solutions: Path
    assignment: str | None = None
    student: str | None = None
    """With `submissions`, whose they all are. Without, whose stored work to grade."""
    force: bool = False
    device: DeviceChoice = DeviceChoice.AUTO
    contained: bool = True
    seconds: float | None = None
    memory_mb: int = Limits.memory_mb
    scheduler: str | None = None
    tls: Tls = field(default_factory=Tls)
    slurm: Slurm | None = None
    times: Path | None = None
    """A table that says when `submissions` were handed in."""
