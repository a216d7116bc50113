"""What one top-level statement reads and changes among a notebook's global names."""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from autograder.intake.scopes import Scope, bound_by, walk

_MUTATORS = re.compile(
    r"append(left)?|extend(left)?|insert|remove|pop(item|left)?|clear|sort|reverse|update"
    r"|setdefault|add|discard|fill|assign(_add|_sub)?|__(set|del)(item|attr)__"
)
_SETTERS = re.compile(r"(experimental_)?(set|enable|disable|register)(_\w+)?|seed|update")
_MUTATING_FUNCTIONS = {"setattr", "delattr", "shuffle", "heappush", "heapify", "copyto", "setitem"}


@dataclass
class Effects:
    binds: set[str] = field(default_factory=set)
    """Bound or deleted on every path through the statement."""
    may_bind: set[str] = field(default_factory=set)
    """On some path. It includes `binds`."""
    imports: set[str] = field(default_factory=set)
    star_import: bool = False
    aliases: dict[str, set[str]] = field(default_factory=dict)
    """`a = b.c` makes a change to `a` a change to `b`."""
    reads: set[str] = field(default_factory=set)
    """Read as it runs, before it has bound them itself."""
    changes: set[str] = field(default_factory=set)
    """`x[k] = v`, `x.a = v`, `x.append(v)`."""
    may_change: set[str] = field(default_factory=set)
    """`x.method()` with the result unused."""
    configures: set[str] = field(default_factory=set)
    """The changes that would count as a setting if the name were a library."""
    calls: set[str] = field(default_factory=set)
    """The last name of each thing it calls."""
    arguments: dict[str, set[str]] = field(default_factory=dict)
    """Global function -> the globals passed to it."""
    body_reads: set[str] = field(default_factory=set)
    """Read by the functions it defines, whenever they are called."""
    body_changes: set[str] = field(default_factory=set)
    body_changes_arguments: bool = False


def effects_of(statement: ast.stmt) -> Effects:
    reader = _Reader()
    reader.effects.binds = reader.block([statement])
    reader.effects.body_changes -= reader.effects.binds
    return reader.effects


