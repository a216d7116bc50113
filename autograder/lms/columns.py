"""Which of an LMS's columns an assignment belongs to: by its title, or as `--column` once said."""

import re
from collections.abc import Mapping

from autograder.course.directory import Course
from autograder.course.entries import ALL, LmsColumn


def remembered(course: Course, lms: str) -> dict[str, str]:
    """By assignment, the whole heading."""
    assignments = course.facts.assignments.items()
    return {name: own.columns[lms] for name, own in assignments if own.columns.get(lms)}


def remember(course: Course, lms: str, headings: Mapping[str, str]) -> None:
    kept, taken = remembered(course, lms), dict(enumerate(headings.values()))
    # Canvas has one column for each assignment. Moodle has one file for each.
    freed = {name: "" for name, own in kept.items() if lms == "canvas" and still_there(own, taken)}
    for name, heading in {**freed, **headings}.items():
        if heading != kept.get(name):
            course.add((ALL, name), LmsColumn(lms, heading))


def still_there(heading: str, candidates: Mapping[int, str]) -> list[int]:
    """Canvas's number for an assignment outlasts a new title, and the title a copied course."""
    number = re.search(r"\(\d+\)$", heading)
    by_number = [i for i, own in candidates.items() if number and own.endswith(number[0])]
    return by_number or [i for i, own in candidates.items() if _title(own) == _title(heading)]


def fitting(name: str, candidates: Mapping[int, str]) -> list[int]:
    """The heading itself, else the same title, else a title that contains the name's words."""
    whole = {index: _words(heading) for index, heading in candidates.items()}
    titles = {i: _title(heading) for i, heading in candidates.items()}
    wanted = _words(name)
    unnumbered = re.sub(r"^ \d+(?= \w)", "", wanted)
    return (
        [index for index in candidates if whole[index] == wanted]
        or [index for index in candidates if titles[index] == wanted]
        or [index for index in candidates if wanted in titles[index]]
        or [index for index in candidates if unnumbered in titles[index]]
    )


def _words(title: str) -> str:
    words = re.findall(r"\d+|[^\W\d_]+", title.casefold())
    return f" {' '.join(word.lstrip('0') or '0' for word in words)} "


def _title(heading: str) -> str:
    return _words(re.sub(r"\(\d+\)$", "", heading))
