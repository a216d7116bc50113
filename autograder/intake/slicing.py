"""The statements on which a name depends once a notebook has run from top to bottom."""

import ast
import builtins
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from autograder import limits
from autograder.intake.steps import Step


class TooTangledError(Exception):
    """Tracing took more than `limits.SLICE_STEPS`."""


class _Touch(Enum):
    BINDS = auto()
    MAY_BIND = auto()
    CHANGES = auto()
    MAY_CHANGE = auto()
    CONFIGURES = auto()


_DEFINING = (_Touch.BINDS, _Touch.MAY_BIND)

_Visit = tuple[int, int]
"""A step's position, and the position at which functions that it made may be called."""
_Guess = tuple[_Visit, str]
"""A visit that may matter, and the name through which it would."""


@dataclass(frozen=True)
class Slice:
    """Positions of steps."""

    needed: set[int]
    possible: set[int]
    """They may change something that the answer uses. Only running them would tell."""
    surroundings: set[int]
    """Star imports and library settings."""


class Flow:
    """Which steps define and change each name, in the order of Run All."""

    def __init__(self, steps: Sequence[Step], answers: Collection[str]) -> None:
        self.steps = steps
        self._answers = answers
        self._touches: dict[str, list[tuple[int, _Touch]]] = defaultdict(list)
        self._broken: dict[str, list[int]] = defaultdict(list)
        self._stars = [i for i, step in enumerate(steps) if step.effects.star_import]
        self._budget = limits.SLICE_STEPS
        self._later_tasks: set[int] = set()
        self._index()

    def definitions(self, name: str, before: int | None = None) -> list[int]:
        """The steps whose binding of the name may be in force, the latest first."""
        history = self._history(name, len(self.steps) if before is None else before)
        return [position for position, touch in history if touch in _DEFINING]

    def slice(self, name: str, foreign_cells: Collection[int]) -> Slice:
        """What `name` depends on at the end. `foreign_cells` hold the other tasks' answers."""
        self._budget = limits.SLICE_STEPS
        end = len(self.steps)
        guesses: list[_Guess] = []
        defined_at = max(self.definitions(name), default=end)
        self._later_tasks = {
            p for p in range(defined_at, end) if self.steps[p].cell in foreign_cells
        }
        needed = self._closure(self._lookup(name, end, end, guesses), guesses)
        possible: set[int] = set()
        surroundings: set[int] = set()
        tried = set()
        while guesses:
            if (guess := guesses.pop()) in tried:
                continue
            tried.add(guess)
            visit, through = guess
            step, further = self.steps[visit[0]], list[_Guess]()
            if step.effects.star_import or self._is_setting(visit[0], through, foreign_cells):
                if step.effects.star_import or self._set_before(defined_at, through, foreign_cells):
                    surroundings |= self._closure([visit], guesses)
            elif (visit[0], _Touch.CONFIGURES) not in self._at(through, visit[0]):
                found = self._closure([visit], further)
                if not self._tries_out_an_answer(found - {visit[0]}, through):
                    (surroundings if step.is_import else possible).update(found)
                    guesses += further
        return Slice(needed, possible - needed, surroundings - needed - possible)

    def imports_for(self, position: int) -> set[int]:
        """The import statements that a step relies on."""
        effects = self.steps[position].effects
        guesses: list[_Guess] = []
        visits = [v for name in effects.reads for v in self._lookup(name, position, 0, guesses)]
        for name in effects.body_reads:
            visits += self._lookup(name, len(self.steps), 0, guesses)
        visits += [visit for visit, _ in guesses]
        return {found for found, _ in visits if self.steps[found].is_import}

    def _index(self) -> None:
        libraries: set[str] = set()
        aliases: dict[str, set[str]] = {}
        defined: dict[str, Step] = {}
        writers = False
        for position, step in enumerate(self.steps):
            effects = step.effects
            if step.error:
                for name in effects.may_bind:
                    self._broken[name].append(position)
                continue
            for name in effects.binds:
                aliases.pop(name, None)
            aliases |= effects.aliases
            unsure = effects.may_change | (self._via_calls(step, defined) if writers else set())
            touched = dict.fromkeys(self._aliased(unsure, aliases) - libraries, _Touch.MAY_CHANGE)
            for name in self._aliased(effects.changes, aliases) - libraries:
                touched[name] = _Touch.CHANGES if name in effects.changes else _Touch.MAY_CHANGE
            touched |= dict.fromkeys(effects.configures & libraries, _Touch.CONFIGURES)
            touched |= dict.fromkeys(effects.may_bind, _Touch.MAY_BIND)
            touched |= dict.fromkeys(effects.binds, _Touch.BINDS)
            if isinstance(step.node, ast.Import):
                # `import a.b` adds to an `a` that is already there, and may well fail.
                alias = step.node.names[0]
                if "." in alias.name and not alias.asname and effects.binds <= libraries:
                    touched = dict.fromkeys(effects.binds, _Touch.MAY_CHANGE)
            for name, touch in touched.items():
                self._touches[name].append((position, touch))
            libraries -= effects.binds
            libraries |= effects.imports
            defined |= dict.fromkeys(effects.may_bind, step)
            writers = writers or bool(effects.body_changes) or effects.body_changes_arguments

    def _via_calls(self, step: Step, defined: dict[str, Step]) -> set[str]:
        """The globals that a step may change by calling the notebook's own functions."""
        changed: set[str] = set()
        for callee, passed in step.effects.arguments.items():
            if callee in defined and defined[callee].effects.body_changes_arguments:
                changed |= passed
        pending = list(step.effects.reads if step.effects.calls else ())
        seen = set(pending)
        # Out of budget, only this refinement is given up: the notebook's tasks are not.
        while pending and self._budget > 0:
            if definition := defined.get(pending.pop()):
                effects = definition.effects
                self._budget -= 1 + len(effects.body_changes) + len(effects.body_reads)
                changed |= effects.body_changes
                pending += (new := (effects.body_reads | effects.reads) - seen)
                seen |= new
        return changed

    def _aliased(self, names: set[str], aliases: dict[str, set[str]]) -> set[str]:
        pending, seen = list(names), set(names)
        while pending and self._budget > 0:
            others = aliases.get(pending.pop(), set())
            self._budget -= len(others)
            pending += (new := others - seen)
            seen |= new
        return seen

    def _history(
        self, name: str, before: int, ignored: Collection[int] = ()
    ) -> Iterator[tuple[int, _Touch]]:
        """Backwards from `before`, as far as the step that last certainly bound the name."""
        touches = self._touches.get(name, [])
        for index in reversed(range(bisect_left(touches, (before,)))):
            position, touch = touches[index]
            if position in ignored:
                self._spend()
                continue
            yield position, touch
            if touch is _Touch.BINDS:
                return

    def _ignored_for(self, name: str, before: int) -> Collection[int]:
        """A later task that reuses a helper's name must not break an answer that worked."""
        touches = self._touches.get(name)
        if before < len(self.steps) or not touches or touches[0][0] in self._later_tasks:
            return ()
        return self._later_tasks

    def _at(self, name: str, position: int) -> list[tuple[int, _Touch]]:
        touches = self._touches.get(name, [])
        index = bisect_left(touches, (position,))
        return touches[index : index + 1]

    def _lookup(self, name: str, before: int, when: int, guesses: list[_Guess]) -> list[_Visit]:
        """The steps that make the name's value at `before`. Uncertain ones go to `guesses`."""
        visits, bound_at, defined = [], -1, hasattr(builtins, name)
        for position, touch in self._history(name, before, self._ignored_for(name, before)):
            self._spend()
            if touch in (_Touch.MAY_CHANGE, _Touch.CONFIGURES):
                guesses.append(((position, when), name))
            else:
                visits.append((position, when))
            defined = defined or touch in _DEFINING
            bound_at = position if touch is _Touch.BINDS else bound_at
        self._spend(1 + len(self._stars))
        stars = [star for star in self._stars if bound_at < star < before]
        guesses += [((star, when), name) for star in stars]
        if not defined and not stars:
            visits += [(p, when) for p in self._broken.get(name, []) if p < before][-1:]
        return visits

    def _later_changes(self, name: str, after: int, when: int) -> Iterator[_Guess]:
        """An object that a step took hold of can still be changed through its own name."""
        touches = self._touches.get(name, [])
        for index in range(bisect_left(touches, (after + 1,)), len(touches)):
            self._spend()
            position, touch = touches[index]
            if position >= when or touch is _Touch.BINDS:
                return
            if position in self._later_tasks:
                continue
            if touch is _Touch.CHANGES or (
                touch is _Touch.MAY_CHANGE and name not in self.steps[position].effects.may_change
            ):
                yield (position, when), name

    def _closure(self, start: Iterable[_Visit], guesses: list[_Guess]) -> set[int]:
        pending, seen = list(start), set()
        while pending:
            if (visit := pending.pop()) in seen:
                continue
            seen.add(visit)
            position, when = visit
            step = self.steps[position]
            for name in step.effects.reads:
                pending += self._lookup(name, position, when, guesses)
                guesses += self._later_changes(name, position, when)
            for name in step.effects.body_reads:
                pending += self._lookup(name, when, when, guesses)
            if step.effects.calls:  # what it calls reads the globals as they are at this point
                if isinstance(step.node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                    for name in step.effects.reads:
                        pending += self._lookup(name, position, position, guesses)
                else:
                    pending.append((position, position))
        return {position for position, _ in seen}

    def _is_setting(self, position: int, library: str, foreign_cells: Collection[int]) -> bool:
        configures = (position, _Touch.CONFIGURES) in self._at(library, position)
        return configures and self.steps[position].cell not in foreign_cells

    def _set_before(self, definition: int, library: str, foreign_cells: Collection[int]) -> bool:
        """Settings that only follow the answer are experiments, unless they undo an earlier one."""
        self._spend(len(self._touches[library]))
        return any(
            position < definition and self._is_setting(position, library, foreign_cells)
            for position, _ in self._touches[library]
            if self.steps[position].cell
        )

    def _tries_out_an_answer(self, positions: set[int], changed: str) -> bool:
        """A trial run may fill an answer's cache, but the answer does not depend on that."""
        others = set(self._answers) - {changed}
        return any(self.steps[position].effects.may_bind & others for position in positions)

    def _spend(self, steps: int = 1) -> None:
        self._budget -= steps
        if self._budget < 0:
            raise TooTangledError
