"""The command that explains the training in a script."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from autograder.cli.shared import say
from autograder.errors import InputError

PARSING = {"allow_interspersed_args": False}
"""All that follows the script's name is the script's, even `--help`."""

_RUNNER = [sys.executable, "-P", "-m", "autograder.explain.script"]


def explain(
    script: Annotated[str, Argument(metavar="SCRIPT", help="A Python script that calls fit.")],
    arguments: Annotated[
        list[str] | None, Argument(metavar="ARGS", help="The script's own arguments.")
    ] = None,
    html_file: Annotated[
        Path | None, Option("--html", metavar="FILE", help="Also write the report as a page.")
    ] = None,
    json_file: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Also write the report as JSON.")
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="The time to spend on measuring (25).")
    ] = None,
) -> None:
    """Run a script up to its first fit, say why that training is slow, and stop.

    These options go before the script's name. All that follows the name is passed to the script.
    """
    _check_script(Path(script))
    if budget is not None and not 0 < budget < math.inf:
        raise InputError(f"--budget is the seconds to spend, so it must be above 0, not {budget}.")
    files = [Path(script).resolve(), *(file.resolve() for file in (html_file, json_file) if file)]
    if len(set(files)) < len(files):
        raise InputError("The script, --html and --json must each name a different file.")
    request = {"budget": budget, "html_file": _output(html_file), "json_file": _output(json_file)}
    command = [*_RUNNER, json.dumps(request), script, *(arguments or ())]
    status = subprocess.call(command)
    if status < 0:
        say(f"Error: {script} was ended by signal {-status}. It may have run out of memory.")
    raise Exit(128 - status if status < 0 else status)


def _check_script(script: Path) -> None:
    if not script.is_file():
        problem = "is not a file" if script.exists() else "does not exist"
        raise InputError(f"{script} {problem}. Name the Python script that calls fit.")
    if script.suffix.lower() == ".ipynb":
        raise InputError(
            f"{script} is a notebook, not a script. In the notebook, write `from autograder import "
            "explain_fit`, and replace `model.fit(...)` with `explain_fit(model, ...)`."
        )


def _output(file: Path | None) -> str | None:
    """Its absolute path, once it is known that it can be written. The file is left as it was."""
    if file is None:
        return None
    is_new = not os.path.lexists(file)
    try:
        file.open("ab").close()
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}.") from None
    if is_new:
        file.unlink()
    return str(file.absolute())
