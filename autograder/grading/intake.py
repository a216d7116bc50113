"""From what `grade` or `regrade` was given to attempts in the course's history."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from autograder.assignments.catalog import Catalog
from autograder.assignments.notebooks import published_handout
from autograder.course.directory import Course
from autograder.course.receiving import Roll, receive
from autograder.course.scores import Key
from autograder.course.submitted import IN_PLACE
from autograder.errors import InputError
from autograder.grading.orders import Order
from autograder.notebooks.records import Handout
from autograder.submissions.finding import find_submissions
from autograder.submissions.naming import student_id
from autograder.submissions.records import Submission

Wanted = Mapping[Key, Collection[int]]
"""Whose work to grade, each with the attempts that must run even if their results stand."""


def take_in(order: Order, course: Course, catalog: Catalog, workspace: Path) -> Wanted:
    """Stores every attempt before any is graded, so that an interruption can't hide a student."""
    assert order.submissions
    source, histories = order.submissions.resolve(), course.histories()
    if order.assignment in catalog.problems:
        catalog.find(order.assignment)
    earlier = {
        (attempt.lms_id, attempt.file.rpartition("/")[2]): attempt.slot or history.assignment
        for history in histories
        for attempt in (received.attempt for received in history.attempts)
    }
    handouts = _handouts(course, catalog)
    found = find_submissions(order.submissions, handouts, workspace, order.assignment, earlier)
    for message in found.skipped:
        course.say(message)
    if not found.submissions:
        raise InputError(f"There is no submission in {order.submissions}.")
    roll = course.roll(histories)
    submissions = [roll.enrol(own) for own in _with_owner(order, source, found.submissions, roll)]
    inside = course.layout.submitted("_", "_").parents[1]
    origin = IN_PLACE if source == course.path or source.is_relative_to(inside) else str(source)
    numbers = receive(course.store, submissions, origin)
    had = {(h.student, h.assignment): h.gradings for h in histories}
    if source.is_file() and len(submissions) == 1 and origin != IN_PLACE:
        ((key, (number,)),) = numbers.items()
        if number in had.get(key, {}):
            _settle_by_file(course, key, number)
    return {key: own if order.force else () for key, own in numbers.items()}


def stored_work(order: Order, course: Course) -> Wanted:
    """One student's, for an appeal: the attempt that counts runs again."""
    histories = course.histories_of(order.student or "", order.assignment)
    keys = [(history.student, history.assignment) for history in histories]
    finals = zip(keys, course.finals(keys), strict=True)
    return {key: [t.received.number for t in final.attempts if t.counts] for key, final in finals}


def _handouts(course: Course, catalog: Catalog) -> list[Handout]:
    handouts, problems = [], dict(catalog.problems)
    for id, folder in catalog.folders.items():
        try:
            handouts.append(published_handout(folder))
        except InputError as error:
            problems[id] = str(error)
    for id, problem in problems.items():
        course.say(f"Warning: {id} can't be graded. {problem}")
    return handouts + course.sources.ordinary_handouts({*catalog.folders, *problems}, course.say)


def _with_owner(
    order: Order, source: Path, submissions: Sequence[Submission], roll: Roll
) -> Sequence[Submission]:
    """One notebook from inside a student's folder is theirs, whatever its own name is."""
    first, owner = submissions[0], order.student
    if owner and len({submission.student for submission in submissions}) > 1:
        raise InputError(f"--student is for one student's work, but {source} holds several.")
    if owner and not roll.find(owner) and student_id(owner) != owner:
        raise InputError(f"{owner!r} can't be a student's id: it must be safe as a folder's name.")
    is_one_notebook = source.is_file() and len(submissions) == 1
    if not owner and is_one_notebook and not first.attempt.lms_id and not roll.find(first.student):
        folders = [student_id(parent.name) for parent in source.parents[:3]]
        owner = next(filter(None, map(roll.find, folders)), None)
    return [replace(own, student=owner) for own in submissions] if owner else submissions


def _settle_by_file(course: Course, key: Key, number: int) -> None:
    """Grading one of several attempts alone answers an open question of which one counts."""
    (final,) = course.finals([key])
    if final.in_doubt:
        course.pick(course.store.history(*key), number)
        course.say(f"{final.label}: attempt {number} counts now, since you graded it alone.")
