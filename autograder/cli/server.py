"""The instructors' commands for the hand-in server."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autograder.cli import shared
from autograder.cli.shared import say, solutions_folder
from autograder.errors import InputError
from autograder.runners.options import RunnerOptions
from autograder.text import printable


def invite(
    course: shared.Course,
    url: Annotated[str, Option(help="The server's address, as students reach it.")],
    roster: Annotated[Path | None, Argument(help="nbgrader's list, or an LMS's export.")] = None,
    out: Annotated[Path, Option(help="The table of links to write.")] = Path("links.csv"),
    instructor: Annotated[
        str | None, Option(metavar="NAME", help="Print an instructor's link for this person.")
    ] = None,
    solutions: shared.Solutions = None,
) -> None:
    """Make a personal link for each student. Links that were made earlier keep working."""
    from autograder.course.directory import Course
    from autograder.server.invitations import invite_class
    from autograder.server.links import LinkOwner, Links, base_address
    from autograder.tasks.catalog import Catalog

    if not (roster or instructor):
        raise InputError("Give a roster, or --instructor NAME.")
    url, known = base_address(url), Catalog.read(solutions_folder(solutions)).task_ids()
    with Course.open(course, known, say) as opened:
        links = Links(opened.path)
        if roster:
            count = invite_class(opened, roster, url, out)
            say(f"Wrote {out}. Students: {count}. Send each their own link, then delete the file.")
        if instructor or not any(person.is_instructor for person in links.people()):
            name = instructor or "instructor"
            (link,) = links.issue([LinkOwner(name, is_instructor=True)], url)
            print(printable(f"The link of {name} opens all grades, and is shown only now: {link}"))


def revoke(
    who: Annotated[
        str, Argument(help="A student's id, or with --instructor an instructor's name.")
    ],
    course: shared.Course,
    instructor: Annotated[
        bool, Option("--instructor", help="The person is an instructor.")
    ] = False,
) -> None:
    """Make all of one person's links invalid. Their attempts and scores are kept."""
    from autograder.gradebook.database import storage_errors
    from autograder.server.links import Links

    if not (course / "links.json").exists():
        raise InputError(f"Nobody has been invited to {course}.")
    with storage_errors(course):
        count = Links(course).revoke(who, instructor)
    if not count:
        role = "instructor" if instructor else "student"
        hint = "" if instructor else " For an instructor, add --instructor."
        raise InputError(f"No {role} called {who!r} has a link.{hint}")
    print(printable(f"Links of {who} that no longer work: {count}. `invite` makes a new one."))


@shared.with_runner_options
def serve(
    course: shared.Course,
    solutions: shared.Solutions = None,
    host: Annotated[str, Option(help="The address to listen on. 0.0.0.0 means all.")] = "127.0.0.1",
    port: shared.Port = 8000,
    https_cert: Annotated[Path | None, Option(help="The certificate chain, for HTTPS.")] = None,
    https_key: Annotated[Path | None, Option(help="Its key.")] = None,
    *,
    runners: RunnerOptions,
) -> None:
    """Run the hand-in server: students upload, and see the official verdict."""
    from autograder.workflows.orders import Order

    with shared.needing_the_server_extra():
        from autograder.server import serving

    order = Order(None, course, solutions_folder(solutions), runners=runners)
    listening = serving.Listening(host, port, https_cert, https_key)
    serving.serve(order, listening, say, lambda url: say(f"Listening at {url}. Ctrl-C stops it."))
