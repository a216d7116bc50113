"""Results in a terminal. Whatever a student wrote is passed as `Text`, so it is never markup."""

from collections import defaultdict
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from autograder.report.task import details, heading
from autograder.report.wording import Outcome, outcome, points, printable, times
from autograder.results import Status, SubmissionResult, TaskResult

_STYLES = {
    Outcome.FULL: "green",
    Outcome.SLOW: "yellow",
    Outcome.PARTIAL: "yellow",
    Outcome.WRONG: "red",
    Outcome.UNTOUCHED: "default",
    Outcome.REVIEW: "magenta",
}
_STATUS_STYLES = {Status.GRADED: "", Status.NEEDS_REVIEW: "magenta", Status.REFUSED: "red"}
_MOST_TASK_COLUMNS = 6


def print_task(console: Console, result: TaskResult) -> None:
    console.print(Text(heading(result), style=f"bold {_STYLES[outcome(result)]}"))
    for paragraph in details(result):
        console.print(Padding(Text(paragraph), (0, 0, 0, 2), expand=False))


def print_class_table(console: Console, results: Iterable[SubmissionResult]) -> None:
    """One table per assignment, each followed by what the instructor should look at."""
    assignments = defaultdict(list)
    for result in sorted(results, key=lambda result: (result.assignment, result.student)):
        assignments[result.assignment].append(result)
    for assignment, members in assignments.items():
        console.print(_line(assignment or "Not matched to an assignment", "bold"))
        console.print(_table(members))
        for result in members:
            if result.status != Status.GRADED:
                style = _STATUS_STYLES[result.status]
                console.print(_line(result.student, style) + _line(f": {result.message}"))
        if manual := max(result.manual_points for result in members):
            console.print(
                Text(f"Scores leave out {points(manual)} points that are graded by hand.")
            )
        console.print()


def _table(results: list[SubmissionResult]) -> Table:
    ids = list(dict.fromkeys(task.id for result in results for task in result.tasks))
    if len(ids) > _MOST_TASK_COLUMNS:
        ids = []
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in ("Student", *ids):
        table.add_column(_line(title), overflow="fold")
    table.add_column("Score", justify="right", no_wrap=True)
    table.add_column("Status", no_wrap=True)
    for result in results:
        tasks = {task.id: _task_cell(task) for task in result.tasks}
        out_of = points(result.max_score - result.manual_points)
        table.add_row(
            _line(result.student),
            *(tasks.get(task_id, "") for task_id in ids),
            "-" if result.score is None else f"{points(result.score)}/{out_of}",
            Text(result.status.replace("_", " "), style=_STATUS_STYLES[result.status]),
        )
    return table


def _task_cell(task: TaskResult) -> Text:
    score = f"{points(task.score)}{'?' if task.needs_review else ''}/{points(task.max_score)}"
    remark = times(task.own_speedup) if task.own_speedup else task.failure[:20]
    return _line(f"{score} {remark}", _STYLES[outcome(task)])


def _line(text: str, style: str = "") -> Text:
    # On one line, so that a name or a message can't pass for another student's row.
    return Text(" ".join(printable(text).split()), style=style)
