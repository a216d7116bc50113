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
    from autograder.server.links import base_address, invite_class, issue_links
    from autograder.workflows.session import open_course

    if not (roster or instructor):
        raise InputError("Give a roster, or --instructor NAME.")
    shared.refuse_to_overwrite(course, out)
    url = base_address(url)
    with open_course(course, solutions_folder(solutions), say, create=True) as session:
        if roster:
            count = invite_class(session.course, roster, url, out)
            say(f"Wrote {out}. Students: {count}. Send each their own link, then delete the file.")
        links = session.course.facts.links.values()
        if instructor or not any(link.is_instructor for link in links):
            name = instructor or "instructor"
            (link,) = issue_links(session.course, [name], url, is_instructor=True)
            print(printable(f"The link of {name} opens all grades, and is shown only now: {link}"))


def revoke(
    who: Annotated[
        str, Argument(help="A student's id, or with --instructor an instructor's name.")
    ],
    course: shared.Course,
    instructor: Annotated[
        bool, Option("--instructor", help="The person is an instructor.")
    ] = False,
    solutions: shared.Solutions = None,
) -> None:
    """End one person's links, and sign out their browsers. Their attempts and scores are kept."""
    from autograder.course.directory import Course
    from autograder.course.record import RECORD_FILE, Record
    from autograder.server.links import revoke_links
    from autograder.workflows.session import open_course

    root = course.resolve()
    if (root / RECORD_FILE).exists():  # This way, a mistake in course.toml can't stop it.
        count = revoke_links(Course(root, Record(root / RECORD_FILE), say), who, instructor)
    else:
        with open_course(course, solutions_folder(solutions), say) as session:
            count = revoke_links(session.course, who, instructor)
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
    shared.require_the_server_extra()
    from autograder.server import serving
    from autograder.workflows.orders import Order

    order = Order(None, course, solutions_folder(solutions), runners=runners)
    listening = serving.ListenOptions(host, port, https_cert, https_key)
    serving.serve(order, listening, say, lambda url: say(f"Listening at {url}. Ctrl-C stops it."))
