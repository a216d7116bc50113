"""Links, and what the instructor does while the server runs."""

from datetime import timedelta

from nbgrader.api import Gradebook

from tests.classroom import eventually
from tests.server.hosting import URL
from tests.server.test_students import WEEK, date


def test_a_review_is_settled_and_a_written_answer_graded(server):
    assert server.graded("ann", -1, 4, why="It <b>traces</b>.")["status"] == "needs_review"
    assert "Held back. first_1: Too close." in server.text("instructor")
    page = server.text("instructor", "work", student="ann", **WEEK)
    assert "It <b>traces</b>." in page and "HIDDEN-977" in page
    first = {"cell": "week-1/check_first_1", "attempt": 1}
    for score, cause in {
        "7": "only 6 points",
        "many": "not a number",
        "-1": "not a number",
    }.items():
        refusal = server.decide("ann", "mark", score=score, **first)
        assert refusal.status_code == 422 and cause in refusal.text
    assert server.decide("ann", "mark", score="5,5", **first).ok
    assert server.decide("ann", "mark", cell="week-1/why", attempt=1, score=2, comment="Good").ok
    assert server.term.scores()["ann"] == 11.5 and server.term.shown("ann") == {11.5}
    assert "Good" in server.text("ann", "assignment", **WEEK)
    assert server.text("instructor").endswith("To do Nothing.")
    assert "11.5" in server.text("instructor", "report")


def test_next_leads_through_those_who_wait_for_a_person(server):
    server.graded("ann", why="Yes."), server.graded("bob"), server.graded("cy", -1)

    def after(student):
        return server.get("instructor", "next", student=student, **WEEK).url.rpartition("&")[2]

    assert (after("ann"), after("cy")) == ("student=cy", "student=ann")
    server.term.by_hand("ann", "why", 1)
    assert after("cy").endswith("/?assignment=week-1")


def test_a_grade_for_an_attempt_that_no_longer_counts_is_refused(server):
    server.graded("ann", 1, why="One."), server.graded("ann", 2, why="Two.")
    refusal = server.decide("ann", "mark", cell="week-1/why", attempt=1, score=2)
    assert "handed in again" in refusal.text and server.term.scores()["ann"] == 6


def test_an_attempt_is_picked_or_graded_again(server):
    server.graded("ann", 1, 0), server.graded("ann", 5, 0)
    assert server.decide("ann", "pick", attempt=1).ok and server.term.scores()["ann"] == 1
    assert server.decide("ann", "pick", attempt="auto").ok and server.term.scores()["ann"] == 5
    assert server.decide("ann", "pick", attempt=9).status_code == 422
    assert server.decide("nobody", "pick", attempt=1).status_code == 404
    assert server.decide("ann", "regrade", attempt=1).ok
    eventually((server.term.course / "attempts/week-1/ann/1/result-2.json").exists)


def test_an_extension_lifts_the_penalty_and_reopens_the_assignment(server):
    rules = f'[assignments.week-1]\ndue = {date(hours=-5)}\nlate_penalty_per_day = "50%"'
    server.settings(rules)
    assert server.graded("ann")["final_score"] == 5
    assert "has no unit" in server.decide("ann", "extend", extension="2").text
    assert server.decide("ann", "extend", extension="1 day").ok
    assert server.term.scores()["ann"] == 10
    assert server.decide("ann", "extend", extension="").ok and server.term.scores()["ann"] == 5
    server.settings(f"{rules}\ncloses = {date(hours=-4)}")
    assert server.post("bob", server.term.notebook()).status_code == 403
    assert server.decide("bob", "extend", extension=date(hours=1).strip('"')).ok
    assert "with your extension" in server.text("bob", "assignment", **WEEK)
    assert server.graded("bob")["final_score"] == 10


def test_new_points_regrade_the_class_and_say_so(server):
    server.graded("ann")
    server.settings("[assignments.week-1.tasks.first_1]\npoints = 9")
    log = server.term.course / "autograder.log"
    eventually(lambda: log.exists() and "from 10 to 13: it was graded again" in log.read_text())
    assert "13 of 15 points" in server.text("ann")


