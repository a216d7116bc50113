"""A task in a terminal. Whatever a student wrote is passed as `Text`, so it is never markup."""

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from autograder.pages.task import details, heading
from autograder.pages.wording import Outcome, outcome
from autograder.results import TaskResult
from autograder.text import printable

STYLES = {
    Outcome.FULL: "green",
    Outcome.SLOW: "yellow",
    Outcome.LARGE: "yellow",
    Outcome.PARTIAL: "yellow",
    Outcome.WRONG: "red",
    Outcome.UNTOUCHED: "default",
    Outcome.REVIEW: "magenta",
    Outcome.BY_HAND: "blue",
}


def print_task(console: Console, result: TaskResult) -> None:
    console.print(Text(heading(result), style=f"bold {STYLES[outcome(result)]}"))
    for paragraph in details(result):
        console.print(Padding(Text(paragraph), (0, 0, 0, 2), expand=False))


def one_line(text: str, style: str = "") -> Text:
    """On one line, so that a name or a message can't pass for another student's row."""
    return Text(" ".join(printable(text).split()), style=style)
