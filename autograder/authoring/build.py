"""`autograder build`: write exercises/ from solutions/, and find what an author got wrong."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import nbformat

from autograder.authoring.notebooks import release_notebook, source_notebook
from autograder.authoring.solutions import BEGIN, END, hidden_cases, sample_answers
from autograder.errors import InputError
from autograder.files import write_atomically
from autograder.intake.records import Notebook
from autograder.tasks.catalog import assignments, find_assignment
from autograder.tasks.spec import Assignment

_PUBLIC_TEXT = ("book/**/*.md", "book/**/*.py", "docs/*.md", "README.md", "autograder/**/*.py")
_PUBLIC_SOLUTION = "01-measuring"


def _lines(text: str) -> set[str]:
    squeezed = ("".join(line.split()) for line in text.splitlines())
    return {line for line in squeezed if len(line) >= 12}


def _leaks(source: Notebook, public: dict[str, str]) -> Iterator[str]:
    """A solution has leaked where nearly all of the lines that its starter lacks stand together."""
    for cell in source.cells:
        solution = "\n".join(re.findall(f"{BEGIN}(.*?){END}", cell.source, flags=re.DOTALL))
        starter = re.sub(f"{BEGIN}.*?{END}", "", cell.source, flags=re.DOTALL)
        own = _lines(solution) - _lines(starter)
        for place, text in public.items():
            if len(own) >= 2 and len(own & _lines(text)) >= 0.8 * len(own):
                yield f"The solution of {cell.metadata.nbgrader.grade_id} has leaked into {place}."


def _gaps(assignment: Assignment, solutions: Path) -> Iterator[str]:
    hidden, answers = hidden_cases(assignment, solutions), sample_answers(assignment, solutions)
    for task in assignment.tasks:
        expects = [answer.expect for answer in answers if answer.task == task.id]
        if len(task.hints) < 2 or not all(hint.strip() for hint in task.hints):
            yield f"{task.id} is missing a hint: it needs at least two, and none may be empty."
        if not hidden.get(task.id):
            yield f"{task.id} has no hidden case in cases.toml."
        if expects.count("right") < 2:
            yield f"{task.id} needs a second right answer in answers.py."
        if sum(expect not in ("right", "slow", "starter") for expect in expects) < 2:
            yield f"{task.id} needs two known-wrong answers in answers.py."


def _build_one(
    assignment: Assignment, root: Path, public: dict[str, str], check: bool
) -> list[str]:
    source = source_notebook(assignment, root / "solutions")
    release = release_notebook(source)
    path = root / "exercises" / assignment.id / f"{assignment.id}.ipynb"
    name = path.relative_to(root).as_posix()
    places = {name: "\n".join(cell.source for cell in release.cells)}
    if assignment.id != _PUBLIC_SOLUTION:
        places |= public
    problems = [*_leaks(source, places), *_gaps(assignment, root / "solutions")]
    text = nbformat.writes(release) + "\n"
    if not path.exists() or path.read_text(encoding="utf-8", errors="replace") != text:
        if check:
            problems.append(f"{name} is stale. Run `autograder build`.")
        elif not problems:
            write_atomically(path, text)
    return problems


def _strays(root: Path) -> Iterator[str]:
    """Everything under exercises/ ships to students, so nothing else may lie there."""
    expected = {root / "exercises" / id / f"{id}.ipynb" for id in assignments()}
    for path in sorted((root / "exercises").rglob("*")):
        if path.is_file() and path not in expected and ".ipynb_checkpoints" not in path.parts:
            yield f"{path.relative_to(root)} belongs to no assignment. Remove it."


def build(root: Path, check: bool = False, only: Iterable[str] = ()) -> list[str]:
    """Returns the problems. An assignment that has one is not written; with `check`, none is."""
    if not (root / "solutions").is_dir():
        raise InputError(f"{root} has no solutions/ folder. Run this at the top of the repository.")
    public = {
        path.relative_to(root).as_posix(): path.read_text(encoding="utf-8", errors="replace")
        for pattern in _PUBLIC_TEXT
        for path in root.glob(pattern)
    }
    problems = list(_strays(root))
    for assignment in [find_assignment(id) for id in only] or assignments().values():
        try:
            problems += _build_one(assignment, root, public, check)
        except InputError as error:
            problems.append(str(error))
    return problems
