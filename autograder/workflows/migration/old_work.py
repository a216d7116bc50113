"""One student's work on one assignment, as either of the old formats has it."""

from dataclasses import dataclass, field
from typing import Any

from autograder.course.directory import Outputs
from autograder.course.entries import Announcement, Grading, Key, Received
from autograder.notebooks.records import Notebook
from autograder.results import TaskResult


@dataclass
class OldWork:
    key: Key
    attempts: list[Received] = field(default_factory=list)
    gradings: list[Grading] = field(default_factory=list)
    outputs: dict[int, Outputs] = field(default_factory=dict)
    decisions: list[Any] = field(default_factory=list)
    """Entries for a pick, an extension, times and damage."""
    settled: dict[int, dict[str, float]] = field(default_factory=dict)
    """By attempt and task, the points that were given under review."""
    shown_attempt: int = 0
    shown_result: Grading | None = None
    """These two are what the gradebook shows."""
    announced: Announcement | None = None
    had_listed_extension: bool = False
    """course.toml had one, which the gradebook may still show."""

    def shown_tasks(self) -> tuple[TaskResult, ...]:
        return self.shown_result.result.tasks if self.shown_result else ()


def outputs_of(executed: dict[str, Notebook]) -> Outputs:
    return {
        name: [cell.get("outputs", []) for cell in notebook["cells"] if cell["cell_type"] == "code"]
        for name, notebook in executed.items()
    }
