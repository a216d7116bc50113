"""What the instructor does while the server runs."""

from datetime import timedelta

from nbgrader.api import Gradebook

from tests.classroom import eventually
from tests.server.hosting import URL, fields_in, text_of
from tests.server.test_students import WEEK, date

FIRST, WHY = "points:week-1/check_first_1", "points:week-1/why"
ON_FIRST, ON_WHY = "comment:week-1/first_1", "comment:week-1/why"


def test_one_form_settles_a_review_and_grades_a_written_answer(server):
    assert server.graded("ann", -1, 4, why="It <b>traces</b>.")["status"] == "needs_review"
    assert "Held back. first_1: Too close." in server.text("instructor")
    page = server.text("instructor", "work", student="ann", **WEEK)
    assert "It <b>traces</b>." in page and "HIDDEN-977" in page
    rest = {WHY: "2", ON_WHY: "Good\r\nwork", ON_FIRST: "Close enough"}
    for score, cause in {
        "7": "only 6 points",
        "many": "not a number",
        "-1": "not a number",
    }.items():
        refusal = server.decide("ann", {FIRST: score, **rest})
        assert refusal.status_code == 422 and cause in refusal.text
        kept = fields_in(refusal)
        assert (kept[FIRST], kept[WHY], kept[f"was:{WHY}"]) == (score, "2", "")
    save = server.sheet("ann")
    assert save({FIRST: "5,5", **rest}).ok and server.term.scores()["ann"] == 11.5
    assert save(rest).ok  # A second click on Save.
    shown = server.text("ann", "assignment", **WEEK)
    assert "Good work" in shown and "Close enough" in shown
    assert server.text("instructor").endswith("To do Nothing.")
    report = server.text("instructor", "report", **WEEK)
    assert "11.5" in report
    eventually(lambda: server.shows("ann", 11.5))

    assert server.decide("ann", {FIRST: ""}).ok and server.term.scores()["ann"] == "needs_review"
    report = server.text("instructor", "report", **WEEK)
    assert "Too close." in report and "formgrader" not in report


def test_a_stale_form_is_refused_and_erases_nothing_when_it_is_saved_again(server):
    server.graded("ann", why="Because.")
    mine, theirs = server.sheet("ann"), server.sheet("ann", server.colleague("Kim"))
    assert theirs({WHY: "1.5"}).ok
    refusal = mine({ON_WHY: "Say more."})
    assert refusal.status_code == 409 and "Kim gave 1.5 for why" in text_of(refusal)
    assert (fields_in(refusal)[WHY], fields_in(refusal)[ON_WHY]) == ("1.5", "Say more.")
    assert server.save("instructor", refusal).ok and server.term.scores()["ann"] == 11.5
    assert "Say more." in server.text("ann", "assignment", **WEEK)

    server.graded("ann", 1, why="Because.")
    mine = server.sheet("ann")
    server.graded("ann", 2, why="Because.")
    refusal = mine(pick=2)
    assert refusal.status_code == 409 and "ann added attempt 3" in text_of(refusal)
    assert server.term.scores()["ann"] == 11.5


def test_a_rewritten_answer_waits_until_somebody_has_read_it(server):
    server.graded("ann", why="One.")
    assert server.decide("ann", {WHY: "1"}).ok
    server.graded("ann", 1, why="Two.")
    assert "Attempt 2 has an unread answer" in server.text("instructor")
    page = server.text("instructor", "work", student="ann", **WEEK)
    assert all(text in page for text in ("One.", "Two.", "return 1", "return 42"))
    assert server.decide("ann", {ON_FIRST: "Fine."}).ok
    assert server.term.scores()["ann"] == "needs_review"
    assert server.decide("ann", {"confirm:week-1/why": "on"}).ok
    assert server.term.scores()["ann"] == 11


def test_a_refused_file_shows_as_in_the_export_and_is_scored_or_dismissed(server):
    term = server.term
    server.graded("cy")
    files = {"ann/week-1/week-1.ipynb": "{", "bob/essay/essay.pdf": "%PDF"}
    term.grade(term.download("in", files))
    assert (term.scores()["ann"], term.scores()["bob"]) == ("refused", "refused")
    assert all("could not be graded" in server.text(who) for who in ("ann", "bob"))
    assert server.decide("ann", {"points:": "3", "comment:": "From paper."}).ok
    assert server.sheet("bob", assignment="")(dismiss=1).ok
    assert (term.scores()["ann"], term.scores()["bob"]) == (3, "not_submitted")
    assert "3 of 12 points" in server.text("ann") and "not handed in" in server.text("bob")
    assert server.text("instructor").endswith("To do Nothing.")


def test_next_leads_through_those_who_wait_for_a_person(server):
    server.graded("ann", why="Yes."), server.graded("bob"), server.graded("cy", -1)

    def after(student):
        return server.get("instructor", "next", student=student, **WEEK).url.rpartition("&")[2]

    assert (after("ann"), after("cy")) == ("student=cy", "student=ann")
    assert server.decide("ann", {WHY: "1"}).ok
    assert after("cy").endswith("/?assignment=week-1")


def test_an_attempt_is_picked_or_graded_again_even_while_it_waits(server):
    server.graded("ann", 1, 0), server.graded("ann", 5, 0)
    assert server.decide("ann", pick=1).ok and server.term.scores()["ann"] == 1
    assert server.decide("ann", {WHY: "1"}, pick="auto").ok and server.term.scores()["ann"] == 6
    assert server.decide("ann", pick=9).status_code == 422
    assert server.get("instructor", "work", student="nobody", **WEEK).status_code == 404

    hold, receipt = server.hold(), server.send("ann", 6, 0)
    eventually(lambda: "Grading task" in server.status(receipt)["text"])
    assert "review" not in server.text("instructor", "report", **WEEK)
    page = server.decide("ann", regrade=3)
    assert "It is being graded" in page.text
    hold.unlink()
    eventually(lambda: len((server.term.root / "order").read_text().split()) == 4)
    eventually(lambda: "Being graded: 0. Waiting: 0." in server.text("instructor"))
    assert "queue" not in server.text("instructor", "work", student="ann", **WEEK)


def test_an_extension_lifts_the_penalty_and_reopens_the_assignment(server):
    rules = f'[assignments.week-1]\ndue = {date(days=-3)}\nlate_penalty_per_day = "10%"'
    server.settings(rules)
    assert server.graded("ann")["final_score"] == 6
    assert "has no unit" in server.decide("ann", {"extension:": "2"}).text
    saved = server.decide("ann", {"extension:": "1 day"})
    assert "new work is late" in saved.text and fields_in(saved)["extension:"]
    assert server.decide("ann", {ON_WHY: "Get well."}).ok and server.term.scores()["ann"] == 7
    assert server.decide("ann", {"extension:": ""}).ok and server.term.scores()["ann"] == 6
    server.settings(f"{rules}\ncloses = {date(days=-2)}")
    assert server.decide("bob", {"extension:": "1 day"}).status_code == 422
    assert server.post("bob", server.term.notebook()).status_code == 403
    assert server.decide("bob", {"extension:": date(hours=1).strip('"')}).ok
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
    eventually(lambda: server.get("instructor", "alike", **WEEK).status_code == 200)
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
    assert "Attempt 1 has an unread answer" in " ".join(server.graded("ann")["notes"])
    assert "Attempt 1 has an unread answer" in server.text("ann")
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
    eventually(lambda: server.shows("bob", 5))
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
