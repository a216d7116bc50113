"""`autograder check`: a student's own check of a whole notebook, on any system.

The answers run in a spawned process, so that one that crashes or hangs loses only its own task.
Nothing is contained: the code is the student's own.
"""

import faulthandler
import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from autograder.authoring.notebooks import handout
from autograder.engine import scoring
from autograder.engine.local import judge_here
from autograder.engine.stage import SideFailed
from autograder.engine.trial import Wrong, blame_answer
from autograder.errors import InputError
from autograder.grading.versions import require_versions
from autograder.intake.programs import programs
from autograder.intake.records import Notebook, Program
from autograder.notebooks.reading import read_notebook
from autograder.results import Status, SubmissionResult, TaskResult
from autograder.sandbox.places import locate, place_in_dump
from autograder.submissions.finding import find_submissions
from autograder.tasks.catalog import assignments, find_task
from autograder.tasks.spec import Task

SECONDS_PER_TASK = 90
_Answer = tuple[str, dict[str, float], Program]


def _course_changes(notebook: Notebook, task_id: str) -> dict[str, float]:
    """The points and targets that this course's test cell passes to `check`."""
    code = "\n".join(cell.source for cell in notebook.cells)
    call = re.search(rf'^check\("{task_id}", \w+(.*)\)$', code, flags=re.MULTILINE)
    found = re.findall(
        r"\b(points|speed_points|target|stretch)=(\d+\.?\d*)", call[1] if call else ""
    )
    return {name: float(value) for name, value in found}


def _task(answer: _Answer) -> Task:
    try:
        return find_task(answer[0])[1].adjusted(**answer[1])
    except ValueError as error:
        raise InputError(f"The check cell has been changed: {error}.") from None


def _judge(task: Task, program: Program) -> TaskResult:
    from autograder.sandbox import cells

    if program.problem:
        return scoring.lost(task, None, "can't run", program.problem)
    cells.forget_everything()
    try:
        with blame_answer():
            answer, _ = cells.define(program.statements, task.defines)
    except Wrong as wrong:
        return scoring.lost(task, None, wrong.failure, str(wrong))
    return judge_here(task, answer, locate, program.untouched)


def _work(answers: list[_Answer], pipe: Any, dump: Path) -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with open(os.devnull, "w") as null, dump.open("w") as stack:
        os.dup2(null.fileno(), 1)
        os.dup2(null.fileno(), 2)
        faulthandler.enable(stack, all_threads=False)
        for answer in answers:
            faulthandler.dump_traceback_later(SECONDS_PER_TASK, file=stack, exit=True)
            try:
                pipe.send(_judge(_task(answer), answer[2]))
            except Exception as error:
                pipe.send(scoring.fault(_task(answer), str(error)))
    os._exit(0)


def _results(answers: list[_Answer], dump: Path) -> Iterator[TaskResult]:
    context = multiprocessing.get_context("spawn")
    while answers:
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=_work, args=(answers, theirs, dump))
        process.start()
        theirs.close()
        try:
            while answers:
                yield ours.recv()
                answers = answers[1:]
        except EOFError:
            said = dump.read_text(errors="replace")
            late = said.startswith("Timeout")
            what = f"was still running after {SECONDS_PER_TASK} s" if late else "ended its process"
            wrong = Wrong.of(
                SideFailed("timeout" if late else "crash", what, "", place_in_dump(said))
            )
            yield scoring.lost(_task(answers[0]), None, wrong.failure, str(wrong))
            answers = answers[1:]
        finally:
            process.kill()
            process.join()


def check_notebook(path: Path, show: Callable[[TaskResult], None]) -> SubmissionResult:
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    require_versions()
    handouts = {id: handout(assignment) for id, assignment in assignments().items()}
    with tempfile.TemporaryDirectory() as folder:
        found = find_submissions(path, list(handouts.values()), Path(folder))
        if len(found.submissions) != 1:
            raise InputError(
                f"{path} is not one notebook of this course. {' '.join(found.skipped)}"
            )
        (mine,) = found.submissions
        refused = SubmissionResult(
            mine.student, mine.assignment, Status.REFUSED, mine.refusal, mine.warnings, None, 0.0
        )
        if mine.refusal:
            return refused
        notebook, warnings = read_notebook(mine.notebooks[mine.assignment])
        sliced, more = programs(notebook, handouts[mine.assignment])
        answers = [(id, _course_changes(notebook, id), program) for id, program in sliced.items()]
        max_score, tasks = sum(_task(answer).max_score for answer in answers), []
        for result in _results(answers, Path(folder, "stack")):
            if result.failure == "grader":
                result = replace(
                    result, message=f"The check itself failed: {result.private_detail}"
                )
            show(result)
            tasks.append(result)
    undecided = any(task.needs_review for task in tasks)
    return replace(
        refused,
        status=Status.NEEDS_REVIEW if undecided else Status.GRADED,
        warnings=tuple(dict.fromkeys((*mine.warnings, *warnings, *more))),
        score=None if undecided else sum(task.score for task in tasks),
        max_score=max_score,
        tasks=tuple(tasks),
    )
