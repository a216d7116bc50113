"""The instructors' commands that run no student code: pick, report and export."""

import sys
from contextlib import AbstractContextManager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from autograder.cli import shared
from autograder.cli.shared import say, solutions_folder
from autograder.errors import InputError

if TYPE_CHECKING:
    from autograder.course.directory import Course


class Format(StrEnum):
    CSV = "csv"
    CANVAS = "canvas"
    MOODLE = "moodle"
    CANVAS_FEEDBACK = "canvas-feedback"
    MOODLE_FEEDBACK = "moodle-feedback"
    GRADESCOPE = "gradescope"


def _open(course: Path, solutions: Path | None) -> AbstractContextManager["Course"]:
    from autograder.course.directory import Course
    from autograder.tasks.catalog import Catalog

    known = Catalog.read(solutions_folder(solutions)).task_ids()
    return Course.open(course, known, say, create=False)


def pick(
    student: str,
    course: shared.Course,
    assignment: shared.Assignment = None,
    attempt: Annotated[
        str | None, Option(help="Its number or its file's name. `auto` undoes your pick.")
    ] = None,
    solutions: shared.Solutions = None,
) -> None:
    """List a student's attempts, or choose the one that counts."""
    from rich.console import Console

    from autograder.pages.table import print_attempts, print_class_table
    from autograder.workflows.copies import publish

    with _open(course, solutions) as opened:
        history, *others = opened.histories_of(student, assignment)
        if others:
            names = ", ".join(own.assignment for own in (history, *others))
            raise InputError(f"Say with --assignment which one you mean: {names}.")
        if attempt:
            opened.pick(history, None if attempt == "auto" else history.number_of(attempt))
        key = history.student, history.assignment
        (final,) = (f for f in publish(opened) if (f.student, f.assignment) == key)
    print_attempts(Console(), final)
    print()
    print_class_table(Console(), [final])


def report(
    course: shared.Course,
    anonymous: Annotated[bool, Option("--anonymous", help="Name no student.")] = False,
    solutions: shared.Solutions = None,
) -> None:
    """Write the class report and every student's page again, with the final scores."""
    from autograder.workflows.copies import publish

    if not (course / "results").is_dir() and not (course / "attempts").is_dir():
        raise InputError(f"Nothing has been graded in {course} yet.")
    with _open(course, solutions) as opened:
        publish(opened, anonymous)
        print(opened.layout.class_report(anonymous))


def export(
    course: shared.Course,
    format: Annotated[Format, Option("--format")] = Format.CSV,
    out: Annotated[Path | None, Option(help="A file to write, instead of printing.")] = None,
    assignment: shared.Assignment = None,
    template: Annotated[
        Path | None, Option(help="Your own Canvas export or Moodle worksheet, to fill in.")
    ] = None,
    column: Annotated[
        str | None, Option(help="The template's heading to fill in. It is remembered.")
    ] = None,
    roster: Annotated[Path | None, Option(help="A CSV file of students' names and ids.")] = None,
    solutions: shared.Solutions = None,
    no_containment: shared.NoContainment = False,
) -> None:
    """Export the final scores, the feedback for an LMS, or a Gradescope autograder."""
    from autograder.lms import columns, scores
    from autograder.workflows.copies import publish

    if format is Format.GRADESCOPE:
        _gradescope(course, assignment, solutions_folder(solutions), out, not no_containment)
        return
    with _open(course, solutions) as opened:
        finals = publish(opened)
    lms, _, is_feedback = format.partition("-")
    known = columns.remembered(opened.layout, lms)
    exported = scores.export(finals, format, out, template, assignment, roster, column, known)
    if column and template:
        columns.remember(opened.layout, lms, exported.headings)
    if exported.path:
        say(f"Wrote {exported.scores} {'pages' if is_feedback else 'scores'} to {exported.path}.")
    else:
        sys.stdout.buffer.write(exported.text.encode())
    for heading, lines in {
        "Left out" if is_feedback else "No row matches": exported.unmatched,
        "Held back": exported.held_back,
        "Nothing handed in": exported.not_submitted,
        "Warning": exported.warnings,
    }.items():
        for line in lines:
            say(f"{heading}: {line}")


def _gradescope(
    course: Path, assignment: str | None, solutions: Path, out: Path | None, contained: bool
) -> None:
    from autograder.course.directory import Course
    from autograder.lms.gradescope import gradescope_zip
    from autograder.tasks.bundle import as_published, package
    from autograder.tasks.catalog import Catalog

    graded = [folder.name for folder in course.glob("results/[!_]*")]
    if assignment is None and len(graded) != 1:
        raise InputError(
            "A Gradescope autograder is for one assignment. Name it with --assignment."
        )
    catalog = Catalog.read(solutions)
    folder = catalog.find(assignment or graded[0])
    out = out or Path(f"gradescope-{folder.id}.zip")
    # A mistake in the settings should show now, and not at each student's upload.
    with Course.open(course, catalog.task_ids(), say) as opened:
        gradescope_zip(opened, folder, package(as_published([folder])), out, contained)
    say(f"Wrote {out}. It holds the solution, so keep it from students.")
