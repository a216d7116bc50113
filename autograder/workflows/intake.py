"""From what `grade` or `regrade` was given to attempts in the course's history."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from autograder.course.attempts import Submission
from autograder.course.directory import Course
from autograder.course.history import History
from autograder.course.names import student_id
from autograder.course.people import Roll
from autograder.course.receiving import receive
from autograder.course.scores import Key
from autograder.errors import InputError
from autograder.gradebook.submitted import IN_PLACE
from autograder.lms.dating import apply_times, check_fit
from autograder.lms.downloads.finding import find_submissions
from autograder.lms.downloads.slots import trace
from autograder.lms.times import read_times
from autograder.notebooks.records import Handout
from autograder.tasks.catalog import Catalog
from autograder.tasks.notebooks import published_handout
from autograder.workflows.orders import Order

Wanted = Mapping[Key, Collection[int]]
"""Whose work to grade, each with the attempts that must run even if their results stand."""


def take_in(order: Order, course: Course, catalog: Catalog, workspace: Path) -> Wanted:
    """Stores every attempt before any is graded, so that an interruption can't hide a student."""
    assert order.submissions
    source, histories = order.submissions.resolve(), course.histories()
    times = read_times(order.times, course.settings.time_zone, course.say) if order.times else None
    if not (found := _find(order.submissions, order, course, catalog, workspace)):
        raise InputError(f"There is no submission in {order.submissions}.")
    roll = course.roll(histories)
    listed = [row.member for row in times.rows if row.member.participant] if times else []
    submissions = roll.owned(_with_owner(order, source, found, roll), listed)
    if times:
        check_fit(times, submissions)
    in_place = source == course.path or source.is_relative_to(course.layout.all_submitted)
    # Manual grades and new settings first, so that each change is told with its own reason.
    keys = {(own.student, own.assignment) for own in submissions}
    course.finals(sorted(keys & {(own.student, own.assignment) for own in histories}))
    numbers = receive(course.store, submissions, IN_PLACE if in_place else str(source))
    if times:
        apply_times(course, times, numbers, order.assignment)
    if source.is_file() and len(submissions) == 1 and not in_place and not times:
        ((key, (number,)),) = numbers.items()
        if any((h.student, h.assignment) == key and number in h.gradings for h in histories):
            _settle_by_file(course, key, number)
    return {key: own if order.force else () for key, own in numbers.items()}


def stored_work(order: Order, course: Course, catalog: Catalog, workspace: Path) -> Wanted:
    """One student's, for an appeal: the attempt that counts runs again.

    The instructor may have repaired their notebook in submitted/, which makes a new attempt.
    """
    roll = course.roll(course.histories())
    student = roll.find(order.student or "") or order.student
    if any(folder.name == student for folder in course.layout.all_submitted.glob("*")):
        found = _find(course.layout.all_submitted, order, course, catalog, workspace)
        receive(course.store, [own for own in found if own.student == student], IN_PLACE)
    histories = course.histories_of(student or "", order.assignment)
    return {(own.student, own.assignment): [_counts(course, own)] for own in histories}


def _counts(course: Course, history: History) -> int:
    last = history.attempts[-1]
    if not (last.attempt.refusal or history.grading(last.number)):
        return last.number
    (final,) = course.finals([(history.student, history.assignment)])
    return next(tried.received.number for tried in final.attempts if tried.counts)


def _find(
    source: Path, order: Order, course: Course, catalog: Catalog, workspace: Path
) -> list[Submission]:
    if order.assignment in catalog.problems:
        catalog.find(order.assignment)
    earlier = {
        trace(a.lms_id, a.upload, a.holds or history.assignment): a.slot or history.assignment
        for history in course.histories()
        for a in (received.attempt for received in history.attempts)
    }
    found = find_submissions(
        source, _handouts(course, catalog), workspace, order.assignment, earlier
    )
    for message in found.skipped:
        course.say(message)
    return found.submissions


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
