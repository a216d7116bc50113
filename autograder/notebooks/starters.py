"""Telling an answer that is still the handout's starter from one that a student has worked on."""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from autograder.notebooks.records import Notebook, grade_id, is_setup
from autograder.notebooks.sameness import Shape, Statement, bound_by, root_of, statements


@dataclass(frozen=True)
class Starters:
    given: frozenset[Shape]
    """Every statement of the handout."""
    modules: frozenset[str]
    """The names that it imports."""
    own: Mapping[str, frozenset[Shape]]
    """By task: the statements of its starter that bind a name."""
    uses: Mapping[str, frozenset[str]]
    """By task: the global names in its starter and in the given code that this calls."""

    @classmethod
    def of(cls, handout: Notebook, tasks: Iterable[str]) -> "Starters":
        code = [(c, statements(c.source) or []) for c in handout.cells if c.cell_type == "code"]
        everything = [statement for _, found in code for statement in found]
        setup = [statement for cell, found in code if is_setup(cell) for statement in found]
        imports = (s.node for s in everything if isinstance(s.node, ast.Import | ast.ImportFrom))
        own, uses = {}, {}
        for task in tasks:
            starter = [s for cell, found in code if grade_id(cell) == task for s in found]
            names = {name for statement in starter for name in statement.globals}
            for statement in reversed(setup):
                if bound_by(statement.node) & names:
                    names |= statement.globals
            own[task] = frozenset(s.shape for s in starter if bound_by(s.node))
            uses[task] = frozenset(names)
        modules = frozenset(name for node in imports for name in bound_by(node))
        return cls(frozenset(statement.shape for statement in everything), modules, own, uses)

    def is_untouched(self, task: str, sources: Iterable[str]) -> bool:
        """Whether these cells, run in order, leave the starter and all that it uses as given."""
        seen: set[Shape] = set()
        changed: set[str] = set()
        for statement in (s for source in sources for s in statements(source) or ()):
            if statement.shape in self.given:
                seen.add(statement.shape)
                changed -= bound_by(statement.node)
            else:
                changed |= self.changed_by(statement)
        return bool(self.own[task]) and self.own[task] <= seen and not changed & self.uses[task]

    def changed_by(self, statement: Statement) -> set[str]:
        """The names that a statement binds, and an object whose method it calls."""
        node = statement.node
        if isinstance(node, ast.Import | ast.ImportFrom):
            return bound_by(node) - self.modules
        called = node.value if isinstance(node, ast.Expr) else None
        if isinstance(called, ast.Call) and isinstance(called.func, ast.Attribute):
            return {root_of(called)} - self.modules
        return bound_by(node)
