"""A course that commit 2679ebc stored opens whole. make_version_2.py says what it holds."""

import hashlib
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.releases.test_version_1 import table

WORK = "course/attempts/week-1"


@pytest.fixture
def old(term):
    zipfile.ZipFile(Path(__file__).with_name("version-2.zip")).extractall(term.root)
    return term


def exported(term):
    return [row for row in table(term.run("export").stdout) if row["student"] != "waiting"]


def settled(term):
    return table((term.root / "grades.csv").read_text())


def test_its_scores_stand_and_those_under_a_new_rule_are_listed_once(old):
    said = old.run("report").stderr
    listed = [line.split()[3] for line in said.splitlines() if line.startswith("Stands as")]
    assert listed == ["ann_11", "clocks", "mailed", "unread"] and "Changed" not in said
    assert exported(old) == settled(old) and "Stands as" not in old.run("report").stderr


def test_nothing_is_graded_again_but_the_upload_that_waited(old):
    for inbox in ("first", "second", "canvas", "mail-1", "course/submitted"):
        assert "Changed" not in old.grade(inbox).stderr
    assert len(old.runners.jobs) == 1 and old.scores(2)["waiting"] == 4
    assert exported(old) == settled(old)


def test_its_decisions_and_links_no_longer_need_the_gradebook(old):
    old.run("report")
    (old.course / "gradebook.db").unlink()
    assert exported(old) == settled(old) and "Well put." in old.page("marked")
    secret = (old.root / "instructor.txt").read_text().split("/")[-2]
    with old.session() as session:
        facts = session.course.facts
    assert {link.person for link in facts.links.values()} == {"instructor", "online"}
    assert facts.links[hashlib.sha256(secret.encode()).hexdigest()].is_instructor
    assert facts.of("week-1").is_released and facts.of("week-1").columns["canvas"]


def test_new_work_and_new_times_follow_the_new_rules(old):
    old.run("mark", "ann_11", "--handed-in", "2025-11-04 12:00")
    old.grade(old.dated("new", "unread", "2025-11-01 13:00", old.notebook(why="New words.")))
    assert [old.scores()[student] for student in ("ann_11", "unread")] == [7, "needs_review"]


@pytest.mark.parametrize("upgraded_first", [True, False])
def test_a_change_of_a_task_is_not_lost_in_the_upgrade(old, upgraded_first):
    if upgraded_first:
        old.run("report")
        old.edit("solutions/week-1/public/assignment.py", "A short one.", "A longer one.")
    else:
        old.edit("solutions/week-1/cases.toml", "977", "976")
    old.grade("canvas")
    assert len(old.runners.jobs) > 10


def test_results_stand_if_the_solutions_were_not_at_hand_for_the_upgrade(old):
    (old.root / "solutions").rename(old.root / "away")
    old.run("report")
    old.grade("first", "--solutions", "away")
    assert not old.runners.jobs


def test_damage_holds_back_only_the_scores_that_it_touches(old):
    old.write(f"{WORK}/listed/1/result-1.json", '{"result": {')
    old.write(f"{WORK}/granted/decisions.json", "{")
    shutil.rmtree(old.root / WORK / "picked/1")
    (old.root / WORK / "marked/1/files/week-1.ipynb").unlink()
    before = {row["student"]: row["score"] for row in settled(old) if row["assignment"] == "week-1"}
    after = {student: row["score"] for student, row in old.rows().items()}
    assert after == before | dict.fromkeys(["listed", "granted", "picked", "waiting"], "")
    assert "is missing or damaged" in old.rows()["marked"]["note"]
    old.grade("first")
    assert old.scores()["listed"] == 10


def test_marks_that_the_gradebook_had_lost_before_the_upgrade_are_not_taken_for_zero(old):
    (old.course / "gradebook.db").unlink()
    assert [old.scores()[student] for student in ("marked", "picked")] == ["needs_review", 5]


def test_an_upgrade_that_was_interrupted_loses_nothing(old, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("autograder.workflows.migration.format_2.Reader.read_work", None)
        with pytest.raises(TypeError), old.session():
            pass
    assert exported(old) == settled(old)
