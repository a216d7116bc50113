"""Excerpts from the installed source of a library, found by name so that they can't go stale."""

import ast
import textwrap
from importlib.util import find_spec
from pathlib import Path

from IPython.display import Markdown, display


def _installed(file: str) -> Path:
    package, _, inside = file.partition("/")
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise LookupError(f"{package} is not installed, so {file} can't be quoted")
    return Path(spec.origin).parent / inside


def _definition(scope: ast.AST, name: str) -> ast.FunctionDef | ast.ClassDef:
    first, _, rest = name.partition(".")
    for node in ast.walk(scope):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == first:
            return _definition(node, rest) if rest else node
    raise LookupError(f"the source no longer defines {first}")


def _line_with(anchor: str, lines: list[str], numbers: list[int]) -> int:
    for number in numbers:
        if anchor in lines[number - 1]:
            return number
    raise LookupError(f"the source no longer has a line with {anchor!r} there")


def quote(source: str, name: str, start: str | None, end: str | None) -> tuple[int, str]:
    """Return the first line number and the text of a definition or a part, less its docstring."""
    lines = source.splitlines()
    node = _definition(ast.parse(source), name)
    docstring = range(0)
    if ast.get_docstring(node):
        docstring = range(node.body[0].lineno, (node.body[0].end_lineno or 0) + 1)
    numbers = [n for n in range(node.lineno, (node.end_lineno or 0) + 1) if n not in docstring]
    if start:
        numbers = numbers[numbers.index(_line_with(start, lines, numbers)) :]
    if end:
        numbers = numbers[: numbers.index(_line_with(end, lines, numbers)) + 1]
    return numbers[0], textwrap.dedent("\n".join(lines[n - 1] for n in numbers))


def excerpt(file: str, name: str, start: str | None = None, end: str | None = None) -> None:
    """Show `name` (`Class.method`) from `file` (`keras/src/...py`), without importing it.

    `start` and `end` are text on the first and last line to show. Anything that is not found
    raises `LookupError`, which fails the build.
    """
    line, code = quote(_installed(file).read_text(encoding="utf-8"), name, start, end)
    origin = f"From `{name}` in `{file}`, line {line}"
    display(Markdown(f"````python\n{code}\n````\n\n<small>{origin}</small>"))
