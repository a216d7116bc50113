import errno
import json
import os
import shutil
import sqlite3
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import nbformat
import pytest

from autograder.course.entries import IN_PLACE, Grading
from autograder.errors import InputError
from autograder.results import from_json
from tests.course.classroom import (
    LAB,
    STARTER,
    build,
    export,
    finals,
    grade_by_hand,
    gradebook,
    graded,
    inconclusive,
    install,
    opened,
    refused,
    scores,
    store,
)


@pytest.fixture
def session(directory):
    return directory


def autograded(path, student):
    return nbformat.read(path / "autograded" / student / LAB / f"{LAB}.ipynb", 4)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_course_is_created_with_nothing_on_the_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    path = build(tmp_path / "new" / "course", graded("ada"))
    assert scores(path) == {"ada": "10"}
    with sqlite3.connect(path / "gradebook.db") as database:
        assert len(database.execute("SELECT * FROM alembic_version").fetchall()) == 1


def test_an_instructors_configuration_is_followed_and_kept(tmp_path):
    path = tmp_path / "course"
    path.mkdir()
    config = (
        "c.CourseDirectory.db_url = 'sqlite:///mine.db'\n"
        "c.CourseDirectory.autograded_directory = 'marked'\n"
        "c.ClearSolutions.code_stub = {'python': 'raise NotImplementedError'}\n"
    )
    (path / "nbgrader_config.py").write_text(config)
    build(path, graded("ada"))
    assert (path / "nbgrader_config.py").read_text().startswith(config)
    assert (path / "mine.db").exists() and not (path / "gradebook.db").exists()
    assert (path / "marked" / "ada" / LAB / f"{LAB}.ipynb").exists()
    assert nbformat.read(path / "release" / LAB / f"{LAB}.ipynb", 4).cells[1].source == STARTER


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("nbgrader_config.py", "c.x = (", "SyntaxError"),
        ("nbgrader_config.py", "c.CourseDirectory.root = '/elsewhere'", "CourseDirectory.root"),
        ("record.db", "This is no database. " * 50, "autograder restore"),
        ("record.db", "", "autograder restore"),
    ],
)
def test_a_damaged_course_is_refused_with_the_cause(path, name, content, cause):
    (path / name).write_text(content)
    with pytest.raises(InputError, match=cause), opened(path):
        pass
    assert (path / name).read_text() == content


def test_a_lost_record_is_never_replaced_by_an_empty_one(path):
    (path / "record.db").unlink()
    with pytest.raises(InputError, match="autograder restore"), opened(path):
        pass


def test_reading_writes_nothing(session):
    store(session, graded("ada"))
    course, before = session.course, files(session.course.path)
    assert course.final(("ada", LAB)).score == course.finals(course.everyone())[0].score == 10
    assert course.summaries() and files(course.path) == before


def test_installing_again_changes_nothing(session):
    store(session, graded("ada"))
    before = files(session.course.path)
    install(session)
    assert files(session.course.path) == before


def test_points_and_cells_can_change_after_submissions(path):
    build(path, graded("ada"))
    grade_by_hand(path, "ada", "why", 1.5)
    with opened(path) as session:
        install(session, points=9, tasks=("fast_steps", "extra"))
        session.write_copies()
    with gradebook(path) as book:
        notebook = book.find_submission_notebook(LAB, LAB, "ada")
        assert notebook.max_score == 15
        found = {grade.name: grade.score for grade in notebook.grades}
        assert found == {"check_fast_steps": 6, "check_extra": 0, "why": 1.5}
    assert scores(path) == {"ada": ""}


def test_a_cell_with_a_manual_grade_cannot_be_dropped(path):
    build(path, graded("ada"))
    grade_by_hand(path, "ada", "why", 1.5)
    with opened(path) as session, pytest.raises(InputError, match="ada has a manual grade"):
        install(session, question=False)
    assert scores(path) == {"ada": "11.5"}


