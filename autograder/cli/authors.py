"""The command that authors of assignments use."""

from pathlib import Path
from typing import Annotated

import typer

from autograder import bundled
from autograder.cli.shared import say


def build(
    check: Annotated[bool, typer.Option("--check", help="Write nothing; fail on drift.")] = False,
) -> None:
    """Generate exercises/ from solutions/."""
    from autograder.authoring import build as builder

    here, home = Path.cwd(), bundled.SOLUTIONS.parent
    in_checkout = (home / "pyproject.toml").exists() and not (here / "solutions").is_dir()
    problems = builder.build(home if in_checkout else here, check)
    for problem in problems:
        say(problem)
    if problems:
        raise typer.Exit(1)
    print("exercises/ is up to date.")
