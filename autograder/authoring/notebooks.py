"""A hand-written solution -> nbgrader's source notebook -> the notebook that students open.

Points, targets, test cells and hints come from the task's declaration, so they can't drift from it.
"""

import copy
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from autograder import bundled
from autograder.authoring.solutions import read_solution
from autograder.errors import InputError
from autograder.intake.records import AssignmentSettings, Handout, Notebook, TaskSettings
from autograder.tasks.spec import Assignment, Task

_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def _nbgrader(grade_id: str, **flags: Any) -> dict[str, Any]:
    plain = {"grade": False, "solution": False, "locked": False, "task": False}
    return {"nbgrader": {"schema_version": 3, "grade_id": grade_id} | plain | flags}


def _points(points: float) -> str:
    return f"{points:g} point{'' if points == 1 else 's'}"


def _stakes(task: Task) -> str:
    if task.speed is None:
        return f"**{_points(task.points)}** for a correct answer."
    stretch = task.speed.stretch
    return (
        f"**{_points(task.max_score)}:** {task.points:g} for a correct answer of your own, and "
        f"{task.speed.points:g} more if it is at least **{task.speed.target:g}x** as fast as the "
        "baseline." + (f" Stretch target, for the glory: {stretch:g}x." if stretch else "")
    )


def _hints(task: Task) -> str:
    return "\n\n".join(
        f"<details><summary>Hint {number} of {len(task.hints)}</summary>\n\n{hint}\n\n</details>"
        for number, hint in enumerate(task.hints, 1)
    )


def adjusted_task(task: Task, settings: AssignmentSettings) -> Task:
    try:
        return task.adjusted(**asdict(settings.tasks.get(task.id, TaskSettings())))
    except ValueError as error:
        raise InputError(f"course.toml: {error}.") from None


def _task_cells(published: Task, source: str, settings: AssignmentSettings) -> list[Any]:
    task = adjusted_task(published, settings)
    changes = asdict(settings.tasks.get(task.id, TaskSettings()))
    options = "".join(f", {key}={value:g}" for key, value in changes.items() if value is not None)
    test = f'from autograder import check\n\ncheck("{task.id}", {task.defines}{options})'
    graded = _nbgrader(f"check_{task.id}", grade=True, locked=True, points=task.max_score)
    return [
        new_markdown_cell(_stakes(task)),
        new_code_cell(source, metadata=_nbgrader(task.id, solution=True)),
        new_code_cell(test, metadata=graded),
        new_markdown_cell(_hints(task)),
    ]


def source_notebook(
    assignment: Assignment, solutions: Path, settings: AssignmentSettings | None = None
) -> Notebook:
    """With the reference answers: what nbgrader keeps in source/."""
    tasks = {task.id: task for task in assignment.tasks}
    cells, setups = [], 0
    for cell in read_solution(assignment, solutions).cells:
        marks = cell.metadata
        if "task" in marks:
            cells += _task_cells(tasks[marks.task], cell.source, settings or AssignmentSettings())
        elif "question" in marks:
            graded = _nbgrader(marks.question, grade=True, solution=True, points=marks.points)
            cells += [
                new_markdown_cell(f"**{_points(marks.points)}**, graded by your instructor."),
                new_markdown_cell(cell.source, metadata=graded),
            ]
        elif marks.get("setup"):
            setups += 1
            locked = _nbgrader("setup" if setups == 1 else f"setup_{setups}", locked=True)
            cells.append(new_code_cell(cell.source, metadata=locked))
        else:
            new_cell = new_code_cell if cell.cell_type == "code" else new_markdown_cell
            cells.append(new_cell(cell.source))
    for number, cell in enumerate(cells, 1):
        cell.id = f"cell-{number}"  # nbformat's own ids are random, which would look like drift.
    return new_notebook(cells=cells, metadata=copy.deepcopy(_METADATA))


def release_notebook(source: Notebook) -> Notebook:
    """What nbgrader's generate_assignment makes of `source`, without a gradebook."""
    from nbgrader import preprocessors as steps

    quiet = logging.getLogger(__name__)
    notebook, resources = copy.deepcopy(source), {}  # type: ignore[var-annotated]
    for step in (
        steps.LockCells(log=quiet),
        # No stub: the starter stands above the solution block, in the same cell.
        steps.ClearSolutions(log=quiet, code_stub={"python": ""}),
        steps.ClearOutput(log=quiet),
        steps.ClearHiddenTests(log=quiet),
        steps.ClearMarkScheme(log=quiet),
    ):
        notebook, resources = step.preprocess(notebook, resources)
    for cell in notebook.cells:
        cell.source = cell.source.rstrip()
    for step in (steps.ComputeChecksums(log=quiet), steps.CheckCellMetadata(log=quiet)):
        notebook, resources = step.preprocess(notebook, resources)
    return notebook


def handout(assignment: Assignment, released: Notebook | None = None) -> Handout:
    """The assignment as released: by default, as this package ships it."""
    if released is None:
        path = bundled.exercise(assignment.id)
        if not path.exists():
            raise InputError(f"{path} is missing. Run `autograder build`.")
        released = nbformat.read(path, as_version=4)
    defines = {task.id: task.defines for task in assignment.tasks}
    return Handout(assignment.id, {assignment.id: released}, defines)