def test_alike_notebooks_have_a_page(server):
    body = "\n".join(
        f"    v{i} = sorted(given(n) * {i} for n in range(n))[{i}:]" for i in range(12)
    )
    body += "\n    while v1: n = {k: [v2, k] for k in v3 if k or not n}\n    assert n, (yield v4)"
    for who in ("ann", "bob"):
        server.graded(who, f"def first_1(n):\n{body}")
    text = server.text("instructor", "alike", **WEEK)
    assert "ann" in text and "bob" in text and "sorted" in text


def test_invite_refuses_bad_input_and_keeps_the_last_table(hosted):
    term = hosted.term
    before = (term.root / "links.csv").read_text()
    term.write("twice.csv", "id\nann\nANN\n")
    for words, cause in [
        (["roster.csv", "--url", "example.org"], "not the server's address"),
        (["roster.csv", "--url", URL, "--out", "roster.csv"], "would replace the roster"),
        (["roster.csv", "--url", URL, "--out", "no/links.csv"], "Can't write"),
        (["twice.csv", "--url", URL], "again on line 3"),
        (["--url", URL], "Give a roster"),
    ]:
        assert cause in term.run("invite", *words, status=2).stderr
    assert (term.root / "links.csv").read_text() == before
    term.write("formula.csv", "id,first_name,last_name\ndee,=1+1,Oh\n")
    term.run("invite", "formula.csv", "--url", URL)
    assert "dee,'=1+1 Oh," in (term.root / "links.csv").read_text()


def test_a_written_answer_of_another_attempt_is_shown_for_grading(server):
    server.graded("ann", 1, why="It is traced once.")
    assert "attempt 1 has one" in " ".join(server.graded("ann")["notes"])
    assert "attempt 1 has one" in server.text("ann")
    assert "It is traced once." in server.text("instructor", "work", student="ann", **WEEK)
    assert server.get("instructor", "file", student="ann", attempt=9, **WEEK).status_code == 404


def test_canvas_keeps_its_own_lateness_and_the_roster_its_names(server):
    term = server.term
    term.write("canvas.csv", "id,first_name,last_name,lms_user_id\nann,Ann,Lee,11\n")
    term.run("invite", "canvas.csv", "--url", URL)
    server.settings(f'[assignments.week-1]\ndue = {date(hours=-5)}\nlate_penalty_per_day = "50%"')
    server.graded("ann", 1, 1)
    term.grade(term.download("a", {"leeann_11_500_w.ipynb": term.notebook()}))
    assert term.scores()["ann"] == 10 and term.rows()["ann"]["name"] == "Ann Lee"


def test_an_extension_moves_the_closing_date_wherever_it_was_given(server):
    term = server.term
    rules = f"[assignments.week-1]\ndue = {date(hours=3)}\n"
    server.settings(rules)
    server.graded("bob", 1)
    with Gradebook(f"sqlite:///{term.course / 'gradebook.db'}") as book:
        book.update_or_create_student("ann", lms_user_id="11")
        book.find_submission("week-1", "bob").extension = timedelta(days=1)
        book.db.commit()
    past = f"due = {date(hours=-2)}\ncloses = {date(hours=-1)}\nextensions.11 = '1 day'"
    server.settings(f"[assignments.week-1]\n{past}")
    codes = [server.post(who, term.notebook()).status_code for who in ("ann", "bob", "cy")]
    assert codes == [201, 201, 403] and "Closed." not in server.text("ann")


def test_an_assignment_that_cannot_be_read_is_named_and_comes_back_once_fixed(hosted):
    path = "solutions/week-1/public/assignment.py"
    hosted.term.edit(path, "RIGHT = 42", "RIGHT = (")
    server = hosted.start()
    assert "is hidden from students" in server.text("instructor")
    assert "week-1" not in server.text("ann")
    hosted.term.edit(path, "RIGHT = (", "RIGHT = 42")
    eventually(lambda: "week-1" in server.text("ann"))
    assert (hosted.term.root / "server.log").read_text().count("can't be read") == 1
