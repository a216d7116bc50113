"""Writing what is made from the record: the gradebook, nbgrader's folders, results and pages."""

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from autograder.course.directory import Course
from autograder.course.entries import ALL, Key
from autograder.course.final import NOT_SUBMITTED
from autograder.course.people import names_of
from autograder.course.scoreboard import Summary
from autograder.course.store import place_of
from autograder.files import write_atomically, write_if_changed
from autograder.pages.rendering import render
from autograder.pages.reports import class_report, student_report
from autograder.results import to_json
from autograder.trees import digest

if TYPE_CHECKING:
    from autograder.workflows.session import CourseSession

_AT_ONCE = 20
_CLASS = ALL, ALL


def report_path(root: Path, key: Key) -> Path:
    return place_of(root / "reports", key, ".html")


def result_path(root: Path, key: Key) -> Path:
    return place_of(root / "results", key, ".json")


def class_report_path(root: Path, anonymous: bool = False) -> Path:
    return root / "reports" / ("class-anonymous.html" if anonymous else "class.html")


def write(session: "CourseSession", keys: Collection[Key] | None, anonymous: bool) -> None:
    """With `keys`, the cost doesn't depend on the size of the class."""
    course = session.course
    if keys is None:
        summaries = course.summaries()
        stamps = {key: summary.stamp for key, summary in summaries.items()}
        for_gradebook, for_files = _outdated(session, summaries)
    else:
        stamps = course.stamps(keys)
        for_gradebook = for_files = list(stamps)
    if session.copies:
        for start in range(0, len(for_gradebook) or 1, _AT_ONCE):
            some = for_gradebook[start : start + _AT_ONCE]
            session.copies.gradebook.write({key: stamps.get(key, "") for key in some})
    one_writer = FileLock(course.path / ".autograder" / "copies", mode=0o660)
    for start in range(0, len(for_files), _AT_ONCE):
        with one_writer:
            _write_files(session, for_files[start : start + _AT_ONCE])
    with one_writer:
        if keys is None:
            _write_class_reports(course, anonymous)
        elif for_files:
            _outdate_class_reports(course)


def _outdated(
    session: "CourseSession", summaries: Mapping[Key, Summary]
) -> tuple[list[Key], list[Key]]:
    """The keys whose rows in the gradebook, and whose files, are out of date or lost."""
    course = session.course
    notes, graded = course.copy_notes("files"), course.copy_notes("autograded")
    # What a file that matched no assignment means changes with the student's other work.
    unmatched = {student for student, assignment in {*notes, *summaries} if not assignment}
    folders = [course.path / "reports", course.path / "results"]
    present = {
        (folder.name, path.name): set(os.listdir(path))
        for folder in folders
        for path in folder.glob("*/")
    }

    def is_lost(key: Key) -> bool:
        student, assignment = key
        if f"{student}.html" not in present.get(("reports", assignment), ()):
            return True
        if summaries[key].has_attempt and f"{student}.json" not in present.get(
            ("results", assignment), ()
        ):
            return True
        if session.copies and key in graded:
            layout = session.copies.sources.layout
            return not (layout.autograded(key).exists() and layout.submitted(key).exists())
        return False

    files = [
        key
        for key, own in summaries.items()
        if notes.get(key) != own.stamp
        or key[0] in unmatched
        or (own.status != NOT_SUBMITTED and is_lost(key))
    ]
    files += [key for key in notes if key not in summaries]
    gradebook = session.copies.gradebook if session.copies else None
    rows = [
        key for key, own in summaries.items() if gradebook and gradebook.shows(key) != own.stamp
    ]
    return sorted(key for key in rows if key[1]), sorted(files)


def _write_files(session: "CourseSession", keys: Collection[Key]) -> None:
    course, notes = session.course, {}
    for key, stamp in course.stamps(keys).items():
        final = course.final(key)
        notes[key, "files"] = stamp
        page, result = report_path(course.path, key), result_path(course.path, key)
        if final.status == NOT_SUBMITTED or not (key[1] or key in course.everyone("")):
            page.unlink(missing_ok=True)
            result.unlink(missing_ok=True)
            continue
        write_if_changed(page, html := student_report(final))
        if final.result:
            write_if_changed(result, json.dumps(to_json([final.result]), indent=1))
        if session.copies:
            from autograder.gradebook.folders import StudentFolders

            folders = StudentFolders(course, session.copies.sources, final)
            folders.write(html)
            notes |= folders.notes
    course.note_copies(notes)


def _write_class_reports(course: Course, with_anonymous: bool) -> None:
    keys = course.everyone()
    stamps = sorted((key, own.stamp) for key, own in course.summaries().items())
    shows = digest(keys, stamps, course.facts.members)
    is_current = course.copy_notes("class").get(_CLASS) == shows
    paths = {False: class_report_path(course.path), True: class_report_path(course.path, True)}
    due = [
        anonymous
        for anonymous, path in paths.items()
        if (not is_current if path.exists() else with_anonymous or not anonymous)
    ]
    finals = course.finals(keys) if due else []
    for anonymous in due:
        write_if_changed(paths[anonymous], class_report(finals, anonymous))
    course.note_copies({} if is_current else {(_CLASS, "class"): shows})


def _outdate_class_reports(course: Course) -> None:
    """Writing them again takes longer the larger the class is, so they only stop showing scores."""
    if course.copy_notes("class").get(_CLASS):
        for path in (class_report_path(course.path, anonymous) for anonymous in (False, True)):
            if path.exists():
                write_atomically(path, render("outdated.html"))
        course.note_copies({(_CLASS, "class"): ""})


def warn_of_unused_extensions(course: Course, assignment: str) -> None:
    extensions = course.settings.of(assignment).extensions
    finals = course.finals(course.everyone(assignment)) if extensions else []
    if any(final.status != NOT_SUBMITTED for final in finals):
        names = {name for final in finals for name in names_of(final)}
        for name in (name for name in extensions if name.casefold() not in names):
            course.say(f"Warning: the extension for {name} in {assignment} matches no student.")
