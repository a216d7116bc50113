"""Grading adds to a history, and a policy or the instructor picks the attempt that counts."""

import pytest
from nbgrader.api import Gradebook

from autograder.errors import InputError
from tests.classroom import by_student

RULES = """time_zone = "UTC"
[assignments.week-1]
due = "2026-10-02 23:59"
late_penalty_per_day = "10%"
"""
A_DAY_LATE = "--handed-in", "2026-10-03 09:00"
LATE = "2026-10-04 09:00:00 UTC"


def test_an_older_download_after_a_newer_one_changes_nothing(term):
    term.write("course/course.toml", RULES)
    term.grade(term.download("new", {"ann_LATE_11_600_w.ipynb": term.notebook(4, 0)}))
    term.run("mark", "ann_11", *A_DAY_LATE)
    older = term.grade(term.download("old", {"ann_11_500_w.ipynb": term.notebook(0, 0)}), "--json")
    assert term.scores() == {"ann_11": 3.6}
    assert "Changed" not in older.stderr and len(by_student(older)["ann_11"]["attempts"]) == 2


def test_a_folder_that_is_graded_again_does_not_bring_back_its_older_work(term):
    term.grade(term.download("a", {"ann.ipynb": term.notebook(1, 1)}))
    newer = term.grade(term.download("b", {"ann.ipynb": term.notebook(5, 1)}))
    assert "Changed: ann (week-1) from 2 to 6: attempt 2 (ann.ipynb) counts now" in newer.stderr
    assert "(unchanged)" in term.grade("a").stderr
    assert term.scores() == {"ann": 6}


def test_the_best_attempt_is_the_best_after_its_penalty(term):
    term.write("course/course.toml", RULES)
    files = {
        "ann_11_500_w.ipynb": term.notebook(5.5, 4),
        "ann_LATE_11_600_w.ipynb": term.notebook(),
    }
    term.grade(term.download("a", files))
    term.run("mark", "ann_11", *A_DAY_LATE)
    assert term.scores() == {"ann_11": 9}
    term.write("course/course.toml", f'counts = "best"\n{RULES}')
    assert "from 9 to 9.5: attempt 1" in term.run("export").stderr
    assert term.shown("ann_11") == {9.5} and len(term.runners.jobs) == 2
    assert "return 5.5" in (term.course / "autograded/ann_11/week-1/week-1.ipynb").read_text()


def test_under_best_a_review_is_needed_only_where_it_can_matter(term):
    term.write("course/course.toml", 'counts = "best"')
    files = {"ann_1_500_w.ipynb": term.notebook(6, 2), "ann_1_600_w.ipynb": term.notebook(-1, 4)}
    files |= {"bob_2_501_w.ipynb": term.notebook(), "bob_2_601_w.ipynb": term.notebook(-1, 4)}
    term.grade(term.download("a", files))
    assert term.scores() == {"ann_1": "needs_review", "bob_2": 10}
    term.by_hand("ann_1", "check_first_1", 1)
    assert term.scores()["ann_1"] == 8


def test_a_score_that_settled_a_review_does_not_follow_the_student_to_the_next_attempt(term):
    term.grade(term.download("a", {"ann_1_500_w.ipynb": term.notebook(-1, 4)}))
    term.by_hand("ann_1", "check_first_1", 2)
    term.grade(term.download("b", {"ann_1_600_w.ipynb": term.notebook(6, 4)}))
    assert term.scores() == {"ann_1": 10}
    term.run("pick", "ann_1", "--attempt", "1")
    assert term.scores() == {"ann_1": 6}


@pytest.mark.parametrize("classmates", [1, 3])
def test_last_weeks_notebook_in_this_weeks_slot_needs_a_review_and_replaces_nothing(
    term, classmates
):
    term.write("course/course.toml", RULES)
    first = {"ann_1_501_w.ipynb": term.notebook(), "bob_2_502_w.ipynb": term.notebook(1, 1)}
    term.grade(term.download("one", first))
    second = {"ann_1_601_w.ipynb": term.notebook(0, 0), "bob_2_602_w.ipynb": term.notebook()}
    second |= {f"s_{n}_60{n}_w.ipynb": term.notebook(week=2) for n in range(3, 3 + classmates)}
    term.download("two", second)
    for _ in range(2):
        term.grade("two")
        assert [term.scores()[student] for student in ("ann_1", "bob_2")] == [10, 2]
        assert {term.scores(2)[student] for student in ("ann_1", "bob_2")} == {"needs_review"}
    assert "--attempt 2" in term.rows()["bob_2"]["note"]
    term.run("pick", "bob_2", "--assignment", "week-1", "--attempt", "2")
    assert term.scores()["bob_2"] == "needs_review"
    term.run("mark", "bob_2", "--assignment", "week-1", *A_DAY_LATE)
    assert term.scores()["bob_2"] == 9