class _Reader:
    def __init__(self) -> None:
        self.effects = Effects()
        self._bound: list[set[str]] = []

    def block(
        self, statements: Sequence[ast.stmt], header: Sequence[ast.AST | None] = (), own: str = ""
    ) -> set[str]:
        """Records a block's effects, and returns the names that it is sure to bind."""
        bound = {own} if own else set()
        self._bound.append(bound)
        bound |= self._scan(header)
        for statement in statements:
            bound |= self._statement(statement)
        self._bound.pop()
        return bound - {own}

    def _statement(self, node: ast.stmt) -> set[str]:
        match node:
            case ast.If():
                self._scan([node.test])
                return self.block(node.body) & self.block(node.orelse)
            case ast.For() | ast.AsyncFor():
                self._scan([node.iter])
                self._alias(node.target, node.iter)
                self.block(node.body, [node.target])
                self.block(node.orelse)
            case ast.While():
                self.block(node.body, [node.test])
                self.block(node.orelse)
            case ast.With() | ast.AsyncWith():
                return self.block(node.body, node.items)
            case ast.Try() | ast.TryStar():
                bound = self.block(node.body + node.orelse)
                for handler in node.handlers:
                    bound &= self.block(handler.body, [handler.type], handler.name or "")
                return bound | self.block(node.finalbody)
            case ast.Match():
                self._scan([node.subject])
                for case in node.cases:
                    self.block(case.body, [case.pattern, case.guard])
            case ast.Assign() | ast.AnnAssign() if node.value is not None:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self._alias(target, node.value)
                return self._scan([node])
            case _:
                return self._scan([node])
        return set()

    def _alias(self, target: ast.expr, value: ast.expr) -> None:
        values = value.elts if isinstance(value, ast.Tuple | ast.List) else [value]
        if isinstance(target, ast.Name):
            roots = {root.id for item in values if (root := _root(item))}
            self.effects.aliases.setdefault(target.id, set()).update(roots)

    def _scan(self, roots: Iterable[ast.AST | None]) -> set[str]:
        bound: set[str] = set()
        for node, scope in walk(root for root in roots if root is not None):
            if (name := bound_by(node)) and scope.owner(name) is None:
                (self.effects.body_changes if scope.deferred else bound).add(name)
                if isinstance(node, ast.alias) and not scope.deferred:
                    self.effects.imports.add(name)
            self._note(node, scope)
        self.effects.may_bind |= bound
        return bound

    def _note(self, node: ast.AST, scope: Scope) -> None:
        match node:
            case ast.Name(ctx=ast.Load() | ast.Del()):
                self._read(node, scope)
            case ast.AugAssign(target=ast.Name() as target):
                self._read(target, scope)
            case (
                ast.Attribute(ctx=ast.Store() | ast.Del())
                | ast.Subscript(ctx=ast.Store() | ast.Del())
            ):
                self._change(node, scope, self.effects.changes, self.effects.configures)
            case ast.Expr(value=ast.Call(func=ast.Attribute() as method)) if not scope.deferred:
                self._change(method, scope, self.effects.may_change)
            case ast.Call():
                self._call(node.func, node.args + [k.value for k in node.keywords], scope)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() if not scope.deferred:
                for decorator in node.decorator_list:
                    self._call(decorator, [], scope)
                    called = decorator.func if isinstance(decorator, ast.Call) else decorator
                    if isinstance(called, ast.Attribute):  # `@area.register`
                        self._change(called, scope, self.effects.may_change)
                if isinstance(node, ast.ClassDef) and node.bases:
                    self.effects.calls.add("__init_subclass__")
            case ast.alias(name="*"):
                self.effects.star_import = True

    def _read(self, name: ast.Name, scope: Scope) -> None:
        if scope.owner(name.id, name) is not None:
            return
        if scope.deferred:
            self.effects.body_reads.add(name.id)
        elif not any(name.id in bound for bound in self._bound):
            self.effects.reads.add(name.id)

    def _call(self, function: ast.expr, arguments: list[ast.expr], scope: Scope) -> None:
        effects = self.effects
        name = getattr(function, "attr", None) or getattr(function, "id", "")
        if name in _MUTATING_FUNCTIONS and arguments:
            self._change(arguments[0], scope, effects.changes, effects.configures)
        if isinstance(function, ast.Attribute):
            if _MUTATORS.fullmatch(name):
                self._change(function, scope, effects.changes)
            if _SETTERS.fullmatch(name):
                self._change(function, scope, effects.configures)
        if not scope.deferred:
            effects.calls.add(name)
            passed = {root.id for argument in arguments if (root := _root(argument))}
            if callee := _root(function):
                effects.arguments.setdefault(callee.id, set()).update(passed)

    def _change(self, target: ast.expr, scope: Scope, *kinds: set[str]) -> None:
        if (root := _root(target)) is None:
            return
        if (owner := scope.owner(root.id, root)) is not None:
            if root.id in owner.parameters and root.id not in ("self", "cls"):
                self.effects.body_changes_arguments = True
        elif scope.deferred:
            self.effects.body_changes.add(root.id)
        else:
            for kind in kinds:
                kind.add(root.id)


def _root(node: ast.expr) -> ast.Name | None:
    """The `a` of `a.b[0].c`, and of `a.setdefault(k, []).append`."""
    for _ in range(50):
        match node:
            case ast.Attribute() | ast.Subscript() | ast.Starred():
                node = node.value
            case ast.Call(func=ast.Attribute(attr="get" | "setdefault" | "values" | "items")):
                node = node.func
            case _:
                break
    return node if isinstance(node, ast.Name) else None
