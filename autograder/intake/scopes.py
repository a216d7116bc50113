"""Python's scope rules: which names in a piece of code are global."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ALWAYS = (0, 0)


@dataclass(frozen=True, eq=False)
class Scope:
    parent: "Scope | None" = None
    names: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Its own names, with the position from which each hides a global. That varies in a class."""
    declared_global: frozenset[str] = frozenset()
    parameters: frozenset[str] = frozenset()
    is_class: bool = False
    deferred: bool = False
    """Inside a function's body, which runs when it is called, not when it is defined."""

    def owner(self, name: str, at: ast.AST | None = None) -> "Scope | None":
        """The scope to which the name belongs at that node, or None if it is global."""
        position = (getattr(at, "lineno", 1 << 30), getattr(at, "col_offset", 0))
        scope: Scope | None = self
        while scope is not None and name not in scope.declared_global:
            visible = scope is self or not scope.is_class
            if visible and name in scope.names and scope.names[name] <= position:
                return scope
            scope = scope.parent
        return None


def walk(roots: Iterable[ast.AST]) -> Iterator[tuple[ast.AST, Scope]]:
    """Every node in source order, with its scope. It uses no recursion, so depth is no danger."""
    module = Scope()
    stack = [(root, module) for root in roots][::-1]
    while stack:
        node, scope = stack.pop()
        yield node, scope
        stack += reversed(_children(node, scope))


def bound_by(node: ast.AST) -> str | None:
    """The name that this very node binds or deletes."""
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return node.id
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.alias() if node.name != "*":
            return node.asname or node.name.partition(".")[0]
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
    return None


def _children(node: ast.AST, scope: Scope) -> list[tuple[ast.AST, Scope]]:
    if isinstance(node, ast.Name | ast.Constant):
        return []
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.AnnAssign) and node.value is None:
        return [(node.annotation, scope)]
    if isinstance(node, FUNCTIONS):
        body: list[ast.AST] = [*node.body] if isinstance(node.body, list) else [node.body]
        inner = _function_scope(node.args, body, scope)
    elif isinstance(node, ast.ClassDef):
        body = [*node.body]
        inner = _class_scope(node.body, scope)
    elif isinstance(node, COMPREHENSIONS):
        first, *others = node.generators
        names = _bound_in(loop.target for loop in node.generators)
        inner = Scope(scope, dict.fromkeys(names, _ALWAYS), deferred=scope.deferred)
        results = [child for child in children if not isinstance(child, ast.comprehension)]
        body = [first.target, *first.ifs, *others, *results]
        children = [first.iter]
    else:
        return [(child, scope) for child in children]
    inside = set(map(id, body))
    outside = [(child, scope) for child in children if id(child) not in inside]
    return outside + [(child, inner) for child in body]


def _function_scope(arguments: ast.arguments, body: list[ast.AST], parent: Scope) -> Scope:
    parameters = frozenset(a.arg for a in ast.iter_child_nodes(arguments) if isinstance(a, ast.arg))
    nodes = list(_same_scope(body))
    declared = frozenset(n for node in nodes if isinstance(node, ast.Global) for n in node.names)
    outer = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
    names = {name for node in nodes if (name := bound_by(node))} - outer | parameters
    return Scope(parent, dict.fromkeys(names, _ALWAYS), declared, parameters, deferred=True)


def _class_scope(body: list[ast.stmt], parent: Scope) -> Scope:
    names: dict[str, tuple[int, int]] = {}
    for statement in body:
        start = (statement.lineno, statement.col_offset)
        if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
            start = (statement.end_lineno or 0, statement.end_col_offset or 0)  # `rate = rate`
        for name in _bound_in([statement]):
            names.setdefault(name, start)
    return Scope(parent, names, is_class=True, deferred=parent.deferred)


def _bound_in(roots: Iterable[ast.AST]) -> set[str]:
    return {name for node in _same_scope(roots) if (name := bound_by(node))}


def _same_scope(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    stack = list(roots)
    while stack:
        yield (node := stack.pop())
        if isinstance(node, ast.comprehension):
            stack += [node.iter, *node.ifs]
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Name, ast.Constant)):
            stack += ast.iter_child_nodes(node)
