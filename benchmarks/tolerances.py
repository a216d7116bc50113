"""Each tolerance, between the largest error of a right answer and the least of a wrong one.

python -m benchmarks.tolerances [--seeds N] [ASSIGNMENT or TASK ...]
"""

import argparse
import math
from dataclasses import replace

from autograder import bundled
from autograder.authoring.solutions import SampleAnswer, sample_answers
from autograder.tasks.catalog import assignments
from autograder.tasks.checks import Close, Data
from autograder.tasks.spec import Task
from tests.sample_answers import failure_of


def worst_errors(task: Task, answer: SampleAnswer, seed: int) -> dict[str, float]:
    """The largest error of each compared result over one grading's cases."""
    close = [check for check in task.checks if isinstance(check, Close)]
    worst = {check.key: 0.0 for check in close}

    def record(inputs: Data, expected: Data, got: Data) -> None:
        for check in close:
            worst[check.key] = max(worst[check.key], check.error(expected, got))

    recording = replace(task, checks=(record,))
    if wrong := failure_of(answer, str(seed), recording, largest=answer.expect == "right"):
        raise SystemExit(f"{task.id}: {answer.name} gave no result. {wrong}")
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("| Task | Result | Largest honest error | Tolerance | Smallest mistake |")
    print("|---|---|---|---|---|")
    for assignment in assignments().values():
        for task in assignment.tasks:
            if options.only and not {assignment.id, task.id} & set(options.only):
                continue
            close = {c.key: c for c in task.checks if isinstance(c, Close) and c.tolerance}
            honest, mistake = dict.fromkeys(close, 0.0), dict.fromkeys(close, math.inf)
            for answer in sample_answers(assignment, bundled.SOLUTIONS):
                if answer.task == task.id and answer.expect in close:
                    error = worst_errors(task, answer, 0)[answer.expect]
                    mistake[answer.expect] = min(mistake[answer.expect], error)
                elif answer.task == task.id and answer.expect == "right" and close:
                    for seed in range(options.seeds):
                        errors = worst_errors(task, answer, seed)
                        honest = {key: max(honest[key], errors[key]) for key in close}
            for key, check in close.items():
                least = f"{mistake[key]:.0e}" if math.isfinite(mistake[key]) else "-"
                row = f"`{task.id}` | {key} | {honest[key]:.0e} | {check.tolerance:.0e} | {least}"
                print(f"| {row} |", flush=True)


if __name__ == "__main__":
    main()
