"""What a submission costs apart from its tasks, and whether cost or memory grows with the class.

python -m benchmarks.scale [--students SMALL LARGE]
"""

import argparse
import tempfile
from pathlib import Path

from autograder.tasks.catalog import Catalog
from autograder.tasks.plans import plan_assignment
from autograder.tasks.samples import answered, hand_in
from benchmarks.classes import FIRST, grade, write_class


def overhead(folder: Path) -> float:
    """Seconds for each further submission whose three answers start a worker and fail at once."""
    empty = {"honest_timer": "time_call = None", "paired_speedup": "speedup = None"}
    made = answered(
        plan_assignment(Catalog.read().find(FIRST)), empty | {"eager_loop": "make_epoch = None"}
    )
    for number in range(22):
        hand_in(folder / "empty", f"student-{number}", FIRST, made)
    return grade(folder / "empty", folder / "empty-course", folder / "calibrations").seconds_each(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, nargs=2, default=[30, 300])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        print(f"Apart from its tasks, a submission costs {overhead(folder):.2f} s.\n")
        print("| Submissions | Seconds each | Grader MB, middle and end | Peak MB with workers |")
        print("|---|---|---|---|", flush=True)
        for size in options.students:
            write_class(folder / f"inbox-{size}", FIRST, size)
            course = folder / f"course-{size}"
            run = grade(folder / f"inbox-{size}", course, folder / "calibrations", True)
            own = f"{run.grader_mb[len(run.grader_mb) // 2]:.0f}, {max(run.grader_mb[-3:]):.0f}"
            row = f"{size} | {run.seconds_each(10):.2f} | {own} | {max(run.total_mb):.0f}"
            print(f"| {row} |", flush=True)


if __name__ == "__main__":
    main()
