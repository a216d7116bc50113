"""`autograder alike` and its page, on real course directories."""

import re
import shutil
import sys

import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell
from playwright.sync_api import sync_playwright

from autograder import bundled, limits
from autograder.pages.likeness.flags import find_flags
from autograder.trees import files_in, read_files
from autograder.workflows.session import open_course
from tests.course.classroom import marks, notebook_of
from tests.pages.likeness.answers import DISGUISED, MEDIAN, PRIMES, SPREAD


def hand_in(term, student, *cells, day=None):
    """The code is in added cells."""
    notebook = term.notebook()
    notebook.cells[2:2] = map(new_code_cell, cells)
    term.write(f"in/{student}/week-1/week-1.ipynb", notebook)
    if day:
        term.write(f"in/{student}/week-1/timestamp.txt", f"2030-01-0{day} 12:00:00 UTC")


def flagged(term):
    return re.findall(r"(\w+) and (\w+):", term.run("alike").stdout)


def page(term, assignment="week-1"):
    with open_course(term.course, None) as session:
        given = session.nbgrader().sources.given(assignment)
        return find_flags(session.course, assignment, *given).page()


def text_of(html):
    return " ".join(BeautifulSoup(html, "html.parser").main.get_text().split())


def test_the_command_prints_the_pairs_and_changes_nothing_but_its_page(term):
    hand_in(term, "ann", MEDIAN, SPREAD)
    hand_in(term, "bob", DISGUISED)
    hand_in(term, "cy", PRIMES)
    term.write("in/dee/week-1/week-1.ipynb", "{damaged")
    term.grade("in")
    before = read_files(files_in(term.course))
    assert re.fullmatch(r"week-1: ann and bob: \d+ tokens, 100%\n", term.run("alike").stdout)
    after = read_files(files_in(term.course))
    assert after.pop("reports/alike-week-1.html").decode() == page(term)
    assert after == before
    assert "1 pair flagged among 3 students" in text_of(page(term))
    assert "Who handed in first is not known." in text_of(page(term))


def test_who_was_first_goes_by_the_first_attempts_that_are_alike(term):
    hand_in(term, "ann", PRIMES, day=1)
    hand_in(term, "bob", MEDIAN, day=2)
    term.grade("in")
    hand_in(term, "ann", DISGUISED, day=3)
    hand_in(term, "bob", MEDIAN, SPREAD, day=4)
    term.grade("in")
    text = text_of(page(term))
    assert "bob handed in first." in text
    assert "ann: attempt 2, 2030-01-03 12:00:00 UTC bob: attempt 1, 2030-01-02" in text


def test_the_books_code_is_no_evidence(term, monkeypatch):
    chapter = (bundled.BOOK / "04-train-step.md").read_text()
    cell = max(re.findall(r"```{code-cell} ipython3\n(.*?)```", chapter, re.DOTALL), key=len)
    for student in ("ann", "bob"):
        hand_in(term, student, cell)
    term.grade("in")
    assert flagged(term) == []
    assert "No pairs flagged among 2 students" in text_of(page(term))
    monkeypatch.setattr(bundled, "BOOK", term.root / "book")
    assert "The book is missing" in term.run("alike", status=2).stderr
    term.write("book/01.md", "No code.")
    assert flagged(term) == [("ann", "bob")]


def test_an_earlier_handout_is_no_evidence(term):
    source = "solutions/week-1/week-1.py"
    term.edit(source, "import statistics", MEDIAN)
    for student in ("ann", "bob"):
        hand_in(term, student, f"{MEDIAN}# {student}")
    term.grade("in")
    term.edit(source, MEDIAN, "import statistics")
    term.grade("in")
    assert flagged(term) == []
    shutil.rmtree(term.course / "replaced")
    assert flagged(term) == [("ann", "bob")]


def test_in_an_ordinary_assignment_a_hint_is_no_evidence_but_the_solution_is(real_term):
    def problem(answer):
        return notebook_of(
            new_markdown_cell(f"A hint:\n\n```python\n{PRIMES}\n```"),
            new_code_cell(answer, metadata=marks("answer", solution=True)),
            new_code_cell("pass", metadata=marks("test", grade=True, locked=True, points=1)),
        )

    solution = f"### BEGIN SOLUTION\n{MEDIAN}\n### END SOLUTION"
    real_term.write("course/source/ps/one.ipynb", problem(solution))
    for student, answer in {"ann": MEDIAN, "bob": DISGUISED, "cy": PRIMES, "dee": PRIMES}.items():
        real_term.write(f"in/{student}/ps/one.ipynb", problem(answer))
    real_term.grade("in")
    assert flagged(real_term) == [("ann", "bob")]


def test_a_huge_cell_is_cut_and_hides_no_other(term):
    hand_in(term, "ann", MEDIAN)
    hand_in(term, "bob", f"data = {list(range(limits.COMPARED_CHARACTERS))}", DISGUISED)
    term.grade("in")
    text = text_of(page(term))
    assert "1 pair flagged" in text and "their longest cells were cut: bob." in text


def test_pairs_beyond_those_shown_are_listed(term, monkeypatch):
    monkeypatch.setattr("autograder.pages.likeness.flags.PAIRS_SHOWN", 2)
    for student in ("ann", "bob", "cy"):
        hand_in(term, student, MEDIAN)
    term.grade("in")
    soup = BeautifulSoup(page(term), "html.parser")
    assert [len(soup.select(part)) for part in ("tbody tr", "tbody a", "section")] == [3, 2, 2]


def test_what_cannot_be_compared_is_explained(term, monkeypatch):
    hand_in(term, "ann", MEDIAN)
    term.grade("in")

    def error(*options):
        return term.run("alike", *options, status=2).stderr

    assert "There is no assignment '../x'" in error("--assignment", "../x")
    assert "Nothing has been handed in for week-2" in error("--assignment", "week-2")
    term.run("bundle", "--assignment", "week-2")
    assert "No pairs flagged among 0 students" in text_of(page(term, "week-2"))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "copydetect", None)
        assert "[server]" in error()
    shutil.rmtree(term.course / "source")
    assert "holds no notebook" in error()


HOSTILE = "\n# </pre><script>alert(1)</script><img src=x> " + "w" * 300


@pytest.fixture
def hostile_page(term):
    hand_in(term, "ann", MEDIAN.replace("):\n", f"):{HOSTILE}\n", 1) + HOSTILE, SPREAD, day=1)
    hand_in(term, "bob" * 20, DISGUISED, day=2)
    term.grade("in")
    return page(term)


def test_students_text_stays_text(hostile_page):
    soup = BeautifulSoup(hostile_page, "html.parser")
    assert not soup.select("script, img")
    assert HOSTILE in soup.select_one("pre mark").get_text()
    assert soup.pre.get_text().count(HOSTILE) == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [360, 1200])
def test_the_page_fits_the_screen_and_the_keyboard_reaches_a_pair(hostile_page, term, width):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": width, "height": 740}, color_scheme="dark")
        tab.goto(term.write("alike.html", hostile_page).as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        left, right = (figure.bounding_box() for figure in tab.locator("figure").all()[:2])
        assert (left["y"] == right["y"]) == (width == 1200)
        tab.keyboard.press("Tab")
        tab.keyboard.press("Enter")
        tab.wait_for_selector("h2:target")