def test_a_first_attempt_in_the_wrong_slot_gets_no_points_without_a_review(term):
    files = {f"s_{n}_60{n}_w.ipynb": term.notebook(week=2) for n in (1, 2)}
    term.grade(term.download("two", files | {"ann_3_603_w.ipynb": term.notebook()}))
    assert term.scores()["ann_3"] == "needs_review"


def test_in_a_plain_folder_an_odd_notebook_replaces_no_settled_grade_in_silence(term):
    term.grade(term.download("one", {"ann.ipynb": term.notebook()}))
    files = {f"{name}.ipynb": term.notebook(week=2) for name in ("bob", "cy")}
    done = term.grade(term.download("two", files | {"ann.ipynb": term.notebook(0, 0)}))
    assert term.scores()["ann"] == "needs_review" and "from 10 to held back" in done.stderr


def test_two_downloads_in_one_folder_are_both_graded(term):
    files = {f"s_{n}_50{n}_w.ipynb": term.notebook() for n in (1, 2, 3)}
    term.grade(
        term.download("a", files | {f"s_{n}_60{n}_w.ipynb": term.notebook(week=2) for n in (1, 2)})
    )
    assert term.scores(2) == {"s_1": 10, "s_2": 10, "s_3": "not_submitted"}


@pytest.mark.parametrize("source", ["course/submitted", "course", "course/submitted/ann_11"])
def test_grading_the_courses_own_copies_keeps_late_marks_and_lms_ids(term, source):
    term.write("course/course.toml", RULES)
    term.grade(term.download("a", {"ann_LATE_11_600_w.ipynb": term.notebook()}))
    before = term.rows()
    assert "(unchanged)" in term.grade(source).stderr
    assert term.rows() == before and before["ann_11"]["lms_id"] == "11"


@pytest.fixture
def unclear(term):
    files = {"ivy/final.ipynb": term.notebook(1, 1), "ivy/old.ipynb": term.notebook()}
    term.grade(term.download("download", files | {"joe/w.ipynb": term.notebook()}))
    assert term.scores()["ivy"] == "needs_review"
    return term


@pytest.mark.parametrize(
    "settling",
    [("pick", "IVY", "--attempt", "final.ipynb"), ("grade", "download/ivy/final.ipynb")],
)
def test_a_choice_of_attempt_stays_open_until_it_is_settled_and_then_stays_settled(
    unclear, settling
):
    unclear.run("regrade", "ivy")
    assert unclear.scores()["ivy"] == "needs_review"
    unclear.run(*settling)
    unclear.grade("download")
    unclear.run("regrade", "ivy")
    assert unclear.scores() == {"ivy": 2, "joe": 10}
    assert "Waiting" not in unclear.page("ivy")
    unclear.write("course/course.toml", "[assignments.week-1.tasks.first_1]\npoints = 0.5")
    unclear.grade("download")
    assert unclear.scores()["ivy"] == 1.5


def test_a_pick_can_be_taken_back_and_gives_way_to_later_work(unclear):
    assert "ivy/old.ipynb" in unclear.run("pick", "ivy").stdout
    assert (
        "doesn't name one attempt" in unclear.run("pick", "ivy", "--attempt", "7", status=2).stderr
    )
    unclear.run("pick", "ivy", "--attempt", "1")
    unclear.run("pick", "ivy", "--attempt", "auto")
    assert unclear.scores()["ivy"] == "needs_review"
    unclear.run("pick", "ivy", "--attempt", "1")
    unclear.write("mail.ipynb", unclear.notebook(3, 3))
    unclear.grade("mail.ipynb", "--student", "ivy")
    assert unclear.scores() == {"ivy": 6, "joe": 10}


def test_a_damaged_resubmission_holds_the_score_back_and_loses_nothing(term):
    term.grade(term.download("a", {"ann_1_500_w.ipynb": term.notebook()}))
    term.grade(term.download("b", {"ann_1_600_week-1.ipynb": '{"cells": ['}))
    assert term.scores() == {"ann_1": "needs_review"}
    term.run("pick", "ann_1", "--attempt", "1")
    assert term.scores() == {"ann_1": 10}


def test_the_same_work_handed_in_again_late_is_not_late(term):
    term.write("course/course.toml", RULES)
    for name in ("ann_1_500_w.ipynb", "ann_LATE_1_600_w.ipynb"):
        term.grade(term.download(name[:-6], {name: term.notebook()}))
    assert term.scores() == {"ann_1": 10} and len(term.runners.jobs) == 1


