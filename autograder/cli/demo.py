"""The sample class that `autograder demo` grades, made from one assignment's sample answers."""

import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import nbformat

from autograder import bundled
from autograder.course.attempts import TIMESTAMP
from autograder.course.entries import Extension
from autograder.course.people import Member
from autograder.course.settings import SETTINGS_FILE
from autograder.errors import InputError, Say
from autograder.files import write_atomically
from autograder.tasks.catalog import Catalog, Folder, private_folders
from autograder.tasks.plans import plan_assignment
from autograder.tasks.samples import answered
from autograder.tasks.solutions import sample_answers
from autograder.tasks.template import write_template
from autograder.workflows.intake import take_in
from autograder.workflows.orders import Order
from autograder.workflows.session import open_course

_VISITOR = "you"
_OWN_ASSIGNMENT = "00-demo"
_SETTINGS = """\
time_zone = "UTC"
leaderboard = true

[assignments.{id}]
due = "2026-10-02 23:59"
late_penalty_per_day = "10%"
"""
_ON_TIME, _LATE = "2026-10-02 12:00:00 UTC", "2026-10-04 09:00:00 UTC"
_CRASH = "import ctypes\n\n\ndef {name}(*arguments):\n    return ctypes.string_at(0)"


def demo_solutions(course: Path) -> Path:
    """A private folder. Without the course's own, or its packages, it gets a NumPy assignment."""
    if private_folders(bundled.SOLUTIONS):
        with suppress(InputError):
            _assignment(bundled.SOLUTIONS).assignment.require_packages()
            return bundled.SOLUTIONS
    own = course / "demo-solutions"
    if not (own / _OWN_ASSIGNMENT).exists():
        try:
            course.mkdir(0o700, parents=True, exist_ok=True)
            write_template(own, _OWN_ASSIGNMENT, "numpy")
        except OSError as error:
            raise InputError(f"Can't write into {course}: {error.strerror}.") from None
    return own


def _assignment(solutions: Path) -> Folder:
    return Catalog.read(solutions).find(private_folders(solutions)[0].name)


def write_sample_class(inbox: Path, course: Path, solutions: Path) -> None:
    """The class goes into nbgrader's `<student>/<assignment>/` tree, and its dates to `course`."""
    folder = _assignment(solutions)
    plan, task = plan_assignment(folder), folder.assignment.tasks[-1]
    samples = [answer for answer in sample_answers(folder) if answer.task == task.id]
    slow = next((a.source for a in samples if a.expect == "slow"), None)
    wrong = next((a.source for a in samples if a.expect not in ("right", "slow", "starter")), None)
    if slow is None or wrong is None:
        raise InputError(f"The demo needs a slow and a wrong answer to {task.id} in answers.py.")

    def notebook(answer: str | None = None) -> str:
        """With the reference answers, unless the last task's answer is given."""
        return nbformat.writes(answered(plan, {task.id: answer} if answer else {}))

    def hand_in(student: str, text: str, name: str = plan.id, time: str = _ON_TIME) -> None:
        write_atomically(inbox / student / plan.id / f"{name}.ipynb", text)
        write_atomically(inbox / student / plan.id / TIMESTAMP, time)

    hand_in("fast-and-right", notebook())
    hand_in("right-but-slow", notebook(slow))
    hand_in("fast-but-wrong", notebook(wrong))
    hand_in("crashing", notebook(_CRASH.format(name=task.defines)))
    hand_in("damaged-file", notebook()[: len(notebook()) // 3])
    hand_in("two-days-late", notebook(), time=_LATE)
    # Two files with different answers, and nothing shows which is final.
    hand_in("two-attempts", notebook(wrong), "draft")
    hand_in("two-attempts", notebook(slow), "final")
    if not (course / SETTINGS_FILE).exists():
        course.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(course / SETTINGS_FILE, _SETTINGS.format(id=plan.id))


def serve_sample_class(order: Order, port: int, say: Say) -> None:
    """The attempts are only stored here, so that the pages show them being graded."""
    from autograder.server.links import issue_links
    from autograder.server.serving import ListenOptions, serve

    id = _assignment(order.solutions).id
    with (
        open_course(order.course, order.solutions, say, create=True) as session,
        tempfile.TemporaryDirectory() as workspace,
    ):
        course = session.course
        session.install(session.catalog.find(id))
        session.release(id, "the demo")
        students = [student for student, _ in take_in(order, session, Path(workspace))]
        course.add_students([Member(_VISITOR)])
        if due := course.settings.of(id).due:  # The sample class's deadline is a fixed date.
            days = max(0, (datetime.now(UTC) - due).days + 7)
            course.decide((_VISITOR, id), [Extension(timedelta(days=days))], "the demo", None)
    people = [_VISITOR, *dict.fromkeys(students)]

    def print_links(url: str) -> None:
        links = issue_links(course, ["instructor"], url, is_instructor=True)
        links += issue_links(course, people, url)
        for person, link in zip(["instructor", *people], links, strict=True):
            print(f"{person:16} {link}", flush=True)
        say(f"Open a link. `{_VISITOR}` has handed in nothing yet. Ctrl-C stops the server.")

    serve(order, ListenOptions(port=port), say, print_links)
