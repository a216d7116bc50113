"""Makes version-1.zip: files as commit 0c50e08 wrote them. Run it with that commit's package:

git worktree add ../v1 0c50e08
cd ../v1 && PYTHONPATH=. python PATH/TO/make_version_1.py OUT.zip
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell
from nbgrader.api import Gradebook
from tests.gradebook.classroom import marks, notebook_of

from tests.classroom import FIRST, notebook, run, sample, simulate_calibration

SETTINGS = f"""\
time_zone = "UTC"
[assignments.{FIRST}]
due = "2026-10-02 23:59"
late_penalty_per_day = "10%"
[assignments.{FIRST}.tasks.eager_loop]
points = 2
"""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else nbformat.writes(content))


def ordinary(answer):
    return notebook_of(
        new_code_cell(answer, metadata=marks("f", solution=True)),
        new_code_cell("assert f() == 1", metadata=marks("test", grade=True, points=2, locked=True)),
    )


def main(root):
    os.environ["AUTOGRADER_CALIBRATIONS"] = str(root / "calibrations")
    simulate_calibration(FIRST, reference=1)
    right = notebook(FIRST)
    wrong = notebook(FIRST, honest_timer=sample("honest_timer", "takes_the_mean"))
    solution = "def f():\n    ### BEGIN SOLUTION\n    return 1\n    ### END SOLUTION"
    for name, content in {
        "course/course.toml": SETTINGS,
        "course/source/ps/p.ipynb": ordinary(solution),
        "canvas/ann_11_501_work.ipynb": right,
        "canvas/bob_LATE_12_502_work.ipynb": wrong,
        "canvas/cy_13_503_work.ipynb": nbformat.writes(right)[:900],
        **{f"folders/{student}/draft.ipynb": right for student in ("ivy", "joe")},
        **{f"folders/{student}/final.ipynb": wrong for student in ("ivy", "joe")},
        "tree/kim/ps/p.ipynb": ordinary("def f():\n    print('mine')\n    return 1"),
        "tree/kim/ps/timestamp.txt": "2026-10-01 12:00:00 UTC",
    }.items():
        write(root / name, content)
    for inbox in ("canvas", "folders", "tree"):
        assert run("grade", inbox, "--course", "course", cwd=root).returncode == 0
    with Gradebook(f"sqlite:///{root}/course/gradebook.db") as book:
        book.find_grade("check_honest_timer", FIRST, FIRST, "bob_12").manual_score = 1
        book.find_grade("check_honest_timer", FIRST, FIRST, "ivy").needs_manual_grade = False
        book.db.commit()
    run("export", "--course", "course", "--out", "grades.csv", cwd=root)
    for id in (FIRST, "02-inside-fit", "10-pinn"):
        shutil.copytree(f"solutions/{id}", root / "solutions" / id)
        shutil.copytree(f"exercises/{id}", root / "exercises" / id)
    (made,) = (root / "calibrations").iterdir()
    made.rename(made.with_name("FINGERPRINT"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", folder)
