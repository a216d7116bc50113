"""Comparing code and notebooks, whatever their comments, annotations, layout and local names.

A shape serves only to compare, and stored digests depend on it. What a cell does is found by
running it.
"""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from autograder import limits
from autograder.notebooks.records import Handout, Notebook, grade_id, is_answer
from autograder.trees import digest

Shape = tuple[object, ...]
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IGNORED_FIELDS = ("annotation", "returns", "type_comment", "kind", "ctx")
_MAGIC_LINE = re.compile(
    r"^([ \t]*(?:\w[\w, ]{0,80}= *)?)(?:(?:%%?[a-z]|!(?!=)|\?).*|[\w.]+\?\??$)", re.MULTILINE
)


class Global(NamedTuple):
    """In a shape, a name that is not local to a function."""

    name: str


class Statement(NamedTuple):
    node: ast.stmt
    shape: Shape

    @property
    def globals(self) -> set[str]:
        return {token.name for token in self.shape if isinstance(token, Global)}


def statements(source: str) -> list[Statement] | None:
    """Parse a cell's top-level statements, without its magics. Return None if that fails."""
    if len(source) > limits.COMPARED_CHARACTERS:
        return None
    try:
        # Old escapes such as "\d" would otherwise print warnings from the grader's own process.
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(textwrap.dedent(_MAGIC_LINE.sub(r"\1None", source))).body
        return [Statement(node, shape(node)) for node in body if not _does_nothing(node)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def shape(node: ast.AST) -> Shape:
    return tuple(_tokens(node, {}))


def code_shape(source: str) -> Shape:
    """Compute the shape of a whole cell or file, with its magics."""
    found = statements(source)
    if found is None:
        return (source.strip(),)
    magics = (line[0].strip() for line in _MAGIC_LINE.finditer(source))
    return (*magics, *(statement.shape for statement in found))


def bound_by(node: ast.AST) -> set[str]:
    """Find the names that a top-level statement assigns, or whose attributes or items it does."""
    names, pending = set(), [node]
    for part in pending:
        if isinstance(part, _DEFINITIONS):
            names.add(part.name)
        elif isinstance(part, ast.alias):
            names.add((part.asname or part.name).partition(".")[0])
        elif isinstance(getattr(part, "ctx", None), ast.Store | ast.Del) and root_of(part):
            names.add(root_of(part))
        else:
            pending += ast.iter_child_nodes(part)
    return names


def root_of(node: Any) -> str:
    """Find the name that an expression starts from: `a`, for `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.Expr):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _does_nothing(node: object) -> bool:
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def _locals_of(function: ast.AST) -> Iterator[str]:
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, _DEFINITIONS) and node is not function:
            yield node.name


def _tokens(node: Any, local: Mapping[str, int]) -> Iterator[object]:
    if isinstance(node, list):
        for item in node:
            if not _does_nothing(item):
                yield from _tokens(item, local)
        return
    if not isinstance(node, ast.AST):
        yield repr(node)
        return
    if isinstance(node, ast.Constant):
        yield "Constant", repr(node.value)
        return
    yield type(node).__name__
    own = next((f for f in ("id", "arg", "name") if hasattr(node, f)), "")
    if isinstance(node, (ast.Name, ast.arg, *_DEFINITIONS)):
        yield local.get(getattr(node, own), Global(getattr(node, own)))
    else:
        own = ""
    if isinstance(node, _FUNCTIONS) and not local:
        local = {name: number for number, name in enumerate(dict.fromkeys(_locals_of(node)))}
    # Empty fields are left out, since each version of Python adds some.
    for field, value in ast.iter_fields(node):
        if field not in (own, *_IGNORED_FIELDS) and value is not None and value != []:
            yield f"{field}("
            yield from _tokens(value, local)
            yield ")"


@dataclass(frozen=True)
class WorkDigests:
    """What a student has added to a handout: for telling attempts apart."""

    everything: str
    answers: str
    """Without statements that define nothing, such as a `print`. Empty for a blank handout."""
    size: int
    """How many cells hold answers."""


def work_in(notebook: Notebook, handout: Handout, name: str) -> WorkDigests:
    """Compare a notebook with the handout's notebook of that name."""
    original = handout.notebooks[name].cells
    given = {cell.source.strip() for cell in original}
    given_code = {
        s.shape for c in original if c.cell_type == "code" for s in statements(c.source) or ()
    }
    questions = {grade_id(c) for c in original if is_answer(c)}
    everything: list[object] = []
    answers: list[object] = []
    for cell in notebook.cells:
        text = cell.source.strip()
        is_code = cell.cell_type == "code"
        everything.append(
            (code_shape(text) if is_code and handout.defines else text, cell.get("attachments"))
        )
        if not text or text in given:
            continue
        found = statements(text) if is_code and handout.defines else None
        if found is None:
            # New prose in a timed assignment may be a later handout's wording, and no answer.
            if is_code or not handout.defines or grade_id(cell) in questions:
                answers.append(text)
            continue
        own = [s.shape for s in found if s.shape not in given_code and bound_by(s.node)]
        if own:
            answers.append(own)
    return WorkDigests(digest(everything), digest(answers) if answers else "", len(answers))
