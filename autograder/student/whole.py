"""`autograder check`: a student's own check of a whole notebook, by the grader's rule."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from autograder import limits
from autograder.errors import InputError
from autograder.notebooks.program import Program, check_calls, named_files, program_of
from autograder.notebooks.reading import read_notebook
from autograder.notebooks.recognition import Recogniser, declared_assignment
from autograder.notebooks.records import Notebook
from autograder.notebooks.restore import structure_warnings
from autograder.results import Status, SubmissionResult, TaskResult
from autograder.student.kernel import StudentKernel
from autograder.tasks.catalog import Folder, for_a_student, unknown
from autograder.tasks.notebooks import as_given, handout
from autograder.tasks.run_all import RunAll
from autograder.tasks.spec import Task
from autograder.trees import files_in, read_files

_ROUND_FACTOR = 3
"""A round may take this many times a cell's limit, since a laptop can be slow, or busy."""


def check_notebook(
    path: Path, show: Callable[[TaskResult], None], seconds: float
) -> SubmissionResult:
    """Runs a notebook and judges each of its tasks. `seconds` is the limit for one cell."""
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    refused = SubmissionResult(path.stem, "", Status.REFUSED, "", (), None, 0.0, file=path.name)
    try:
        notebook, warnings = read_notebook(path)
    except InputError as error:
        return replace(refused, message=str(error))
    folder = _folder_of(notebook, path)
    folder.assignment.require_packages()
    original, given = as_given(folder)
    program, more = program_of(notebook, handout(folder.assignment, original))
    changes = _course_changes(program)
    tasks = [_adjusted(folder, task.id, changes) for task in folder.assignment.tasks]
    files = _own_files(notebook, path) | read_files({name: folder.public / name for name in given})
    run = RunAll(
        program,
        lambda task: StudentKernel(task, files, _ROUND_FACTOR * seconds),
        seconds,
        tasks[-1],
    )

    def judged(task: Task) -> TaskResult:
        def once(whole: bool) -> TaskResult:
            with closing(run.kernel(task, whole)) as kernel:
                return kernel.judge(task, changes.get(task.id, {}), run.is_untouched(task))

        result = run.judged(task, once)
        show(result)
        return result

    with closing(run):
        try:
            results = tuple(map(judged, tasks))
        except RuntimeError as error:
            raise InputError(str(error)) from error
    undecided = any(task.needs_review for task in results)
    return replace(
        refused,
        assignment=folder.id,
        status=Status.NEEDS_REVIEW if undecided else Status.GRADED,
        warnings=(*warnings, *structure_warnings(notebook, original), *more, *run.warnings()),
        score=None if undecided else sum(task.score for task in results),
        max_score=sum(task.max_score for task in tasks),
        tasks=results,
    )


def _folder_of(notebook: Notebook, path: Path) -> Folder:
    folders = for_a_student(path.parent)
    handouts = [handout(folder.assignment, as_given(folder)[0]) for folder in folders.values()]
    match = Recogniser(handouts).match(notebook, path.name, "")
    if match:
        return folders[match.assignment]
    raise unknown(f"The assignment {declared_assignment(notebook) or f'of {path.name}'}")


def _course_changes(program: Program) -> dict[str, dict[str, Any]]:
    """Reads the points and targets that this course's test cells pass to `check`."""
    tests = program.tests.items()
    return {task: check_calls(program.cells[index].source).get(task, {}) for task, index in tests}


def _adjusted(folder: Folder, task_id: str, changes: Mapping[str, Mapping[str, Any]]) -> Task:
    try:
        return folder.assignment.task(task_id).adjusted(**changes.get(task_id, {}))
    except (ValueError, TypeError) as error:
        raise InputError(f"The check cell of {task_id} has been changed: {error}.") from None


def _own_files(notebook: Notebook, path: Path) -> dict[str, bytes]:
    """Copies, so that a cell which writes a file changes nothing of the student's."""
    beside = {entry.name: entry for entry in path.parent.glob("[!.]*") if entry != path}
    files: dict[str, bytes] = {}
    for name, entry in named_files(notebook, beside).items():
        own = {f"{name}/{n}": p for n, p in files_in(entry).items()} or {name: entry}
        own = {name: file for name, file in own.items() if file.is_file()}
        if sum(file.stat().st_size for file in own.values()) <= limits.FILE_BYTES:
            files |= read_files(own)
    return files
