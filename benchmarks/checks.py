"""How long a student waits for `check`, with the reference and with the starter.

python -m benchmarks.checks [ASSIGNMENT or TASK ...]
"""

import sys
import time

from autograder import bundled
from autograder.authoring.solutions import notebook_answers
from autograder.engine.local import judge_here
from autograder.tasks.catalog import assignments, find_task
from tests.sample_answers import load


def main(only: list[str]) -> None:
    for assignment in assignments().values():
        for answer in notebook_answers(assignment, bundled.SOLUTIONS):
            if only and not {assignment.id, answer.task} & set(only):
                continue
            task, function = find_task(answer.task)[1], load(answer)
            start = time.perf_counter()
            result = judge_here(task, function, lambda file, line: "", answer.name == "starter")
            seconds, points = time.perf_counter() - start, f"{result.score:g}/{task.max_score:g}"
            print(f"{task.id:24}{answer.name:12}{seconds:5.1f} s  {points}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
