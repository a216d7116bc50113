"""A code cell as a list of top-level statements, each with its effects."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from autograder.intake.effects import Effects, effects_of
from autograder.intake.magics import plain_python

_FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


@dataclass(frozen=True, eq=False)
class Step:
    source: str
    cell: int
    line: int
    effects: Effects
    node: ast.stmt | None = None
    error: str = ""
    """Set on the one step that stands for a cell that does not compile. Its effects are a guess."""

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)


def steps_of(source: str, cell: int) -> list[Step]:
    # Old escapes such as "\d" would otherwise print warnings from the grader's own process.
    with warnings.catch_warnings(action="ignore"):
        text = plain_python(source)
        try:
            return list(_steps(text, cell))
        except SyntaxError as error:
            line, cause = error.lineno or 1, f"{type(error).__name__}: {error.msg}"
        except ValueError as error:
            line, cause = 1, f"SyntaxError: {error}"
        except (RecursionError, MemoryError):
            line, cause = 1, "the code is too deeply nested"
    return [unreadable(text, cell, line, cause)]


def unreadable(source: str, cell: int, line: int, cause: str) -> Step:
    """Stands for a cell that cannot run, with the names that it looks meant to define."""
    names = set()
    for text in re.findall(r"(?m)^\w.{0,200}", source):
        if found := re.match(r"(?:async +)?(?:def|class) +(\w+)|(?!if|while)\w+ +(\w+) *\(", text):
            names.add(found[1] or found[2])
        elif found := re.match(r"(?:from +\S+ +)?import +(.*)", text):
            for clause in found[1].split("#")[0].split(","):
                names.update(re.findall(r"\w+", clause.split(" as ")[-1])[:1])
        elif found := re.match(r"(\w[\w, ]*)(?::[^=]*)?=(?!=)", text):
            names.update(re.findall(r"\w+", found[1]))
    error = f"Cell {cell}, line {line}: {cause[:300]}"
    return Step(source, cell, line, Effects(may_bind=names), error=error)


def _steps(text: str, cell: int) -> Iterator[Step]:
    lines = text.encode().split(b"\n")
    for node in compile(text, "<cell>", "exec", _FLAGS | ast.PyCF_ONLY_AST, True).body:
        # Some errors, such as `return` outside a function, only show after parsing.
        compile(ast.Module([node], []), "<cell>", "exec", _FLAGS, dont_inherit=True)
        if isinstance(node, ast.Import) and len(node.names) > 1:
            # One missing module, such as google.colab, must not take its neighbours with it.
            for alias in node.names:
                part = ast.Import([alias])
                yield Step(ast.unparse(part), cell, node.lineno, effects_of(part), part)
        elif not _does_nothing(node):
            first, source = _extent(node, lines)
            yield Step(source, cell, first, effects_of(node), node)


def _does_nothing(node: ast.stmt) -> bool:
    constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return constant or isinstance(node, ast.Pass)


def _extent(node: ast.stmt, lines: list[bytes]) -> tuple[int, str]:
    first, last = node.lineno, node.end_lineno or node.lineno
    start, end = node.col_offset, node.end_col_offset
    if decorators := getattr(node, "decorator_list", None):
        first = decorators[0].lineno
        while first > 1 and not lines[first - 1].lstrip().startswith(b"@"):
            first -= 1
    if first == last:
        return first, lines[first - 1][start:end].decode()
    pieces = [lines[first - 1][start:], *lines[first : last - 1], lines[last - 1][:end]]
    return first, b"\n".join(pieces).decode()
