"""From a notebook to one small program per task."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from autograder import limits
from autograder.intake.records import Handout, Notebook, Program, Statement
from autograder.intake.sameness import Shape, shape
from autograder.intake.slicing import Flow, Slice, TooTangledError
from autograder.intake.steps import Step, steps_of, unreadable
from autograder.notebooks.reading import grade_id
from autograder.notebooks.structure import structure_warnings

_CHECK = "check"
_MOST_WARNINGS = 20


@dataclass(frozen=True)
class _Cell:
    source: str
    grade_id: str = ""
    is_code: bool = True


@dataclass(frozen=True)
class _Original:
    """What is the same for a whole class."""

    defines: Mapping[str, str]
    setup: Sequence[Step]
    setup_shapes: frozenset[Shape]
    prose: frozenset[str]
    starter_definitions: frozenset[Shape] = frozenset()
    starters: Mapping[str, tuple[Shape, ...]] | None = None


def programs(notebook: Notebook, handout: Handout) -> tuple[dict[str, Program], tuple[str, ...]]:
    """Each task's program, and warnings. `notebook` comes from `read_notebook`."""
    reading = _Reading(_cells(notebook), _original(handout))
    found = {task: reading.program(task) for task in handout.defines}
    warnings = [w for o in handout.notebooks.values() for w in structure_warnings(notebook, o)]
    return found, tuple(dict.fromkeys(warnings + reading.warnings))[:_MOST_WARNINGS]


def program_from_cells(sources: Sequence[str], handout: Handout, task_id: str) -> Program:
    """One task's program from code cells in the order they ran, transformed by IPython or not."""
    return _Reading([_Cell(source) for source in sources], _original(handout)).program(task_id)


def is_setup(cell_id: str) -> bool:
    return cell_id == "setup" or cell_id.startswith("setup_")


def _cells(notebook: Notebook) -> tuple[_Cell, ...]:
    return tuple(
        _Cell("".join(cell["source"]), grade_id(cell), cell["cell_type"] == "code")
        for cell in notebook["cells"]
    )


def _original(handout: Handout) -> _Original:
    cells = tuple(cell for notebook in handout.notebooks.values() for cell in _cells(notebook))
    return _read_original(cells, tuple(handout.defines.items()))


@lru_cache(maxsize=32)
def _read_original(cells: tuple[_Cell, ...], defines: tuple[tuple[str, str], ...]) -> _Original:
    given = (cell for cell in cells if cell.is_code and is_setup(cell.grade_id))
    setup = [step for cell in given for step in steps_of(cell.source, 0)]
    original = _Original(
        defines=dict(defines),
        setup=setup,
        setup_shapes=frozenset(shape(step, rename=False) for step in setup),
        prose=frozenset(cell.source for cell in cells if not cell.is_code),
    )
    reading = _Reading(cells, original)
    definitions = (position for _, name in defines for position in reading.flow.definitions(name))
    return replace(
        original,
        starter_definitions=frozenset(shape(reading.steps[position]) for position in definitions),
        starters={task: reading.essence(reading.slice(task)) for task, _ in defines},
    )


