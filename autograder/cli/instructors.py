"""The commands that instructors use."""

import sys
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from autograder import bundled
from autograder.cli import shared
from autograder.cli.shared import print_json, say, solutions_folder
from autograder.errors import InputError
from autograder.results import SubmissionResult
from autograder.runners.devices import DeviceChoice

if TYPE_CHECKING:
    from autograder.grading.batch import Order


class Format(StrEnum):
    CSV = "csv"
    CANVAS = "canvas"
    MOODLE = "moodle"
    GRADESCOPE = "gradescope"


def _progress(result: SubmissionResult, number: int, total: int, unchanged: bool) -> None:
    outcome = (
        result.status.replace("_", " ") if result.score is None else f"{result.score:g} points"
    )
    who = " ".join(f"{result.student} {result.assignment}".split())
    say(f"[{number}/{total}] {who}: {outcome}{' (unchanged)' if unchanged else ''}")


def _run(order: "Order", as_json: bool) -> None:
    from rich.console import Console

    from autograder.grading.batch import grade_class
    from autograder.report import print_class_table

    if sys.platform != "linux":
        raise InputError("Grading needs Linux. Elsewhere, use `autograder check NOTEBOOK`.")
    try:
        results = grade_class(order, say, _progress)
    except KeyboardInterrupt:
        say("Stopped. What is graded is kept, and the same command finishes the rest.")
        sys.exit(130)
    if as_json:
        print_json(results)
    else:
        print_class_table(Console(), results)


def demo(
    out: Annotated[Path, Option(help="Where the sample course goes.")] = Path("demo-course"),
    device: shared.Device = DeviceChoice.AUTO,
    no_containment: shared.NoContainment = False,
) -> None:
    """Grade a small sample class."""
    from autograder.demo import ASSIGNMENT, write_sample_class
    from autograder.grading.batch import Order

    with tempfile.TemporaryDirectory() as folder:
        write_sample_class(Path(folder))
        _run(
            Order(
                Path(folder),
                out,
                bundled.SOLUTIONS,
                ASSIGNMENT,
                device=device,
                force=True,
                contained=not no_containment,
            ),
            False,
        )


def bundle(
    out: Annotated[Path, Option(help="The ZIP file to write.")] = Path("inside-fit-students.zip"),
    course: Annotated[Path | None, Option(help="Use this course's points and targets.")] = None,
    assignment: shared.Assignment = None,
    solutions: shared.Solutions = None,
) -> None:
    """Make the students' ZIP file: the package and the notebooks, and nothing private."""
    from autograder.authoring.bundle import write_bundle
    from autograder.grading.plans import released_notebooks

    notebooks = released_notebooks(course, solutions_folder(solutions), assignment)
    write_bundle(out, notebooks)
    print(f"Wrote {out}, with {', '.join(notebooks)}.")


def grade(
    submissions: Annotated[
        Path, Argument(help="nbgrader's tree, a flat folder, an LMS download or one notebook.")
    ],
    course: shared.Course,
    solutions: shared.Solutions = None,
    assignment: shared.Assignment = None,
    device: shared.Device = DeviceChoice.AUTO,
    as_json: shared.Json = False,
    force: Annotated[bool, Option("--force", help="Grade unchanged work again too.")] = False,
    no_containment: shared.NoContainment = False,
    time_limit: shared.TimeLimit = None,
    memory_limit: shared.MemoryLimit = 2048,
    scheduler: shared.Scheduler = None,
    tls_ca: shared.TlsCa = None,
    tls_cert: shared.TlsCert = None,
    tls_key: shared.TlsKey = None,
) -> None:
    """Grade a class for correctness and speed, into an nbgrader course directory."""
    from autograder.grading.batch import Order
    from autograder.runners.cluster import Tls

    order = Order(
        submissions,
        course,
        solutions_folder(solutions),
        assignment,
        force=force,
        device=device,
        contained=not no_containment,
        seconds=time_limit,
        memory_mb=memory_limit,
        scheduler=scheduler,
        tls=Tls(tls_ca, tls_cert, tls_key),
    )
    _run(order, as_json)


def regrade(
    student: str,
    course: shared.Course,
    solutions: shared.Solutions = None,
    assignment: shared.Assignment = None,
    device: shared.Device = DeviceChoice.AUTO,
    as_json: shared.Json = False,
    no_containment: shared.NoContainment = False,
    time_limit: shared.TimeLimit = None,
    memory_limit: shared.MemoryLimit = 2048,
) -> None:
    """Grade one student's stored work again, as for an appeal. The earlier result is kept too."""
    from autograder.grading.batch import Order

    order = Order(
        None,
        course,
        solutions_folder(solutions),
        assignment,
        student,
        force=True,
        device=device,
        contained=not no_containment,
        seconds=time_limit,
        memory_mb=memory_limit,
    )
    _run(order, as_json)


def report(
    course: shared.Course,
    anonymous: Annotated[bool, Option("--anonymous", help="Name no student.")] = False,
) -> None:
    """Write the class report: scores, speedups, failures, the leaderboard and what needs review."""
    from autograder.course.directory import Course

    if not (course / "results").is_dir():
        raise InputError(f"Nothing has been graded in {course} yet.")
    with Course.open(course) as opened:
        print(opened.write_class_report(anonymous))


def export(
    course: shared.Course,
    format: Annotated[Format, Option("--format")] = Format.CSV,
    out: Annotated[Path | None, Option(help="A file to write, instead of printing.")] = None,
    assignment: shared.Assignment = None,
    template: Annotated[
        Path | None, Option(help="Your own Canvas export or Moodle worksheet, to fill in.")
    ] = None,
    column: Annotated[str | None, Option(help="The template's heading to fill in.")] = None,
    roster: Annotated[Path | None, Option(help="A CSV file of students' names and ids.")] = None,
    solutions: shared.Solutions = None,
    no_containment: shared.NoContainment = False,
) -> None:
    """Export scores, with manual grades and late penalties, or a Gradescope autograder."""
    from autograder.exports import scores

    if format is Format.GRADESCOPE:
        _gradescope(course, assignment, solutions_folder(solutions), out, not no_containment)
        return
    exported = scores.export(course, format, out, template, assignment, roster, column)
    if exported.path:
        say(f"Wrote {exported.scores} scores to {exported.path}.")
    else:
        sys.stdout.buffer.write(exported.text.encode())
    for heading, lines in {
        "No row matches": exported.unmatched,
        "Held back": exported.held_back,
        "Nothing handed in": exported.not_submitted,
        "Warning": exported.warnings,
    }.items():
        for line in lines:
            say(f"{heading}: {line}")


def _gradescope(
    course: Path, assignment: str | None, solutions: Path, out: Path | None, contained: bool
) -> None:
    from autograder.authoring.bundle import write_package
    from autograder.exports.gradescope import gradescope_zip

    graded = [folder.name for folder in course.glob("results/[!_]*")]
    if assignment is None and len(graded) != 1:
        raise InputError(
            "A Gradescope autograder is for one assignment. Name it with --assignment."
        )
    assignment = assignment or graded[0]
    out = out or Path(f"gradescope-{assignment}.zip")
    with tempfile.TemporaryDirectory() as package:
        write_package(Path(package))
        gradescope_zip(course, assignment, solutions, out, Path(package), contained)
    say(f"Wrote {out}. It holds the solution, so keep it from students.")
