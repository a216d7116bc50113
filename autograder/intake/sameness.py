"""A form of a statement that comments, docstrings, layout and local names do not change."""

import ast
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from autograder.intake.scopes import FUNCTIONS, Scope, walk
from autograder.intake.steps import Step

_NAMED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ExceptHandler, ast.ClassDef)

Shape = tuple[object, ...]
_SHAPES: WeakKeyDictionary[Step, dict[bool, Shape]] = WeakKeyDictionary()


def shape(step: Step, *, rename: bool = True) -> Shape:
    """Equal for statements that mean the same. Without `rename`, local names count too."""
    known = _SHAPES.setdefault(step, {})
    if rename not in known:
        known[rename] = tuple(_tokens(step.node, rename)) if step.node else (step.source,)
    return known[rename]


def _tokens(statement: ast.stmt, rename: bool) -> Iterator[object]:
    numbers: dict[tuple[Scope, str], int] = {}
    parameters: dict[int, list[str]] = {}
    skipped: set[int] = set()

    def spelling(name: str, scope: Scope) -> object:
        owner = scope.owner(name)
        if not rename or owner is None or owner.is_class:
            return name
        return numbers.setdefault((owner, name), len(numbers))

    for node, scope in walk([statement]):
        if id(node) in skipped:
            continue
        if isinstance(node, ast.Expr) and _is_text(node):
            skipped.add(id(node.value))
            continue
        # A function's parameters are numbered as its body begins, so that their order counts.
        for name in parameters.pop(id(node), ()):
            spelling(name, scope)
        yield type(node).__name__
        if isinstance(node, FUNCTIONS):
            body = node.body if isinstance(node.body, list) else [node.body]
            first = next((part for part in body if not _is_text(part)), None)
            children = ast.iter_child_nodes(node.args)
            parameters[id(first)] = [a.arg for a in children if isinstance(a, ast.arg)]
        for field, value in ast.iter_fields(node):
            if (isinstance(node, ast.Name) and field == "id") or (
                isinstance(node, _NAMED) and field == "name" and value
            ):
                yield spelling(value, scope)
            elif isinstance(node, ast.Nonlocal):
                yield from (spelling(name, scope) for name in value)
            elif isinstance(value, list):
                yield tuple(
                    v if isinstance(v, str) else v is None for v in value if not _is_text(v)
                )
            elif isinstance(value, ast.AST):
                yield field
            elif field != "kind" and not (rename and isinstance(node, ast.arg)):
                yield type(value).__name__, value


def _is_text(node: object) -> bool:
    return (
        isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    )
