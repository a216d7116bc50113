"""What the instructor's forms do. Each goes the same way as its command, or as formgrader."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.responses import Response

from autograder.course import spellings
from autograder.course.directory import Course
from autograder.course.final import Final
from autograder.course.scores import Key
from autograder.errors import InputError
from autograder.server.queue import Ticket, name_of
from autograder.server.site import Visit, not_found
from autograder.workflows.copies import publish_student

Form = Mapping[str, str]
_log = logging.getLogger(__name__)


def key_of(visit: Visit, course: Course) -> Key:
    key = visit.asked("student"), visit.asked("assignment")
    if key not in course.everyone():
        raise not_found()
    return key


def _pick(visit: Visit, course: Course, final: Final, form: Form) -> None:
    history, text = course.store.history(final.student, final.assignment), form.get("attempt", "")
    course.pick(history, None if text == "auto" else history.number_of(text))


def _mark(visit: Visit, course: Course, final: Final, form: Form) -> None:
    if final.is_waiting or form.get("attempt") != str(final.result and final.result.attempt):
        raise InputError("The student has handed in again. Reload their page, and look once more.")
    marks = {mark.id: mark for mark in final.marks.cells}
    if not (mark := marks.get(form.get("cell", ""))):
        raise not_found()
    score = spellings.points(text) if (text := form.get("score", "").strip()) else None
    if score and score > mark.max_score:
        raise ValueError(f"{mark.cell} has only {mark.max_score:g} points")
    comment = form["comment"].replace("\r\n", "\n").strip() if "comment" in form else None
    course.grade_by_hand((final.student, final.assignment), mark, score, comment)


def _extend(visit: Visit, course: Course, final: Final, form: Form) -> None:
    rules, text = course.settings.of(final.assignment), form.get("extension", "").strip()
    if not (due := final.deadline.due or rules.closes):
        raise InputError(f"{final.assignment} has no due date to extend. Set one in course.toml.")
    length = spellings.extension(text, due, course.settings.time_zone) if text else timedelta()
    course.extend((final.student, final.assignment), length)


def _regrade(visit: Visit, course: Course, final: Final, form: Form) -> None:
    history = course.store.history(final.student, final.assignment)
    received = history.find(history.number_of(form.get("attempt", "")))
    if final.assignment not in visit.site.offers.all:
        raise InputError("The server grades only released assignments. Use `autograder regrade`.")
    key = final.student, final.assignment
    visit.site.grader.queue.add(Ticket(*key, name_of(received), datetime.now(UTC), forced=True))


_ACTIONS = {"pick": _pick, "mark": _mark, "extend": _extend, "regrade": _regrade}


async def decide(visit: Visit) -> Response:
    sent = await visit.form()
    form = {name: str(value) for name, value in sent.items()}
    if not (action := _ACTIONS.get(form.get("do", ""))):
        raise not_found()

    def act(course: Course) -> str:
        (final,) = course.finals([key := key_of(visit, course)])
        try:
            action(visit, course, final, form)
        except (ValueError, InputError) as error:
            return f"{str(error).rstrip('.')}. Nothing was changed."
        _log.info("%r did that on the server: %s, for %r.", visit.person.id, form["do"], key)
        publish_student(course, *course.finals([key]))
        return ""

    if refusal := await run_in_threadpool(visit.site.office.do, act, 10):
        raise HTTPException(422, refusal)
    visit.site.grader.note_change()
    query = {name: visit.asked(name) for name in ("assignment", "student")}
    return visit.redirect("work", **query, saved=form["do"])