class _Reading:
    """One notebook's statements, after the handout's set-up."""

    def __init__(self, cells: Sequence[_Cell], original: _Original) -> None:
        self.warnings: list[str] = []
        self._cells = dict(enumerate(cells, 1))
        self._original = original
        self._defines = original.defines
        self._characters_left, self._lines_left = limits.CODE_CHARACTERS, limits.CODE_LINES
        code = [number for number, cell in self._cells.items() if cell.is_code]
        code.sort(key=lambda number: len(self._cells[number].source))
        parsed = {number: self._parse(self._cells[number].source, number) for number in code}
        parsed |= self._retyped_answers(parsed)
        self.steps = [*original.setup, *(s for number in sorted(parsed) for s in parsed[number])]
        self.flow = Flow(self.steps, set(self._defines.values()))
        self.warnings += [
            f"{step.error}. That cell was not run." for step in self.steps if step.error
        ]
        self._has_own_check = any(
            isinstance(step.node, ast.FunctionDef) and step.node.name == _CHECK
            for step in self.steps
        )
        self._own_cells = {task: self._own_cell(task) for task in self._defines}

    def program(self, task: str) -> Program:
        try:
            found = self.slice(task)
            if problem := self._problem(task, found):
                return Program((), problem)
            own = {i for i, step in enumerate(self.steps) if step.cell == self._own_cells[task]}
            optional = {i for i in own | found.possible | found.surroundings if self._may_run(i)}
            for position in own & optional - found.needed:
                optional |= self.flow.imports_for(position)
        except TooTangledError:
            return Program((), "The answer depends on too many statements to trace. Simplify it.")
        optional |= {i for i, step in enumerate(self.steps) if _is_future_import(step)}
        statements = [Statement(step.source, 0, step.line) for step in self._original.setup]
        for position in self._beyond_setup(found.needed | optional):
            step = self.steps[position]
            statements.append(
                Statement(step.source, step.cell, step.line, position in found.needed)
            )
        self._remark_on(task, found)
        untouched = self.essence(found) == (self._original.starters or {}).get(task)
        return Program(tuple(statements), untouched=untouched)

    def slice(self, task: str) -> Slice:
        foreign = set(self._own_cells.values()) - {self._own_cells[task]}
        return self.flow.slice(self._defines[task], {cell for cell in foreign if cell})

    def essence(self, found: Slice) -> tuple[Shape, ...]:
        """What decides whether two answers are the same."""
        steps = [self.steps[i] for i in self._beyond_setup(found.needed | found.possible)]
        return tuple(shape(step) for step in steps)

    def _parse(self, source: str, number: int) -> list[Step]:
        lines = 1 + source.count("\n") + source.count(";")
        if len(source) > self._characters_left or lines > self._lines_left:
            most = f"{limits.CODE_LINES:,} lines and {limits.CODE_CHARACTERS:,} characters"
            cause = f"the cell is too long (a notebook may hold {most} of code)"
            return [unreadable(source, number, 1, cause)]
        self._characters_left -= len(source)
        self._lines_left -= lines
        return steps_of(source, number)

    def _retyped_answers(self, parsed: Mapping[int, list[Step]]) -> dict[int, list[Step]]:
        """Text cells that hold an answer which no code cell gives."""
        revived = {}
        for task, name in self._defines.items():
            if any(self._is_attempt(step, name) for steps in parsed.values() for step in steps):
                continue
            defines_it = re.compile(rf"^((def|class) +{name}\b|{name} *=)", re.MULTILINE)
            for number, cell in self._cells.items():
                if cell.is_code or number in revived or cell.source in self._original.prose:
                    continue
                if cell.grade_id == task or defines_it.search(cell.source):
                    steps = self._parse(re.sub(r"(?m)^```\w* *$", "", cell.source), number)
                    if cell.grade_id == task or not any(step.error for step in steps):
                        revived[number] = steps
                        self.warnings.append(
                            f"Cell {number} is not a code cell, but was run as one."
                        )
        return revived

    def _is_attempt(self, step: Step, name: str) -> bool:
        return name in step.effects.may_bind and not step.error and not self._is_starter(step)

    def _is_starter(self, step: Step) -> bool:
        return shape(step) in self._original.starter_definitions

    def _own_cell(self, task: str) -> int | None:
        name = self._defines[task]
        if definitions := [self.steps[position] for position in self.flow.definitions(name)]:
            return definitions[-1 if name in definitions[-1].effects.binds else 0].cell or None
        return max((n for n, cell in self._cells.items() if cell.grade_id == task), default=None)

    def _broken_attempts(self, task: str) -> list[Step]:
        name = self._defines[task]
        indented = re.compile(rf"^[ \t]*(def|class) +{name}\b", re.MULTILINE)
        return [
            step
            for step in self.steps
            if step.error and step.cell
            if self._cells[step.cell].grade_id == task
            or name in step.effects.may_bind
            or indented.search(step.source)
        ]

    def _problem(self, task: str, found: Slice) -> str:
        name = self._defines[task]
        definitions = [self.steps[position] for position in self.flow.definitions(name)]
        if (broken := self._broken_attempts(task)) and (
            not definitions or self.essence(found) == (self._original.starters or {}).get(task)
        ):
            return f"{broken[-1].error}. That cell was meant to define `{name}`."
        if errors := [self.steps[i].error for i in sorted(found.needed) if self.steps[i].error]:
            return f"{errors[0]}. `{name}` depends on that cell."
        if definitions and isinstance((last := definitions[0]).node, ast.Delete):
            return (
                f"Cell {last.cell}, line {last.line} deletes `{name}`, so Run All leaves no answer."
            )
        if not definitions and self._own_cells[task] is None:
            return f"No cell defines `{name}`."
        return ""

    def _may_run(self, position: int) -> bool:
        """Test cells are never run, wherever their line has been pasted."""
        step = self.steps[position]
        return not step.error and (self._has_own_check or _CHECK not in step.effects.calls)

    def _beyond_setup(self, positions: set[int]) -> list[int]:
        """Leaves out repeats of the set-up, unless the student has since changed their names."""
        kept, changed = [], set[str]()
        for position in sorted(positions):
            step = self.steps[position]
            effects = step.effects
            if step.cell and (
                not changed.isdisjoint(effects.may_bind | effects.reads)
                or shape(step, rename=False) not in self._original.setup_shapes
            ):
                kept.append(position)
                changed |= effects.may_bind | effects.changes | effects.may_change
                if effects.star_import:
                    changed.update(n for s in self._original.setup for n in s.effects.may_bind)
        return kept

    def _remark_on(self, task: str, found: Slice) -> None:
        name, own = self._defines[task], self._own_cells[task]
        cells = {s.cell for s in self.steps if s.cell and name in s.effects.may_bind}
        if own is None or not cells:
            return
        if len(cells) > 1:
            self.warnings.append(
                f"`{name}` is defined in {len(cells)} cells. "
                f"The one that Run All leaves in force, in cell {own}, was graded."
            )
        elif self._cells[own].grade_id != task and any(c.grade_id for c in self._cells.values()):
            self.warnings.append(f"`{name}` was found in cell {own}, not in its answer cell.")
        used = {self.steps[position].cell for position in self._beyond_setup(found.needed)}
        if added := sorted(n for n in used - {own} if self._cells[n].grade_id not in self._defines):
            numbers = ", ".join(map(str, added[:20]))
            self.warnings.append(f"`{name}` uses code outside the answer cells: cell {numbers}.")


def _is_future_import(step: Step) -> bool:
    return isinstance(step.node, ast.ImportFrom) and step.node.module == "__future__"
