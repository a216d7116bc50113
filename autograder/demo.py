"""The sample class that `autograder demo` grades, from the demo.toml of a public assignment."""

import tempfile
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import nbformat

from autograder import bundled
from autograder.assignments.catalog import Catalog
from autograder.assignments.plans import plan_assignment
from autograder.authoring.samples import answered
from autograder.course.directory import Course
from autograder.course.roll import Member
from autograder.course.settings import SETTINGS_FILE
from autograder.errors import InputError, Say
from autograder.files import write_atomically
from autograder.grading.intake import take_in
from autograder.grading.orders import Order
from autograder.server.links import Links, Person
from autograder.submissions.layouts import TIMESTAMP

_VISITOR = "you"


def write_sample_class(inbox: Path, course: Path) -> None:
    """The class goes into nbgrader's `<student>/<assignment>/` tree, and its dates to `course`."""
    if not bundled.demos():
        raise InputError("This copy of the package has no demo. A students' bundle leaves it out.")
    id, path = min(bundled.demos().items())
    demo, plan = tomllib.loads(path.read_text()), plan_assignment(Catalog.read().find(id))
    for attempt in demo["attempt"]:
        folder = inbox / attempt["student"] / id
        text = nbformat.writes(answered(plan, attempt.get("answers", {})))
        write_atomically(
            folder / attempt.get("file", f"{id}.ipynb"), text[: attempt.get("cut_after")]
        )
        write_atomically(folder / TIMESTAMP, attempt.get("time", demo["on_time"]))
    if not (course / SETTINGS_FILE).exists():
        write_atomically(course / SETTINGS_FILE, demo["settings"])


def serve_sample_class(order: Order, port: int, say: Say) -> None:
    """The attempts are only stored here, so that the pages show them being graded."""
    from autograder.server.serving import Listening, serve

    catalog, id = Catalog.read(order.solutions), min(bundled.demos())
    with (
        Course.open(order.course, catalog.task_ids(), say) as course,
        tempfile.TemporaryDirectory() as workspace,
    ):
        course.install(catalog.find(id))
        course.release(id)
        students = [student for student, _ in take_in(order, course, catalog, Path(workspace))]
        course.add_students([Member(_VISITOR)])
        if due := course.settings.of(id).due:  # The sample class's deadline is a fixed date.
            days = max(0, (datetime.now(UTC) - due).days + 7)
            course.extend((_VISITOR, id), timedelta(days=days))
    people = [Person("instructor", is_instructor=True), *map(Person, [_VISITOR, *students])]

    def print_links(url: str) -> None:
        for person, link in zip(people, Links(order.course).issue(people, url), strict=True):
            print(f"{person.id:16} {link}", flush=True)
        say(f"Open a link. `{_VISITOR}` has handed in nothing yet. Ctrl-C stops the server.")

    serve(order, Listening(port=port), say, print_links)