def test_one_person_has_one_id_in_any_letter_case_and_after_a_change_of_name(term):
    term.run("bundle", "--assignment", "week-1")
    with Gradebook(f"sqlite:///{term.course / 'gradebook.db'}") as book:
        book.add_student("JDoe")
    term.grade(term.download("a", {"jdoe/week-1/w.ipynb": term.notebook()}))
    term.grade(term.download("b", {"leeann_11_500_w.ipynb": term.notebook(1, 1)}))
    term.grade(term.download("c", {"parkann_11_600_w.ipynb": term.notebook()}))
    assert term.scores() == {"JDoe": 10, "leeann_11": 10}


def test_a_student_whose_grading_was_killed_is_held_back_in_the_export(term, monkeypatch):
    def killed(job):
        raise KeyboardInterrupt

    term.download("a", {"ann.ipynb": term.notebook(), "bob.ipynb": term.notebook()})
    with monkeypatch.context() as patch:
        patch.setattr(term.runners, "submit", killed)
        term.grade("a", status=130)
    assert term.scores() == {"ann": "needs_review", "bob": "needs_review"}
    assert "Held back: bob (week-1): Grading has not finished" in term.run("export").stderr
    term.grade("a")
    assert term.scores() == {"ann": 10, "bob": 10}


def test_every_command_reads_the_settings_alike(term):
    for student in "ab":
        files = {"w.ipynb": term.notebook(3, 0), "timestamp.txt": LATE}
        term.download(f"in/{student}/week-1", files)
    extensions = '[assignments.Week_1.extensions]\na = "3 days"\nbb = "3 days"'
    term.write("course/course.toml", RULES.replace("week-1", "Week_1") + extensions)
    term.grade("in")
    assert term.scores() == {"a": 3, "b": 2.4}
    assert "extension for bb in week-1 matches no student" in term.run("export").stderr
    term.write("course/course.toml", RULES.replace("week-1", "weak-1"))
    assert "Write week-1" in term.run("export", status=2).stderr


def test_nothing_that_is_stored_of_an_attempt_ever_changes(term):
    def stored():
        paths = (term.course / "attempts").glob("*/*/[0-9]/**/*")
        return {path: path.read_bytes() for path in paths if path.is_file()}

    term.grade(term.download("a", {"ann_1_500_w.ipynb": term.notebook(1, 1)}))
    before = stored()
    term.grade(term.download("b", {"ann_1_600_w.ipynb": term.notebook()}))
    term.grade("a", "--force")
    assert before.items() <= stored().items()
    with term.session() as session, pytest.raises(InputError, match="never"):
        session.course.record.query("DELETE FROM entries")


def test_a_notebook_that_the_instructor_repairs_in_the_course_is_a_new_attempt(term):
    term.write("course/course.toml", RULES)
    term.grade(term.download("a", {"ann_LATE_1_500_w.ipynb": term.notebook(1, 1)}))
    term.run("mark", "ann_1", *A_DAY_LATE)
    term.write("course/submitted/ann_1/week-1/week-1.ipynb", term.notebook())
    assert "from 1.8 to 9: attempt 2" in term.run("regrade", "ann_1").stderr


def test_a_score_of_stock_nbgrader_is_not_replaced_in_silence(term):
    term.run("bundle", "--assignment", "week-1")
    with Gradebook(f"sqlite:///{term.course / 'gradebook.db'}") as book:
        book.add_student("ann")
        for grade in book.add_submission("week-1", "ann").notebooks[0].grades:
            grade.auto_score, grade.needs_manual_grade = 1, False
        book.db.commit()
    assert term.scores() == {"ann": 3}
    assert "from 3 to 10" in term.grade(term.download("a", {"ann.ipynb": term.notebook()})).stderr


def test_a_resubmission_that_only_looks_the_same_counts_if_it_scores_more(real_term):
    for upload, name in ((500, "m"), (600, "n")):
        answer = f"def helper({name}): return 42\ndef first_1(k): return helper(n=k)"
        files = {f"ann_1_{upload}_w.ipynb": real_term.notebook(answer)}
        real_term.grade(real_term.download(name, files))
    assert real_term.scores() == {"ann_1": 10}


def test_one_students_file_does_not_decide_what_a_download_is_for(term):
    def download(name, first, week):
        return term.download(
            name, {f"s_{n}_{first + n}_w.ipynb": term.notebook(week=week) for n in range(1, 5)}
        )

    term.grade(term.download("trial", {"me.ipynb": term.notebook()}))
    term.write("one/early_9_509_w.ipynb", term.notebook(week=2))
    term.grade(download("one", 500, week=1))
    term.grade(download("two", 600, week=2))
    assert [term.scores(week)["s_1"] for week in (1, 2)] == [10, 10]


