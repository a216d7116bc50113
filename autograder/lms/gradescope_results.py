"""From the output of `autograder grade --json` to Gradescope's results.json.

`run_autograder` runs this module with the two paths.
"""

import json
import sys
from pathlib import Path
from typing import Any

from autograder.files import write_atomically
from autograder.pages.task import task_view
from autograder.pages.wording import points
from autograder.results import Status, SubmissionResult, from_json
from autograder.text import printable

_NOT_GRADED = (
    "This upload could not be graded. Check that it holds your notebook. If it does, the fault "
    "is the grader's: submit again, and tell your instructor if that doesn't help."
)


def gradescope_results(result: SubmissionResult | None) -> dict[str, Any]:
    """Gradescope takes results without a score for a failed run, which is right for our faults."""
    if result is None:
        return {"output": _NOT_GRADED}
    lines = [result.message, *result.warnings]
    score = sum(task.score for task in result.tasks)
    if result.status == Status.NEEDS_REVIEW:
        if result.score is None and not score:
            return {"output": printable("\n".join([_NOT_GRADED, *lines]))}
        lines.insert(0, "This score is provisional. Submit again, or ask your instructor to look.")
    if result.manual_points and result.tasks:
        lines.append(f"Another {points(result.manual_points)} points are graded by hand.")
    return {
        "score": score,
        "output": printable("\n".join(filter(None, lines))),
        "output_format": "text",
        "test_output_format": "text",
        "stdout_visibility": "hidden",
        "extra_data": {"status": result.status},
        "tests": [
            {
                "name": task.title or task.id,
                "score": task.score,
                "max_score": task.max_score,
                "output": repr(task_view(task)),
                "visibility": "visible",
            }
            for task in result.tasks
        ],
        "leaderboard": [
            {"name": f"{task.id} speedup", "value": round(task.own_speedup, 2), "order": "desc"}
            for task in result.tasks
            if task.own_speedup
        ],
    }


def main(graded: Path, results: Path) -> None:
    try:
        (result,) = from_json(json.loads(graded.read_bytes()))
    except ValueError:
        result = None
    write_atomically(results, json.dumps(gradescope_results(result), indent=1))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
