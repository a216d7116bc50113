"""What a comparison needs from a course. Only `gather` needs the course to be open."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autograder import limits
from autograder.course.directory import Course
from autograder.course.history import History
from autograder.course.store import Store
from autograder.errors import InputError
from autograder.gradebook.masters import read_masters
from autograder.notebooks.reading import read_notebook
from autograder.notebooks.records import Notebook
from autograder.pages.likeness.given import handout_code
from autograder.pages.likeness.pairs import Code


@dataclass(frozen=True)
class Gathered:
    assignment: str
    students: tuple[str, ...]
    given: tuple[str, ...]
    """The code of the handout, and of the files beside it."""
    store: Store
    """An attempt appears whole and never changes, so it can be read without the course's lock."""


def gather(course: Course, assignment: str) -> Gathered:
    """Reads the handout, and no attempt."""
    if assignment not in course.assignments:
        known = ", ".join(course.assignments)
        raise InputError(f"There is no assignment {assignment!r}. Known: {known}.")
    layout = course.layout
    students = tuple(student for student, own in course.store.keys() if own == assignment)  # noqa: SIM118
    masters = read_masters(layout, assignment, autotests=False)
    if students and not masters:
        raise InputError(
            f"{layout.source(assignment)} holds no notebook, so the starter is not known."
        )
    handouts = [master.release for master in masters.values()]
    handouts += _released(course.path, layout.release(assignment))
    modules = sorted(layout.source(assignment).rglob("*.py"))
    texts = [path.read_text(encoding="utf-8", errors="replace") for path in modules]
    return Gathered(assignment, students, (*handout_code(handouts), *texts), course.store)


def _released(root: Path, release: Path) -> Iterator[Notebook]:
    """With the earlier handouts, which some students may have started from."""
    paths = list(release.glob("*.ipynb"))
    if release.is_relative_to(root):
        paths += (root / "replaced" / release.relative_to(root)).glob("*.ipynb")
    for path in paths:
        with suppress(InputError):
            yield read_notebook(path)[0]


def read_code(gathered: Gathered, history: History) -> Iterator[tuple[Code, bool]]:
    """Each attempt whose code is new, oldest first, and whether some of it was left out.

    A cell's metadata is the student's to change, so it decides nothing.
    """
    given, seen = set(gathered.given), set()
    for received in sorted(
        history.attempts, key=lambda r: (r.attempt.submitted_at or r.found_at, r.attempt.upload)
    ):
        if not (notebooks := gathered.store.notebooks(history, received.number)):
            continue
        sources = (c.source for n in notebooks.values() for c in n.cells if c.cell_type == "code")
        cells = [source for source in dict.fromkeys(sources) if source not in given]
        if (kept := _within_limit(cells)) not in seen:
            seen.add(kept)
            yield Code(history.student, received.number, kept), list(kept) != cells


def _within_limit(cells: list[str]) -> tuple[str, ...]:
    """The longest cells are cut, so that pasted data can't crowd out the answers."""
    kept, left = {}, limits.COMPARED_CHARACTERS
    for number, source in enumerate(sorted(cells, key=len)):
        kept[source] = source[: left // (len(cells) - number)]
        left -= len(kept[source])
    return tuple(kept[source] for source in cells)
