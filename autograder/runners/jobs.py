"""What a runner is sent and what it sends back. A job is complete: runners share no files."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

from autograder import tasks
from autograder.intake.records import Notebook, Program, TaskSettings
from autograder.results import Runner, TaskResult
from autograder.sandbox.watch import Limits
from autograder.tasks.catalog import assignment_files, find_task
from autograder.tasks.spec import Case, Task


def digest(*parts: object) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(
            hashlib.sha256(part if isinstance(part, bytes) else ascii(part).encode()).digest()
        )
    return hashed.hexdigest()


@cache
def code_digest(assignment: str) -> str:
    """Of the assignment's module and of the modules that all assignments share."""
    others = {file for id, file in assignment_files().items() if id != assignment}
    files = set(Path(tasks.__file__).parent.glob("*.py")) - others
    return digest(*(file.read_text(encoding="utf-8") for file in sorted(files)))


@dataclass(frozen=True)
class TaskPlan:
    """How one task is graded, for every student alike."""

    id: str
    settings: TaskSettings
    hidden: tuple[Case, ...]
    starter: Program
    reference: Program
    code: str
    """The coordinator's `code_digest`, which the runner's must equal."""

    @property
    def task(self) -> Task:
        return find_task(self.id)[1].adjusted(**asdict(self.settings))


@dataclass(frozen=True)
class Job:
    """One submission: `answers` for our assignments, `notebooks` and `files` for others."""

    seed: str
    limits: Limits
    answers: tuple[tuple[TaskPlan, Program], ...] = ()
    notebooks: Mapping[str, Notebook] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Graded:
    runner: Runner | None
    tasks: tuple[TaskResult, ...] = ()
    executed: Mapping[str, Notebook] = field(default_factory=dict)
    fault: str = ""
    """What went wrong on our side, if the job as a whole has no outcome."""