def test_code_that_is_very_deeply_nested_stops_nobody(term):
    files = {f"s{n}.ipynb": term.notebook(second=f"x = {'1+' * n}1") for n in (1, 600, 900, 9000)}
    term.grade(term.download("a", files))
    assert set(term.scores().values()) == {6}


def test_under_best_a_late_retry_never_costs_a_task_that_was_scored_by_hand(term):
    term.write("course/course.toml", f'counts = "best"\n{RULES}')
    term.grade(term.download("a", {"ann_1_500_w.ipynb": term.notebook(0, 0)}))
    term.by_hand("ann_1", "check_second_1", 4)
    term.grade(term.dated("b", "ann_1", "2026-10-03 09:00", term.notebook(0, 4)))
    assert term.scores() == {"ann_1": 4}
    term.by_hand("ann_1", "check_second_1", 2)
    assert term.scores() == {"ann_1": "needs_review"}
    assert "Attempt 2 may earn more" in term.rows()["ann_1"]["note"]
    term.by_hand("ann_1", "check_second_1", None)
    assert term.scores() == {"ann_1": 3.6} and "earns" not in term.rows()["ann_1"]["note"]


def test_under_best_a_written_answer_in_another_attempt_is_not_lost(term):
    term.write("course/course.toml", 'counts = "best"')
    files = {"ann_1_500_w.ipynb": term.notebook(why="So."), "ann_1_600_w.ipynb": term.notebook()}
    files |= {
        "bob_2_501_w.ipynb": term.notebook(1, why="So."),
        "bob_2_601_w.ipynb": term.notebook(),
    }
    term.grade(term.download("a", files))
    assert term.scores() == {"ann_1": "needs_review", "bob_2": "needs_review"}
    assert "in attempt 1: So." in (term.course / "autograded/bob_2/week-1/week-1.ipynb").read_text()
    term.by_hand("bob_2", "why", 2)
    assert term.scores()["bob_2"] == 12 and not term.rows()["bob_2"]["note"]


def test_a_score_that_comes_back_from_review_is_told(term):
    term.grade(term.download("a", {"ann_1_500_w.ipynb": term.notebook()}))
    held = term.grade(term.download("b", {"ann_1_600_week-1.ipynb": '{"cells": ['}))
    assert "from 10 to held back" in held.stderr
    assert "has 10, as before" in term.run("pick", "ann_1", "--attempt", "1").stderr


def test_a_rewritten_answer_is_never_scored_by_the_mark_for_the_old_one(term):
    term.write("course/course.toml", 'counts = "best"')
    term.grade(term.download("a", {"ann_1_500_w.ipynb": term.notebook(why="So.")}))
    term.by_hand("ann_1", "why", 1)
    term.grade(term.download("b", {"ann_1_600_w.ipynb": term.notebook(1, why="So.")}))
    assert term.scores() == {"ann_1": 11}
    term.grade(term.download("c", {"ann_1_700_w.ipynb": term.notebook(1, why="A better one.")}))
    assert term.scores() == {"ann_1": "needs_review"}
    assert "11 of 12 points so far" in term.page("ann_1")
    term.by_hand("ann_1", "why", 1)  # Resolve, in formgrader.
    assert term.scores() == {"ann_1": 11}


def test_under_best_a_later_attempt_under_review_does_not_hide_the_earlier_score(term):
    term.write("course/course.toml", 'counts = "best"')
    files = {"ann_1_500_w.ipynb": term.notebook(5, 2), "ann_1_600_w.ipynb": term.notebook(-1, 2)}
    term.grade(term.download("a", files))
    assert "7 of 12 points so far" in term.page("ann_1")


def test_emptying_a_settled_review_opens_it_again(term):
    term.grade(term.download("a", {"ann.ipynb": term.notebook(-1, 4)}))
    term.run("mark", "ann", "--cell", "first_1", "--points", "2,5", "--comment", "Close.")
    assert term.scores() == {"ann": 6.5} and "Close." in term.page("ann")
    term.by_hand("ann", "check_first_1", None)
    assert term.scores() == {"ann": "needs_review"}


def test_a_refused_file_can_be_scored_or_dismissed(term):
    files = {"ann.ipynb": '{"cells": [', "bob.ipynb": '{"cells": [', "cy.ipynb": term.notebook()}
    term.grade(term.download("a", files))
    assert "only 12 points" in term.run("mark", "ann", "--points", "13", status=2).stderr
    term.run("mark", "ann", "--points", "3")
    term.run("mark", "bob", "--dismiss", "1")
    assert term.scores() == {"ann": 3, "bob": "not_submitted", "cy": 10}
    term.run("mark", "bob", "--dismiss", "none")
    assert term.scores()["bob"] == "refused"