def test_manual_grades_and_comments_survive_a_regrade_and_a_refusal(path):
    build(path, graded("ada", 2.0))
    grade_by_hand(path, "ada", "why", 1.5)
    grade_by_hand(path, "ada", "check_serving", 3)
    with gradebook(path) as book:
        book.find_comment("why", LAB, LAB, "ada").manual_comment = "Well put."
        book.db.commit()
    build(path, refused("ada"), graded("ada", 6.0))
    assert scores(path) == {"ada": ""}  # The new attempt earns more than the manual 3.
    grade_by_hand(path, "ada", "check_serving", 3)
    assert scores(path) == {"ada": "10.5"}
    build(path, graded("ada", 6.0, 1.0))
    assert "earlier attempt" in export(path, "csv").warnings[0]
    with gradebook(path) as book:
        assert book.find_comment("why", LAB, LAB, "ada").comment == "Well put."


def test_an_unmatched_file_is_superseded_only_by_a_later_run(path):
    build(path, graded("ada"), refused("ada", assignment=""))
    assert "matched no assignment" in export(path, "csv").warnings[0]
    build(path, graded("ada", 1.0))
    assert export(path, "csv").warnings == []


@pytest.mark.parametrize(("typed", "expected"), [(6, "10"), (0, "4"), (None, "6")])
def test_a_task_under_review_is_held_back_until_settled_in_formgrader(path, typed, expected):
    build(path, inconclusive("ada"))
    with gradebook(path) as book:
        assert book.find_grade("check_fast_steps", LAB, LAB, "ada").needs_manual_grade
    assert scores(path) == {"ada": ""}
    grade_by_hand(path, "ada", "check_fast_steps", typed)
    assert scores(path) == {"ada": expected}
    assert "Too close to call." not in (path / "reports" / "class.html").read_text()
    assert "Waiting" not in (path / "reports" / LAB / "ada.html").read_text()


def test_a_written_answer_waits_for_a_person_and_a_blank_one_does_not(session):
    store(session, graded("ada"), written="Because.")
    store(session, graded("bob"))
    ada, bob = finals(session)
    assert (ada.score, ada.so_far, ada.is_only_unread) == (None, 10, True)
    assert (bob.score, bob.note) == (10, "")


def test_a_locked_gradebook_loses_nothing(path):
    build(path, graded("ada", 2.0))
    config = path / "nbgrader_config.py"
    config.write_text("c.CourseDirectory.db_url = 'sqlite:///gradebook.db?timeout=0.05'")
    with opened(path) as session:
        install(session)
        other = sqlite3.connect(path / "gradebook.db")
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(InputError, match="locked by another program"):
            store(session, graded("ada"))
        other.rollback()
        assert store(session, graded("ada")).score == 10
    other.execute("BEGIN EXCLUSIVE")
    with pytest.raises(InputError, match="locked by another program"), opened(path):
        pass
    other.close()


def test_a_result_is_stored_whole(session):
    result = graded("ada", 2.0, name="Ada Student", seed="c0ffee")
    store(session, result)
    (stored,) = from_json(
        json.loads((session.course.path / "results" / LAB / "ada.json").read_text())
    )
    assert stored == replace(
        result, file="mine.ipynb", attempts=("mine.ipynb",), attempt=1, final_score=6
    )
    assert "About the first." in (session.course.path / "reports" / LAB / "ada.html").read_text()
    copy = session.course.path / "submitted" / "ada" / LAB / f"{LAB}.ipynb"
    assert copy.read_bytes() == (session.course.path.parent / "mine.ipynb").read_bytes()
    with gradebook(session.course.path) as book:
        entry = book.find_submission(LAB, "ada")
        assert (entry.score, entry.max_score, entry.needs_manual_grade) == (6, 12, False)
        assert (entry.student.first_name, entry.student.last_name) == ("Ada", "Student")


def test_the_autograded_notebook_shows_added_cells_and_feedback_but_no_solution(session):
    written = "See <script>alert(1)</script> and $a<b$."
    store(
        session,
        graded("ada", warnings=("<img src=x>",)),
        written=written,
        added="def my_helper(): ...",
    )
    shown = autograded(session.course.path, "ada")
    nbformat.validate(shown)
    text = nbformat.writes(shown)
    assert "my_helper" in text and "make_trainer = mine" in text
    assert "the_reference_answer" not in text and "<script" not in text and "<img" not in text
    assert "About the first." in shown.cells[4].outputs[0].data["text/html"]


