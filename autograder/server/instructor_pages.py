"""The instructor's pages. They only read: `decisions` has what their forms do."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from starlette.responses import HTMLResponse, Response

from autograder.course.directory import Course
from autograder.course.final import Final, ToDo
from autograder.course.history import History
from autograder.course.scores import Key
from autograder.errors import InputError
from autograder.notebooks.records import grade_id
from autograder.pages.classroom import class_report
from autograder.pages.likeness.flags import alike_page, gather
from autograder.server import decisions
from autograder.server.site import Visit, address, download, not_found
from autograder.server.uploads import UploadRefused


def _work_address(final: Final) -> str:
    return address("work", assignment=final.assignment, student=final.student)


def _with_way_back(page: str) -> Response:
    return HTMLResponse(page.replace("<body>", '<body><nav><a href="./">To-do list</a></nav>', 1))


def _queue(visit: Visit) -> dict[str, Any]:
    grader, free = visit.site.grader, shutil.disk_usage(visit.site.office.root).free
    waiting, running = grader.queue.waiting(), grader.queue.running()
    return {"grader": grader, "waiting": waiting, "running": running, "free_gb": free / 2**30}


def queue(visit: Visit) -> Response:
    return visit.page("queue.html", **_queue(visit))


def _to_do(visit: Visit, keys: Sequence[Key]) -> Iterator[tuple[str, str, str, ToDo]]:
    """By student, name and assignment. What the server itself has yet to grade is left out."""
    for final in visit.site.office.finals(keys):
        if not (final.is_waiting and final.assignment in visit.site.offers.all):
            for item in (item for item in final.to_do if item.remedy):
                yield final.student, final.name, final.assignment, item


def next_to_do(visit: Visit) -> Response:
    student, assignment = visit.asked("student"), visit.asked("assignment")
    keys = [key for key in visit.site.office.store.keys() if key[1] == assignment]  # noqa: SIM118
    others = sorted((key for key in keys if key[0] != student), key=lambda key: key[0] < student)
    if found := next(_to_do(visit, others), None):
        return visit.redirect("work", assignment=assignment, student=found[0])
    return visit.redirect("./", assignment=assignment)


def home(visit: Visit) -> Response:
    office, offers, only = visit.site.office, visit.site.offers, visit.asked("assignment")
    offers.refresh()
    to_do, everyone, problem = [], [], ""
    try:
        everyone = office.do(Course.everyone)
        keys = [key for key in office.store.keys() if only in ("", key[1])]  # noqa: SIM118
        to_do = list(_to_do(visit, keys))
    except InputError as error:
        problem = str(error)
    return visit.page(
        "desk.html",
        to_do=sorted(to_do, key=lambda entry: not entry[-1].holds),
        problem=problem,
        only=only,
        offers=offers,
        now=datetime.now(UTC),
        students=sorted({student for student, _ in everyone}),
        assignments=sorted({assignment for _, assignment in everyone}),
        **_queue(visit),
    )


def report(visit: Visit) -> Response:
    office, only = visit.site.office, visit.asked("assignment")
    keys = [key for key in office.do(Course.everyone) if only in ("", key[1])]
    return _with_way_back(class_report(office.finals(keys), link=_work_address))


def alike(visit: Visit) -> Response:
    office, assignment = visit.site.office, visit.asked("assignment")
    if all(assignment != own for _, own in office.do(Course.everyone)):
        raise not_found()
    return _with_way_back(alike_page(office.do(lambda course: gather(course, assignment))))


def _answers(course: Course, history: History, number: int) -> dict[tuple[str, str | None], str]:
    handed_in = course.store.notebooks(history, number)
    notebooks = course.sources.restored(history.assignment, handed_in) if handed_in else {}
    return {
        (name, grade_id(cell)): cell.source
        for name, notebook in notebooks.items()
        for cell in notebook.cells
        if cell.metadata.get("nbgrader", {}).get("solution")
    }


def work(visit: Visit) -> Response:
    def read(course: Course) -> dict[str, Any]:
        (final,) = course.finals([key := decisions.key_of(visit, course)])
        history, number = course.store.history(*key), final.result and final.result.attempt
        answers = _answers(course, history, number) if number else {}
        last_with = {cell: r.number for r in history.attempts for cell in r.attempt.written}
        elsewhere = {
            mark.id: (other, _answers(course, history, other).get((mark.notebook, mark.cell), ""))
            for mark in final.marks.cells
            if mark.auto == 0 and (other := last_with.get(mark.id))
        }
        files = {r.number: course.store.files(history, r.number) for r in history.attempts}
        return {
            "final": final,
            "history": history,
            "answers": answers,
            "elsewhere": elsewhere,
            "files": files,
        }

    zone = visit.site.offers.settings.time_zone
    return visit.page(
        "work.html", saved=visit.asked("saved"), zone=zone, **visit.site.office.do(read)
    )


def students_file(visit: Visit) -> Response:
    store = visit.site.office.store
    history = store.history(*visit.site.office.do(lambda course: decisions.key_of(visit, course)))
    own = [r.number for r in history.attempts if str(r.number) == visit.asked("attempt")]
    if path := own and store.files(history, own[0]).get(visit.asked("name")):
        return download(path.name, path.read_bytes())
    raise not_found()


def hand_in(visit: Visit) -> Response:
    raise UploadRefused(403, "This is an instructor's link. Handing in needs a student's link.")


PAGES: dict[tuple[str, str], Callable[[Visit], Any]] = {
    ("GET", ""): home,
    ("GET", "queue"): queue,
    ("GET", "report"): report,
    ("GET", "alike"): alike,
    ("GET", "next"): next_to_do,
    ("GET", "work"): work,
    ("GET", "file"): students_file,
    ("POST", "decide"): decisions.decide,
    ("POST", "submit"): hand_in,
}
