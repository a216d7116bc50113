"""One task's feedback as a notebook shows it, in HTML and in plain text."""

from dataclasses import dataclass

from autograder.pages import wording
from autograder.pages.rendering import render
from autograder.results import TaskResult
from autograder.text import printable


@dataclass(frozen=True, repr=False)
class TaskView:
    result: TaskResult

    def _repr_html_(self) -> str:
        return render("task_view.html", task=self.result)

    def __repr__(self) -> str:
        return "\n".join([heading(self.result), *details(self.result)])


def task_view(result: TaskResult) -> TaskView:
    """What to `display` for one task. It never shows `private_detail`."""
    return TaskView(result)


def heading(task: TaskResult) -> str:
    title = task.title or task.id
    return printable(f"{title}: {wording.outcome(task)}, {wording.task_points(task)}")


def details(task: TaskResult) -> list[str]:
    """The paragraphs under the heading."""
    lines = [task.message, *wording.other_targets(task)]
    if task.speed:
        lines += [wording.speed_summary(task.speed), *wording.speed_notes(task.speed)]
    lines += [f"- {advice}" for advice in task.diagnosis]
    lines.append(" ".join(filter(None, wording.reading(task))))
    return [printable(line) for line in lines if line]
