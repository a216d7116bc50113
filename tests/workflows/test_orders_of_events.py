"""Orders of events after which a score could be wrong, or work could be lost."""

import sqlite3
import threading
from contextlib import closing

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell
from nbgrader.api import Gradebook

from autograder.workflows.intake import take_in
from autograder.workflows.orders import Order

ANN = "ann", "week-1"
RULES = '[assignments.week-1]\ndue = "2025-11-01 20:00 UTC"\nlate_penalty_per_day = "10%"\n'
LOWERED = "[assignments.week-1.tasks.first_1]\npoints = 1\n"
HELD = {"ann": "needs_review"}


def hand_in(term, hour, notebook, graded=True):
    """An attempt that is not graded waits, as it does on the server."""
    name = term.dated(str(hour), "ann", f"2025-11-01 {hour}:00", notebook)
    if graded:
        return term.grade(name)
    with term.session() as session:
        take_in(Order(term.root / name, term.course, term.root / "solutions"), session, term.root)
        return session.write_copies()


def attempts(term):
    with term.session() as session:
        return len(session.course.history(*ANN).attempts)


@pytest.mark.parametrize("counts", ["latest", "best"])
def test_points_given_while_a_new_answer_waits_are_not_for_that_answer(term, counts):
    term.write("course/course.toml", f'counts = "{counts}"')
    hand_in(term, 10, term.notebook(1, 1, why="One answer."))
    hand_in(term, 11, term.notebook(why="Another."), graded=False)
    if counts == "latest":
        term.by_hand("ann", "why", 2)
    else:
        term.run("mark", "ann", "--cell", "why", "--points", "2")
    term.grade("11")
    assert term.scores() == HELD


def test_going_back_to_an_earlier_answer_does_not_keep_the_other_ones_points(term):
    for hour, answer, points in ((10, "Good.", 2), (11, "Bad.", 0)):
        hand_in(term, hour, term.notebook(why=answer))
        term.by_hand("ann", "why", points)
    hand_in(term, 12, term.notebook(why="Good."))
    assert term.scores() == HELD


def test_new_points_hold_back_old_results_and_then_old_marks(term):
    hand_in(term, 10, term.notebook(1, 4))
    term.run("mark", "ann", "--cell", "first_1", "--points", "6")
    term.write("course/course.toml", LOWERED)
    assert term.scores() == HELD
    term.grade("10")
    assert term.scores() == HELD
    term.run("mark", "ann", "--cell", "first_1", "--points", "1")
    assert term.scores() == {"ann": 5}


def test_points_for_an_old_attempt_do_not_settle_a_new_ones_review(term):
    hand_in(term, 10, term.notebook(0, 4))
    term.run("mark", "ann", "--cell", "first_1", "--points", "1")
    hand_in(term, 11, term.notebook(-1, 4))
    assert term.scores() == HELD


def test_the_same_download_again_does_not_undo_a_time_that_was_given(term):
    term.write("course/course.toml", RULES)
    hand_in(term, 10, term.notebook())
    term.run("mark", "ann", "--handed-in", "2025-11-03 12:00 UTC")
    term.grade("10")
    assert (term.scores(), attempts(term)) == ({"ann": 8}, 1)


@pytest.mark.parametrize(
    "code",
    [
        "k = {}\ndef first_1(n, k=k): return k",
        "k = {}\ndef first_1(n):\n    return (lambda k: k)(k)",
        "def abs(n): return {}\ndef first_1(n):\n    return given(n)",
    ],
)
def test_a_change_that_an_answer_reaches_in_any_way_runs_it_again(term, code):
    term.edit("solutions/week-1/week-1.py", "return n + 1", "return abs(n)")
    hand_in(term, 10, term.notebook(code.format(42)))
    hand_in(term, 11, term.notebook(code.format(7)))
    assert term.runners.jobs[1].tasks[0].id == "first_1"


def test_a_dismissed_attempt_leaves_the_gradebook_and_a_graded_one_is_marked_by_cell(term):
    hand_in(term, 10, term.notebook())
    assert "one of its cells" in term.run("mark", "ann", "--points", "9", status=2).stderr
    term.run("mark", "ann", "--dismiss", "1")
    with Gradebook(f"sqlite:///{term.course / 'gradebook.db'}") as book:
        assert not book.assignment_submissions("week-1")


def test_an_edit_that_formgrader_commits_during_our_write_is_taken_in(term):
    hand_in(term, 10, term.notebook(1, 1))
    path = term.course / "gradebook.db"
    with (
        term.session() as session,
        closing(sqlite3.connect(path, check_same_thread=False)) as other,
    ):
        other.execute("UPDATE grade SET manual_score = 2 WHERE auto_score = 1")
        threading.Timer(0.2, other.commit).start()
        session.write_copies([])
        session.take_in_edits()
        assert session.course.final(ANN).score == 4


def test_collected_work_is_not_overwritten_before_it_is_graded(term):
    for hour in (10, 11):
        hand_in(term, hour, term.notebook(hour - 9, 0))
    term.write("course/submitted/ann/week-1/week-1.ipynb", term.notebook())
    term.write("course/submitted/ann/week-1/timestamp.txt", "2025-11-01 12:00")
    assert "not graded yet" in term.run("pick", "ann", "--attempt", "1").stderr
    term.grade("course")
    assert term.scores() == {"ann": 10}


def test_a_restore_brings_back_neither_old_settings_nor_an_old_attempts_files(term):
    term.write("course/course.toml", RULES.replace("20:00", "09:00"))
    term.write("10/ann/week-1/helper.py", "")
    hand_in(term, 10, term.notebook("import helper"))
    term.run("backup", "--out", "backup.zip")
    term.write("course/course.toml", RULES)
    hand_in(term, 11, term.notebook("import helper\ndef first_1(n): return 6"))
    (term.course / "course.toml").unlink()
    term.run("restore", "backup.zip")
    term.grade("course")
    assert (term.scores(), attempts(term)) == ({"ann": 10}, 2)


def test_a_file_name_that_is_not_utf_8_stops_nobody(term):
    term.write("in/ann/week-1/caf\udce9.ipynb", term.notebook())
    term.grade("in")
    assert term.scores() == {"ann": 10}


@pytest.mark.parametrize("new_cell", [new_markdown_cell, new_code_cell])
def test_an_answer_in_a_new_cell_below_the_question_is_read(term, new_cell):
    notebook = term.notebook()
    notebook.cells.append(new_cell("# It is traced once."))
    hand_in(term, 10, notebook)
    assert term.scores() == HELD


def test_a_rewritten_answer_stays_unread_when_the_old_one_comes_again(term):
    term.write("course/course.toml", 'counts = "best"')
    hand_in(term, 10, term.notebook(1, why="So."))
    term.by_hand("ann", "why", 1)
    hand_in(term, 11, term.notebook(1, why="A better one."))
    hand_in(term, 12, term.notebook(why="So."))
    assert term.scores() == HELD
