"""The commands that students use. They work on any system."""

from pathlib import Path
from typing import Annotated

import typer

from autograder.cli.shared import Json, print_json, say


def start(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the assignments' notebooks into DIR. Your work is never overwritten."""
    from autograder.authoring import bundle

    for path, written in bundle.start(folder):
        print(f"{'wrote' if written else 'kept '} {path}")
    print(f'Open them with: jupyter lab "{folder}"')


def check(
    notebook: Path,
    as_json: Json = False,
    time_limit: Annotated[
        float,
        typer.Option(
            min=1, help="Seconds for one cell. One round of an answer gets three times that."
        ),
    ] = 30,
) -> None:
    """Check your notebook on the public cases. Exits with 0 only on full marks."""
    from rich.console import Console

    from autograder.report.terminal import print_task
    from autograder.selfcheck.whole import check_notebook

    console = Console(stderr=as_json)
    say("Running your notebook from the top. This takes a few seconds for each task.")
    result = check_notebook(notebook, lambda task: print_task(console, task), time_limit)
    for line in filter(None, (result.message, *result.warnings)):
        say(line)
    if as_json:
        print_json([result])
    elif result.tasks:
        print(f"{sum(task.score for task in result.tasks):g} of {result.max_score:g} points.")
    raise typer.Exit(0 if result.score == result.max_score else 1)
