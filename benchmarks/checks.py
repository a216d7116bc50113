"""How long a student waits for `check`, with the reference and with the starter.

python -m benchmarks.checks [ASSIGNMENT or TASK ...]
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from autograder.tasks.catalog import Catalog
from autograder.tasks.local import judge_here
from autograder.tasks.samples import defined_by
from autograder.tasks.solutions import notebook_answers


def time_checks(assignment: str, tasks: list[str]) -> None:
    folder = Catalog.read().find(assignment)
    for answer in notebook_answers(folder):
        if answer.task not in tasks:
            continue
        task = folder.assignment.task(answer.task)
        task.adapter.load()  # Before the answer imports Keras, as in a notebook.
        function = defined_by(answer, task.defines)
        start = time.perf_counter()
        result = judge_here(task, function, lambda file, line: "", answer.name == "starter")
        seconds, points = time.perf_counter() - start, f"{result.score:g}/{task.max_score:g}"
        peak = result.memory and result.memory.megabytes
        estimate = f"  {peak:.0f} MB" if peak else ""
        print(f"{task.id:24}{answer.name:12}{seconds:5.1f} s  {points}{estimate}", flush=True)


def main(only: list[str]) -> None:
    for folder in Catalog.read().folders.values():
        ids = (task.id for task in folder.assignment.tasks)
        if tasks := [id for id in ids if not only or {folder.id, id} & set(only)]:
            # Like a kernel, since a process has only one backend for Keras.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(time_checks, folder.id, tasks).result()


if __name__ == "__main__":
    main(sys.argv[1:])
