"""The options and the output that several commands have in common."""

import json
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from autograder import bundled
from autograder.errors import InputError, require_extra
from autograder.results import SubmissionResult, to_json
from autograder.runners.devices import DeviceChoice
from autograder.runners.options import RunnerOptions, Slurm, Tls
from autograder.text import printable

_LIMITS, _CLUSTER = "Containment and limits", "Cluster"

Course = Annotated[Path, Option("--course", help="The nbgrader course directory.")]
Solutions = Annotated[
    Path | None,
    Option("--solutions", help="The private folder. By default ./solutions, or the checkout's."),
]
Assignment = Annotated[str | None, Option("--assignment", help="Only this assignment.")]
Device = Annotated[DeviceChoice, Option("--device", help="auto uses a GPU if there is one.")]
Port = Annotated[int, Option(min=0, max=65535, help="The server's port. 0 picks a free port.")]
Json = Annotated[bool, Option("--json", help="Print only the results, as JSON.")]
NoContainment = Annotated[
    bool,
    Option(
        "--no-containment",
        help="Give student code all your rights. Only for a disposable machine.",
        rich_help_panel=_LIMITS,
    ),
]
TlsCa = Annotated[
    Path | None, Option(help="The authority's certificate.", rich_help_panel=_CLUSTER)
]
TlsCert = Annotated[
    Path | None, Option(help="This machine's certificate.", rich_help_panel=_CLUSTER)
]
TlsKey = Annotated[Path | None, Option(help="This machine's key.", rich_help_panel=_CLUSTER)]


def tls_of(authority: Path | None, certificate: Path | None, key: Path | None) -> Tls:
    """Resolves the paths, because reading nbgrader's configuration changes the working folder."""
    return Tls(*(path and path.resolve() for path in (authority, certificate, key)))


def _for_slurm(name: str, help: str, **options: Any) -> Any:
    return Option(name, help=help, rich_help_panel="Slurm", show_default=False, **options)


def _runner_options(
    device: Device = DeviceChoice.AUTO,
    no_containment: NoContainment = False,
    time_limit: Annotated[
        float | None,
        Option(
            min=1, help="Seconds for one cell or one round (default 30).", rich_help_panel=_LIMITS
        ),
    ] = None,
    memory_limit: Annotated[
        int, Option(min=1024, help="MB of resident memory for one answer.", rich_help_panel=_LIMITS)
    ] = RunnerOptions.memory_mb,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Grade on this Dask scheduler.", rich_help_panel=_CLUSTER),
    ] = None,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    slurm: Annotated[
        bool, _for_slurm("--slurm", "Grade in Slurm jobs, and end them afterwards.")
    ] = False,
    partition: Annotated[
        str | None, _for_slurm("--partition", "By default, the cluster's own.")
    ] = None,
    gpus: Annotated[str | None, _for_slurm("--gpus", "GPUs per job, such as 1 or a100:1.")] = None,
    time: Annotated[str | None, _for_slurm("--time", "Time per job (default 2:00:00).")] = None,
    jobs: Annotated[
        int | None, _for_slurm("--jobs", "Jobs that run at once (default 2).", min=1, max=256)
    ] = None,
    account: Annotated[str | None, _for_slurm("--account", "The account to charge.")] = None,
    cpus: Annotated[int | None, _for_slurm("--cpus", "Cores per job (default 4).", min=1)] = None,
    memory: Annotated[
        str | None, _for_slurm("--mem", "Memory per job (default 16G, or 24G with a GPU).")
    ] = None,
    sbatch: Annotated[
        list[str] | None, _for_slurm("--sbatch", "Any other option, such as --sbatch=--qos=short.")
    ] = None,
    coordinator: Annotated[
        str | None,
        _for_slurm("--coordinator", "This machine's name or address, as the nodes reach it."),
    ] = None,
) -> RunnerOptions:
    for_jobs: dict[str, Any] = {
        "partition": partition,
        "gpus": gpus,
        "time": time,
        "jobs": jobs,
        "account": account,
        "cpus": cpus,
        "memory": memory,
        "extra": tuple(sbatch or ()),
        "host": coordinator,
    }
    given = {name: value for name, value in for_jobs.items() if value}
    if given and not slurm:
        raise InputError("Slurm's options, such as --partition and --gpus, need --slurm.")
    return RunnerOptions(
        device=device,
        contained=not no_containment,
        seconds=time_limit,
        memory_mb=memory_limit,
        scheduler=scheduler,
        tls=tls_of(tls_ca, tls_cert, tls_key),
        slurm=Slurm(**given) if slurm else None,
    )


def with_runner_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command all the runner options, which it gets as one argument, `runners`."""
    own = [p for p in signature(command).parameters.values() if p.name != "runners"]
    added = signature(_runner_options).parameters
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *added.values())]

    @wraps(command)
    def run(**arguments: Any) -> None:
        runners = _runner_options(**{name: arguments.pop(name) for name in added})
        command(**arguments, runners=runners)

    # Typer reads a command's options from these two.
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def refuse_to_overwrite(course: Path | None, out: Path | None) -> None:
    """Keeps `--out` from replacing a file that the course can't make again."""
    kept = ("record.db", "gradebook.db", "course.toml", "nbgrader_config.py", "attempts", "source")
    if course and out and any(out.resolve().is_relative_to(course.resolve() / n) for n in kept):
        raise InputError(f"{out} belongs to the course. Give --out another file.")


def solutions_folder(given: Path | None) -> Path:
    if given and not given.is_dir():
        raise InputError(f"{given} is not a folder. --solutions takes the course's private folder.")
    return given or (Path("solutions") if Path("solutions").is_dir() else bundled.SOLUTIONS)


def require_the_server_extra() -> None:
    require_extra("server", "starlette", "uvicorn", "python_multipart", "nbgrader")


def say(text: str) -> None:
    """Prints on stderr, which leaves stdout to the results. The text may quote a file name."""
    print(printable(text), file=sys.stderr, flush=True)


def print_json(results: Iterable[SubmissionResult]) -> None:
    print(json.dumps(to_json(results), indent=1))
