"""`check`: what a test cell calls, in any kernel on any system."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from IPython import get_ipython
from IPython.display import display

from autograder.authoring.notebooks import handout
from autograder.engine.local import judge_here
from autograder.intake.programs import program_from_cells
from autograder.report.task import task_view
from autograder.tasks.catalog import find_task


@contextmanager
def _no_stderr() -> Iterator[None]:
    """nbgrader scores a cell zero for any stderr, and TensorFlow writes there from C++ too."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        # The stream's method, not sys.stderr, since logging handlers hold on to the stream.
        with (
            open(os.devnull, "w") as null,
            mock.patch.object(sys.stderr, "write", io.StringIO().write),
        ):
            os.dup2(null.fileno(), 2)
            yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def _locate(file: str, line: int) -> str:
    # Colab's older IPython has no names for cells.
    compiler = getattr(get_ipython(), "compile", None)
    named = getattr(compiler, "format_code_name", lambda file: None)(file)
    return f"cell {named[1]}, line {line}" if named else ""


def _is_untouched(task_id: str, answer: Any) -> bool:
    assignment, task = find_task(task_id)
    shell = get_ipython()
    if shell is None or shell.user_ns.get(task.defines) is not answer:
        return False
    history = shell.history_manager.input_hist_raw
    return program_from_cells(history, handout(assignment), task_id).untouched


def check(
    task_id: str,
    answer: Any,
    *,
    points: float | None = None,
    speed_points: float | None = None,
    target: float | None = None,
    stretch: float | None = None,
) -> float:
    """Tries `answer` on the task's public cases, shows the feedback, and returns the points.

    The other arguments carry one course's changes to the task, and are written by the build.
    """
    task = find_task(task_id)[1].adjusted(points, speed_points, target, stretch)
    with _no_stderr():
        result = judge_here(task, answer, _locate, _is_untouched(task_id, answer))
        display(task_view(result))
    # nbgrader gives full marks for anything that doesn't print as a plain number.
    return float(result.score)
