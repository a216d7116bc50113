"""Stock nbgrader's own commands, inside a course that the autograder wrote."""

import subprocess
import sys
from datetime import UTC, datetime

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from tests.course.classroom import (
    LAB,
    STARTER,
    build,
    export,
    grade_by_hand,
    graded,
    inconclusive,
    marks,
    notebook_of,
    refused,
    rows,
)

# One process for all the commands, since each would spend seconds on imports.
RUN = """
import sys
from nbgrader.apps import AutogradeApp, ExportApp, GenerateAssignmentApp, GenerateFeedbackApp
for command in sys.argv[1:]:
    name, *arguments = command.split()
    app = globals()[name + "App"]()
    app.initialize(arguments)
    app.start()
"""


def nbgrader(path, *commands):
    done = subprocess.run(
        [sys.executable, "-c", RUN, *commands], cwd=path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.course
def test_stock_commands_work_and_agree_with_ours(path):
    rules = 'due = "2026-03-01 12:00 UTC"\nlate_penalty_per_day = "50%"'
    (path / "course.toml").write_text(f"[assignments.{LAB}]\n{rules}")
    early, late = (datetime(2026, 3, day, tzinfo=UTC) for day in (1, 2))
    ada = graded("ada", 2.0, submitted_at=late, name='=Doe, "Ada" <b>')
    others = inconclusive("bob"), graded("cy"), refused("cy"), graded("di", submitted_at=early)
    build(path, ada, *others)
    grade_by_hand(path, "ada", "why", 2)
    answer = "def f():\n    ### BEGIN SOLUTION\n    return 1\n    ### END SOLUTION"
    (path / "source" / "own").mkdir()
    own = notebook_of(new_code_cell(answer, metadata=marks("f", solution=True)))
    nbformat.write(own, path / "source" / "own" / "own.ipynb")

    log = nbgrader(
        path,
        f"GenerateAssignment {LAB} --force",
        "GenerateAssignment own",
        f"GenerateFeedback {LAB} --student=ada",
        f"Export --assignment={LAB}",
        "Export --exporter=nbgrader.plugins.CsvExportPlugin --to=plain.csv --assignment=" + LAB,
    )

    assert nbformat.read(path / "release" / LAB / f"{LAB}.ipynb", 4).cells[1].source == STARTER
    assert "NotImplementedError" in (path / "release" / "own" / "own.ipynb").read_text()
    assert "No score for bob" in log
    assert "About the first." in (path / "feedback" / "ada" / LAB / f"{LAB}.html").read_text()
    stock = rows((path / "grades.csv").read_text(), "student_id")
    plain = rows((path / "plain.csv").read_text(), "student_id")
    ours = rows(export(path, "csv").text)
    assert [row["score"] for row in stock.values()] == ["4.0", "", "", "10.0"]
    assert [row["score"] for row in ours.values()] == ["4", "", "", "10"]
    assert (stock["ada"], stock["di"]) == (plain["ada"], plain["di"])
    assert (stock["ada"]["last_name"], stock["ada"]["first_name"]) == ("Doe", "Ada b")


@pytest.mark.course
def test_formgraders_autograde_button_goes_through_the_contained_grader(term):
    term.run("bundle", "--assignment", "week-1")
    source, leak = term.course / "source/week-1/week-1.ipynb", term.root / "leak"
    prying = f"open({str(leak)!r}, 'w').write(open({str(source)!r}).read())"
    notebook = term.notebook()
    notebook.cells.append(new_code_cell(prying))
    term.write("course/submitted/ann/week-1/week-1.ipynb", notebook)
    button = """
from nbgrader.apps import NbGrader, NbGraderAPI
app = NbGrader()
app.load_config_file()
outcome = NbGraderAPI(config=app.config).autograde("week-1", "ann")
assert outcome["success"], outcome
"""
    subprocess.run([sys.executable, "-c", button], cwd=term.course, check=True)
    assert term.scores() == {"ann": 10} and not leak.exists()
