"""Trying the sample answers of solutions/ in this process, without timing them."""

import linecache
import sys
import types
from functools import cache

from autograder import bundled
from autograder.authoring.solutions import hidden_cases
from autograder.engine.local import LocalSide
from autograder.engine.trial import Draws, Trial, Wrong
from autograder.tasks.catalog import find_task


def load(answer):
    """The function that a sample answer defines, with source that AutoGraph can find."""
    name = f"{answer.task}_{answer.name}"
    file = f"<{name}>"
    linecache.cache[file] = (0, None, answer.source.splitlines(keepends=True), file)
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(answer.source, file, "exec"), vars(module))
    return getattr(module, find_task(answer.task)[1].defines)


@cache
def baseline_of(task_id):
    task = find_task(task_id)[1]
    return task.baseline and LocalSide(task, task.baseline)


def failure_of(answer, seed="0", task=None, largest=True):
    """The Wrong that the answer earns on public, hidden and timed cases, or None."""
    assignment, published = find_task(answer.task)
    task = task or published
    trial = Trial(task, baseline_of(task.id), LocalSide(task, load(answer)), Draws(task, seed))
    try:
        for case in (*task.cases, *hidden_cases(assignment, bundled.SOLUTIONS).get(task.id, ())):
            trial.check(case)
        if task.speed and largest:
            trial.pair(task.timed_case, task.speed.sizes[-1])
    except Wrong as wrong:
        return wrong
    return None
