"""From a submitted notebook to the cells that are run, its tests, and its unchanged starters."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from autograder.notebooks.records import CHECK_PREFIX, Handout, Notebook, grade_id, is_setup
from autograder.notebooks.sameness import Shape, Statement, bound_by, root_of, statements


@dataclass(frozen=True)
class Starters:
    """Tells an answer that is still the handout's starter from one that a student has worked on."""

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
        """Tell whether these cells, in order, leave the starter and all that it uses as given."""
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
        """Find the names that a statement binds, and an object whose method it calls."""
        node = statement.node
        if isinstance(node, ast.Import | ast.ImportFrom):
            return bound_by(node) - self.modules
        called = node.value if isinstance(node, ast.Expr) else None
        if isinstance(called, ast.Call) and isinstance(called.func, ast.Attribute):
            return {root_of(called)} - self.modules
        return bound_by(node)


@dataclass(frozen=True)
class Cell:
    number: int
    """Counted from 1 over all cells of the notebook; 0 for the handout's own set-up."""
    source: str
    given: bool = False
    """It is the handout's, unchanged, and no answer cell."""


@dataclass(frozen=True)
class Program:
    """A notebook's code, in the order of Run All."""

    cells: tuple[Cell, ...]
    defines: Mapping[str, str]
    """Task id -> the name that its answer defines."""
    tests: Mapping[str, int] = field(default_factory=dict)
    """Task id -> the index in `cells` of its test cell, unless that was deleted."""
    starters: Starters | None = None
    """Without them, no answer counts as the unchanged starter."""

    def up_to(self, task: str) -> "Program":
        """Cut the program after a task's test. Nothing later may define that task's answer."""
        test = self.tests[task]
        return Program(self.cells[: test + 1], {task: self.defines[task]}, {task: test})


def program_of(notebook: Notebook, handout: Handout) -> tuple[Program, list[str]]:
    """List the cells to run, and give warnings.

    The handout's set-up comes first, even if the student deleted or broke it.
    """
    original = handout.notebooks[handout.assignment]
    starters = Starters.of(original, handout.defines)
    setup = [cell.source for cell in original.cells if is_setup(cell)]
    given = {c.source for c in original.cells if grade_id(c) not in handout.defines}
    revived = dict(_retyped_answers(notebook, handout, starters))
    cells = [Cell(0, source, given=True) for source in setup]
    marked: dict[str, int] = {}
    called: dict[str, int] = {}
    for number, cell in enumerate(notebook.cells, 1):
        source = revived.get(number, cell.source if cell.cell_type == "code" else "")
        if not source.strip() or (source in setup and len(cells) == len(setup)):
            continue
        if grade_id(cell).startswith(CHECK_PREFIX):
            marked[grade_id(cell).removeprefix(CHECK_PREFIX)] = len(cells)
        # Without metadata, the handout's own cell is a better sign than a call that was added.
        for task in check_calls(source):
            if source in given or task not in called or not cells[called[task]].given:
                called[task] = len(cells)
        cells.append(Cell(number, source, source in given))
    warnings = [f"Cell {number} is not a code cell, but was run as one." for number in revived]
    return Program(tuple(cells), handout.defines, called | marked, starters), warnings


def check_calls(source: str) -> dict[str, dict[str, Any]]:
    """Find the tasks that a cell checks, with the points and targets that it passes for each."""
    calls = {}
    for node, _ in (statements(source) or ()) if "check" in source else ():
        call = getattr(node, "value", None)
        if isinstance(call, ast.Call) and call.args and root_of(call) == "check":
            with suppress(ValueError, TypeError):
                options = {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
                calls[str(ast.literal_eval(call.args[0]))] = options
    return calls


def definition_of(name: str) -> re.Pattern[str]:
    """Make a pattern for a line that defines `name`, even in a cell that can't be parsed."""
    return re.compile(rf"^([ \t]*(def|class) +{name}\b|{name} *=)", re.MULTILINE)


def named_files(notebook: Notebook, files: Mapping[str, Path]) -> dict[str, Path]:
    """Pick the files beside a notebook that its code names, itself or through one of them."""

    def words(texts: Iterable[str]) -> set[str]:
        return {word for text in texts for word in re.findall(r"\w+", text)}

    named: dict[str, Path] = {}
    known = words(cell.source for cell in notebook.cells if cell.cell_type == "code")
    while True:
        new = {
            name: path
            for name, path in files.items()
            if name not in named and words([PurePosixPath(name.partition("/")[0]).stem]) <= known
        }
        if not new:
            return named
        named |= new
        code = (path for name, path in new.items() if name.endswith((".py", ".ipynb")))
        known |= words(path.read_text("utf-8", "replace") for path in code if path.is_file())


def _retyped_answers(
    notebook: Notebook, handout: Handout, starters: Starters
) -> Iterator[tuple[int, str]]:
    """Find text cells that hold an answer which no code cell gives."""
    prose = {c.source for c in handout.notebooks[handout.assignment].cells if c.cell_type != "code"}
    for task, name in handout.defines.items():
        defining = [
            (number, cell)
            for number, cell in enumerate(notebook.cells, 1)
            if cell.source not in prose and definition_of(name).search(cell.source)
        ]
        code = [cell.source for _, cell in defining if cell.cell_type == "code"]
        if not code or starters.is_untouched(task, code):
            for number, cell in defining:
                source = re.sub(r"(?m)^```\w* *$", "", cell.source)
                if cell.cell_type != "code" and (grade_id(cell) == task or statements(source)):
                    yield number, source