def test_a_refusal_gives_no_score_and_takes_none_away(path):
    build(path, graded("ada"), refused("ada"), refused("bob"), refused("cy", assignment=""))
    assert scores(path) == {"ada": "", "bob": "", "cy": ""}
    with gradebook(path) as book:
        assert book.find_submission(LAB, "ada").score == 10


def test_a_fault_of_the_grader_is_held_back(path):
    build(path, replace(inconclusive("bob"), tasks=(), message="The grader failed."))
    assert "The grader failed." in export(path, "csv").held_back[0]


@pytest.mark.parametrize("content", [None, b"", b"This is no database. " * 50])
def test_all_that_the_gradebook_has_lost_comes_back(path, content):
    build(path, graded("ada"))
    grade_by_hand(path, "ada", "why", 1.5)
    assert scores(path) == {"ada": "11.5"}
    (path / "gradebook.db").unlink()
    shutil.rmtree(path / "source")
    if content is not None:
        (path / "gradebook.db").write_bytes(content)
    assert scores(path) == {"ada": "11.5"}
    with gradebook(path) as book:
        assert book.find_submission(LAB, "ada").score == 11.5


def test_an_old_copy_of_the_gradebook_takes_nothing_back(path):
    build(path, graded("ada"))
    old = (path / "gradebook.db").read_bytes()
    grade_by_hand(path, "ada", "why", 1.5)
    assert scores(path) == {"ada": "11.5"}
    (path / "gradebook.db").write_bytes(old)
    assert scores(path) == {"ada": "11.5"}


def test_scores_of_nbgraders_own_autograde_are_named_and_stay_until_the_next_grading(path):
    build(path, graded("ada"))
    with opened(path) as session:  # As an ordinary assignment.
        described = session.course.facts.of(LAB).description
        session.course.describe(LAB, replace(described, keys={"": "key"}, version=""))
        shutil.rmtree(path / "source")
        session.course.add_result(("ada", LAB), Grading(1, graded("ada"), {"": "key"}))
    with gradebook(path) as book:
        book.find_grade("check_serving", LAB, LAB, "ada").auto_score = 1
        book.db.commit()
    said = []
    with opened(path, say=said.append) as session:
        assert "`nbgrader autograde` has replaced" in finals(session)[0].note
        session.course.add_result(("ada", LAB), Grading(1, graded("ada"), {"": "key"}))
    assert ["from 10 to 7" in said[0], "from 7 to 10" in said[1]] == [True, True]


def test_a_timed_assignments_scores_are_put_back_after_nbgraders_own_autograde(path):
    build(path, graded("ada", 2.0))
    with gradebook(path) as book:
        book.find_grade("check_fast_steps", LAB, LAB, "ada").auto_score = 6
        book.db.commit()
    assert scores(path) == {"ada": "6"}
    with gradebook(path) as book:
        assert book.find_submission(LAB, "ada").score == 6


def test_files_handed_in_inside_the_course_stay_as_they_are(session):
    folder = session.course.path / "submitted" / "ada" / LAB
    folder.mkdir(parents=True)
    (folder / f"{LAB}.ipynb").write_text("the blank original")
    before = files(folder)
    (folder / "timestamp.txt").write_text("2026-03-01 12:00:00 +0200")
    time = datetime(2026, 3, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    store(session, graded("ada", submitted_at=time), origin=IN_PLACE)
    assert files(folder) == before | {folder / "timestamp.txt": b"2026-03-01 10:00:00 UTC"}
    assert list(files(session.course.path / "replaced").values()) == [b"2026-03-01 12:00:00 +0200"]


def test_a_name_cannot_lead_out_of_the_course(session):
    with pytest.raises(InputError, match="cannot be the name"):
        store(session, refused("../ada"))


def test_a_disk_that_fills_at_any_write_loses_nothing(path, monkeypatch):
    with opened(path) as session:
        store(session, graded("ada", 2.0), code="first = 1")

    def fsync(descriptor):
        nonlocal room
        if (room := room - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    for failures in range(99):
        room = failures
        try:
            with opened(path) as session:
                assert store(session, graded("ada"), code="second = 2").score == 10
            break
        except InputError as error:
            assert "is full" in str(error)
            assert b"first = 1" in b"".join(files(path / "attempts").values())
    assert 3 <= failures < 98
