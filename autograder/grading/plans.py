"""Preparing an assignment for grading, from its private folder and the course's settings."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from autograder.authoring.notebooks import handout, release_notebook, source_notebook
from autograder.authoring.solutions import hidden_cases, solution_file
from autograder.course.directory import Course
from autograder.course.settings import read_settings
from autograder.errors import InputError
from autograder.intake.programs import programs
from autograder.intake.records import AssignmentSettings, Handout, Notebook, TaskSettings
from autograder.runners.jobs import TaskPlan, code_digest, digest
from autograder.tasks.catalog import assignments, find_assignment
from autograder.tasks.spec import Assignment


@dataclass(frozen=True)
class AssignmentPlan:
    source: Notebook
    handout: Handout
    tasks: tuple[TaskPlan, ...]

    @property
    def manual_points(self) -> float:
        marks = (cell.metadata.get("nbgrader", {}) for cell in self.source.cells)
        return float(sum(m["points"] for m in marks if m.get("grade") and m.get("solution")))

    @property
    def max_score(self) -> float:
        return self.manual_points + sum(plan.task.max_score for plan in self.tasks)

    @cached_property
    def digest(self) -> str:
        return digest(self.tasks, self.manual_points)


def plan_assignment(
    assignment: Assignment, solutions: Path, settings: AssignmentSettings | None = None
) -> AssignmentPlan:
    settings = settings or AssignmentSettings()
    source = source_notebook(assignment, solutions, settings)
    release = release_notebook(source)
    released = handout(assignment, release)
    hidden = hidden_cases(assignment, solutions)
    references, starters = programs(source, released)[0], programs(release, released)[0]
    for id, reference in references.items():
        if reference.problem:
            raise InputError(f"The reference answer to {id} can't run. {reference.problem}")
    tasks = tuple(
        TaskPlan(
            task.id,
            settings.tasks.get(task.id, TaskSettings()),
            tuple(hidden.get(task.id, ())),
            starters[task.id],
            references[task.id],
            code_digest(assignment.id),
        )
        for task in assignment.tasks
    )
    return AssignmentPlan(source, released, tasks)


def install(
    course: Course, chosen: Iterable[Assignment], solutions: Path
) -> dict[str, AssignmentPlan]:
    """Plans assignments under the course's settings, and puts them into its gradebook."""
    known = {a.id: [task.id for task in a.tasks] for a in assignments().values()}
    known |= {ordinary.assignment: [] for ordinary in course.ordinary_handouts(assignments())}
    settings, plans = read_settings(course.path, known), {}
    for assignment in chosen:
        own = settings.get(assignment.id, AssignmentSettings())
        plans[assignment.id] = plan_assignment(assignment, solutions, own)
        course.install(assignment.id, plans[assignment.id].source, own)
    return plans


def _chosen(assignment: str | None) -> list[Assignment]:
    return [find_assignment(assignment)] if assignment else list(assignments().values())


def timed_tasks(solutions: Path, assignment: str | None = None) -> list[TaskPlan]:
    """Of one assignment, or of all that `solutions` holds."""
    held = [a for a in _chosen(assignment) if assignment or solution_file(a, solutions).exists()]
    return [plan for a in held for plan in plan_assignment(a, solutions).tasks if plan.task.speed]


def released_notebooks(
    course: Path | None, solutions: Path, assignment: str | None = None
) -> dict[str, Notebook]:
    """As published, or as released in `course`, which is created if it is missing."""
    if course is None:
        return {a.id: handout(a).notebooks[a.id] for a in _chosen(assignment)}
    with Course.open(course) as opened:
        plans = install(opened, _chosen(assignment), solutions)
    return {id: plan.handout.notebooks[id] for id, plan in plans.items()}
