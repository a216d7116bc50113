"""The command that explains the training in a script."""

import json
import math
import os
import subprocess
import sys
import tempfile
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
    allow_writes: Annotated[
        bool, Option("--allow-writes", help="Let the script really change and delete files.")
    ] = False,
) -> None:
    """Run a script up to its first fit, say why that training is slow, and stop.

    The script changes no existing file.
    These options go before the script's name. All that follows the name is passed to the script.
    """
    _check_script(Path(script))
    if budget is not None and not 0 < budget < math.inf:
        raise InputError(f"--budget is the seconds to spend, so it must be above 0, not {budget}.")
    files = [Path(script).resolve(), *(file.resolve() for file in (html_file, json_file) if file)]
    if len(set(files)) < len(files):
        raise InputError("The script, --html and --json must each name a different file.")
    reports = {kind: file for kind, file in (("json", json_file), ("html", html_file)) if file}
    for file in reports.values():
        _check_writable(file)
    with tempfile.TemporaryDirectory(prefix="explain-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        request = {"budget": budget, "scratch": str(scratch), "allow_writes": allow_writes}
        status = subprocess.call([*_RUNNER, json.dumps(request), script, *(arguments or ())])
        for kind, file in reports.items():
            if (scratch / f"report.{kind}").exists():
                file.write_bytes((scratch / f"report.{kind}").read_bytes())
                say(f"Wrote {file}.")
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


def _check_writable(file: Path) -> None:
    """Raise InputError unless the file can be written. It is left as it was."""
    is_new = not os.path.lexists(file)
    try:
        file.open("ab").close()
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}.") from None
    if is_new:
        file.unlink()
