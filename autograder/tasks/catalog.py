"""Finding assignments and tasks by id."""

import pkgutil
from collections import Counter
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from autograder import tasks
from autograder.errors import InputError
from autograder.tasks.spec import Assignment, Task


@cache
def _modules() -> list[ModuleType]:
    modules = (
        import_module(f"{tasks.__name__}.{module.name}")
        for module in pkgutil.iter_modules(tasks.__path__)
    )
    return [module for module in modules if hasattr(module, "ASSIGNMENT")]


def assignment_files() -> dict[str, Path]:
    return {module.ASSIGNMENT.id: Path(str(module.__file__)) for module in _modules()}


@cache
def assignments() -> dict[str, Assignment]:
    found = [module.ASSIGNMENT for module in _modules()]
    ids = Counter(item.id for assignment in found for item in (assignment, *assignment.tasks))
    if repeated := [id for id, times in ids.items() if times > 1]:
        raise InputError(f"More than one assignment or task has the id {', '.join(repeated)}.")
    return {assignment.id: assignment for assignment in sorted(found, key=lambda a: a.id)}


def find_assignment(id: str) -> Assignment:
    if id not in assignments():
        raise InputError(f"There is no assignment {id!r}. Known: {', '.join(assignments())}.")
    return assignments()[id]


def find_task(id: str) -> tuple[Assignment, Task]:
    known = {task.id: (a, task) for a in assignments().values() for task in a.tasks}
    if id not in known:
        raise InputError(f"There is no task {id!r}. Known: {', '.join(known)}.")
    return known[id]
