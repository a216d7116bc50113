"""One task's feedback as a notebook shows it, in HTML and in plain text."""

from dataclasses import dataclass

from autograder.report import wording
from autograder.report.pages import render
from autograder.report.scale import SpeedPicture, speed_picture
from autograder.results import TaskResult

_TRACK = 36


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
    return wording.printable(f"{title}: {wording.outcome(task)}, {wording.task_points(task)}")


def details(task: TaskResult) -> list[str]:
    """The paragraphs under the heading."""
    lines = [task.message]
    if task.speed:
        lines.append(wording.speed_summary(task.speed))
        if picture := speed_picture(task.speed):
            lines += _text_picture(picture)
        lines += wording.speed_notes(task.speed)
    lines += [f"- {advice}" for advice in task.diagnosis]
    lines.append(wording.reading(task))
    return [wording.printable(line) for line in lines if line]


def _text_picture(picture: SpeedPicture) -> list[str]:
    """In ASCII, which every console's code page can show."""

    def column(ratio: float) -> int:
        return round(picture.scale.at(ratio) / 100 * (_TRACK - 1))

    def row(label: str, ratio: float, marks: dict[int, str]) -> str:
        track = "".join(marks.get(index, ".") for index in range(_TRACK))
        return f"  {label:<8} {wording.times(ratio):>6}  {track}"

    low, high = column(picture.low), column(picture.high)
    answer = dict.fromkeys(range(low, high), "=") | {low: "[", high: "]"}
    answer[column(picture.speedup)] = "O"
    rows = [row(label, ratio, {column(ratio): "|"}) for label, ratio in picture.marks.items()]
    return [*rows, row("answer", picture.speedup, answer)]
