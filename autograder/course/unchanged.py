"""Whether two attempts have the same code for a task, so that one result serves both.

Otherwise a new comment would buy a new timing, and the luckiest one would count.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from autograder.course.attempts import SECRET
from autograder.notebooks.program import Program, definition_of
from autograder.notebooks.sameness import Statement, bound_by, code_shape, statements
from autograder.results import TaskResult
from autograder.trees import digest

_CELLS_REMEMBERED = 128
"""Most cells are the handout's, or are as in the student's last attempt."""
_FINDS_ANY_NAME = {"globals", "vars", "eval", "exec", "__main__", "get_ipython"}


@dataclass(frozen=True)
class CodeDigests:
    whole: str
    """Of all the code and files, without comments, docstrings and layout."""
    by_task: Mapping[str, str]
    """Of that, without the definitions that the task's answer can't reach, or local names."""

    @classmethod
    def of(cls, program: Program, files: Mapping[str, bytes]) -> "CodeDigests":
        beside = [
            (name, _exactly(content.decode(errors="replace")) if name.endswith(".py") else content)
            for name, content in sorted(files.items())
            if name != SECRET
        ]
        cells = [(_exactly(cell.source), cell.given) for cell in program.cells]
        tests = {task: sum(bool(c) for c, _ in cells[:at]) for task, at in program.tests.items()}
        whole = digest([code for code, _ in cells if code], tests, beside)
        by_task = {task: digest(list(_reached(program, task)), beside) for task in program.defines}
        return cls(whole, by_task)

    def shares(self, other: "CodeDigests", result: TaskResult) -> bool:
        """Any statement may be why an answer failed, so a wrong one needs all to be the same."""
        if result.correct and result.failure != "untouched":
            return self.by_task[result.id] == other.by_task[result.id]
        return self.whole == other.whole


@lru_cache(_CELLS_REMEMBERED)
def _magics(source: str) -> list[str]:
    """A cell's magic lines, or all its text if it can't be parsed."""
    return [part for part in code_shape(source) if isinstance(part, str)]


@lru_cache(_CELLS_REMEMBERED)
def _exactly(source: str) -> list[str]:
    found = statements(source) or []
    for node in (node for statement in found for node in ast.walk(statement.node)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    try:
        return [*_magics(source), *(ast.dump(statement.node) for statement in found)]
    except RecursionError:
        return [source]


def _reached(program: Program, task: str) -> Iterator[object]:
    """The statements that can matter to one task, in their order."""
    answer = program.defines[task]
    mentions = [at for at, c in enumerate(program.cells) if definition_of(answer).search(c.source)]
    last = max([program.tests.get(task, len(program.cells)), *mentions])
    names, waiting = {answer}, {}
    kept: dict[tuple[int, int], object] = {}
    for at, cell in enumerate(program.cells):
        magics = [] if cell.given else _magics(cell.source)
        if magics and at <= last:
            kept[at, -1] = tuple(magics)
            names |= set(re.findall(r"\w+", cell.source))
        for index, statement in enumerate(statements(cell.source) or []):
            acts = at <= last and not cell.given and (bool(magics) or _acts(statement.node))
            waiting[at, index] = statement, acts
    while found := [
        place
        for place, (statement, acts) in waiting.items()
        if acts or names & (bound_by(statement.node) | _FINDS_ANY_NAME)
    ]:
        for place in found:
            statement, _ = waiting.pop(place)
            kept[place] = statement.shape, _parameters(statement)
            names |= {node.id for node in ast.walk(statement.node) if isinstance(node, ast.Name)}
            names |= {word for token in statement.shape for word in re.findall(r"\w+", str(token))}
    return (kept[place] for place in sorted(kept))


def _acts(node: ast.stmt) -> bool:
    """Whether running it can do more than define a name, or print a constant."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return False
    if not isinstance(node, ast.Expr | ast.Assign):
        return True
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return any(isinstance(name.ctx, ast.Load) and name.id != "print" for name in names)


def _parameters(statement: Statement) -> list[str]:
    """A call can name these, so they are no local names."""
    return [node.arg for node in ast.walk(statement.node) if isinstance(node, ast.arg)]
