"""Writing a course's pages. Every command that opens a course ends with this."""

import json
import shutil

from nbgrader import utils

from autograder.course.attempts import SECRET
from autograder.course.directory import Course
from autograder.course.final import NOT_SUBMITTED, Final
from autograder.errors import InputError
from autograder.files import write_atomically, write_if_changed
from autograder.gradebook.autograded import graded_notebook
from autograder.gradebook.exchange import secret_of, write_feedback
from autograder.gradebook.masters import is_timed
from autograder.gradebook.ordinary import is_missing
from autograder.gradebook.submitted import stamp
from autograder.lms.downloads.layouts import TIMESTAMP
from autograder.pages.classroom import class_report
from autograder.pages.student import student_report
from autograder.trees import digest, read_files, write_files


def publish(course: Course, anonymous: bool = False) -> list[Final]:
    """Works out everyone's final score, and brings every page into line with it."""
    finals = course.finals()
    for final in finals:
        publish_student(course, final)
    for hidden in (False, True):
        path = course.layout.class_report(hidden)
        if not hidden or anonymous or path.exists():
            write_if_changed(path, class_report(finals, hidden))
    superseded = {f.student for f in finals} - {f.student for f in finals if not f.assignment}
    for student in superseded:
        course.layout.report(student, "").unlink(missing_ok=True)
        course.layout.result(student, "").unlink(missing_ok=True)
    return finals


def publish_student(course: Course, final: Final) -> None:
    if final.status == NOT_SUBMITTED:
        return
    key = final.student, final.assignment
    write_if_changed(course.layout.report(*key), page := student_report(final))
    secret = secret_of(course, final)
    if secret and not final.is_waiting:
        write_feedback(course, final, page, secret)
    if not (final.result and final.assignment) or final.marks.foreign or final.is_waiting:
        return
    # Restoring a notebook is slow, so it is done only when what it shows has changed.
    result, memo = final.result, course.layout.memo(*key, "autograded")
    shows = digest(
        result.attempt,
        result.graded_at,
        final.tasks,
        result.message,
        result.warnings,
        final.lateness.submitted_at,
        secret,
    )
    is_there = course.layout.autograded(*key).exists() or not result.graded_at
    if not (is_there and memo.exists() and memo.read_text() == shows):
        try:
            _write_autograded(course, final, secret)
            write_atomically(memo, shows)
        except InputError as error:  # A broken source must not keep a score from going out.
            course.say(f"Warning: the graded notebook of {final.label} is not renewed. {error}")


def _write_autograded(course: Course, final: Final, secret: bytes) -> None:
    assert final.result and final.result.attempt
    folder, number = course.layout.autograded(final.student, final.assignment), final.result.attempt
    history, sources = course.store.history(final.student, final.assignment), course.sources
    masters, store = sources.read(final.assignment), course.store
    notebooks = store.executed(history, number)
    if not notebooks or any(is_timed(master.full) for master in masters.values()):
        # An ordinary assignment's notebooks were restored before they ran.
        notebooks = sources.restored(
            final.assignment, notebooks or store.notebooks(history, number)
        )
    if history.grading(number) and not notebooks:
        return
    shutil.rmtree(folder, ignore_errors=True)
    if not history.grading(number):
        return
    for name in (name for name in notebooks.keys() & masters if not is_missing(notebooks[name])):
        shown = graded_notebook(name, notebooks[name], masters[name], final, course.layout.config)
        write_atomically(folder / f"{name}.ipynb", json.dumps(shown, indent=1))
    handed_in = course.store.files(history, number)
    beside = sources.support_files(final.assignment, handed_in)
    # nbgrader would take any notebook there for one of the assignment's.
    write_files(folder, read_files({n: p for n, p in beside.items() if not n.endswith(".ipynb")}))
    if time := utils.parse_utc(final.lateness.submitted_at):
        write_atomically(folder / TIMESTAMP, stamp(time))
    if secret:
        write_atomically(folder / SECRET, secret)
