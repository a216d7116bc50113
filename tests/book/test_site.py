"""The built book, as files and in headless Chromium. Run `make book` first."""

import functools
import http.server
import re
import sys
import threading
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbclient
import nbformat
import pytest
from bs4 import BeautifulSoup

pytestmark = pytest.mark.site

ROOT = Path(__file__).parents[2]
SITE = ROOT / "_build/html"
CHAPTERS = [f"book/{file.stem}" for file in sorted(ROOT.glob("book/[0-9]*.md"))]
PAGES = [
    f"{file.parent.name}/{file.stem}"
    for folder in ("book", "docs")
    for file in sorted(ROOT.glob(f"{folder}/*.md"))
]
LOG_NOISE = re.compile(
    r"^[IWEF]\d{4} \d\d:|\.cc:\d+\]|WARNING:(tensorflow|absl)|absl::InitializeLog|\w+Warning:|\x1b",
    re.MULTILINE,
)


@functools.cache
def parsed(file):
    return BeautifulSoup(file.read_text(encoding="utf-8"), "html.parser")


def article(page):
    return parsed(SITE / f"{page}.html").select_one("article.bd-article")


def download(page):
    return nbformat.read(SITE / "_sources" / f"{page}.ipynb", 4)


@functools.cache
def everything_published():
    """Each text file of the site, as a reader would see it."""
    texts = {f: parsed(f).get_text() for f in SITE.rglob("*.html") if "_static" not in f.parts}
    for file in [*SITE.glob("_sources/**/*.*"), *SITE.glob("_downloads/**/*.*")]:
        if file.suffix == ".ipynb":
            cells = nbformat.read(file, 4).cells
            outputs = [str(output) for cell in cells for output in cell.get("outputs", [])]
            texts[file] = "\n".join([cell.source for cell in cells] + outputs)
        else:
            texts[file] = file.read_text(encoding="utf-8", errors="replace")
    return texts


@pytest.fixture(scope="module", autouse=True)
def address():
    assert (SITE / "index.html").exists(), "run `make book` first"

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = functools.partial(Quiet, directory=SITE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def tab(browser, address):
    """A phone-sized tab. The test fails if the page errs, misses a file or asks another host."""
    tab, faults = browser.new_page(viewport={"width": 360, "height": 740}), []

    def refuse(route):
        faults.append(f"external request: {route.request.url}")
        route.abort()

    def note_missing(response):
        if response.status >= 400 and not response.url.endswith("favicon.ico"):
            faults.append(f"{response.status}: {response.url}")

    tab.route(lambda url: not url.startswith(f"{address}/"), refuse)
    tab.on("response", note_missing)
    tab.on("pageerror", lambda error: faults.append(str(error)))
    yield tab
    tab.close()
    assert faults == []


def test_the_front_door_leads_to_the_landing_page(tab, address):
    tab.goto(address + "/")
    tab.wait_for_url("**/book/index.html")
    assert tab.locator("article img").first.evaluate("image => image.naturalWidth") > 0


@pytest.mark.parametrize("page", PAGES)
def test_a_page_needs_no_other_host_and_fits_a_phone(tab, address, page):
    tab.goto(f"{address}/{page}.html")
    too_wide = tab.evaluate(
        """() => [document.documentElement, document.querySelector("article.bd-article")]
            .map(element => element.scrollWidth - element.clientWidth)"""
    )
    assert max(too_wide) <= 1
    scripts = parsed(SITE / f"{page}.html").select("script")
    assert not [script for script in scripts if re.search(r"https?://", str(script))]


@pytest.mark.parametrize(
    ("words", "page"),
    [("retrace", "05-tracing"), ("bucketing", "07-xla"), ("GAN", "04-train-step")],
)
def test_search_finds_the_chapter(tab, address, words, page):
    tab.goto(f"{address}/search.html?q={words}")
    tab.locator(f"#search-results a[href*='{page}']").first.wait_for()


def test_maths_is_typeset(tab, address):
    tab.goto(f"{address}/book/01-measuring.html")
    above, below = (part.bounding_box() for part in tab.locator("mfrac").first.locator("> *").all())
    assert above["y"] + above["height"] <= below["y"]


def test_an_answer_is_folded_until_clicked(tab, address):
    tab.goto(f"{address}/book/01-measuring.html")
    question = tab.locator("#check-yourself details").first
    assert not question.locator(".sd-summary-content").is_visible()
    question.locator("summary").click()
    assert question.locator(".sd-summary-content").is_visible()


def test_the_cheat_sheet_prints_on_one_page(tab, address):
    tab.goto(f"{address}/book/cheat-sheet.html")
    assert len(re.findall(rb"/Type\s*/Page\b", tab.pdf(format="A4"))) == 1


@pytest.mark.parametrize("page", PAGES)
def test_every_link_within_the_site_has_a_target(page):
    file, broken = SITE / f"{page}.html", []
    for element in parsed(file).select("a[href], img[src]"):
        link = urlsplit(element.get("href") or element["src"])
        if link.scheme:
            continue
        target = (file.parent / unquote(link.path)).resolve() if link.path else file
        if not target.exists() or (link.fragment and not parsed(target).find(id=link.fragment)):
            broken.append(link.geturl())
    assert broken == []


@pytest.mark.parametrize("page", PAGES)
def test_a_page_shows_no_log_noise_and_describes_its_images(page):
    content = article(page)
    assert not content.select(".stderr, .traceback")
    assert not [out for out in content.select(".cell_output") if LOG_NOISE.search(out.get_text())]
    assert all(" " in image.get("alt", "") for image in content.select("img"))


@pytest.mark.parametrize("page", CHAPTERS)
def test_a_chapter_follows_the_pattern(page):
    content = article(page)
    assert content.select_one("h1 + blockquote"), "opens with a question"
    assert "This page ran on" in content.get_text()
    assert "Predict" in [title.get_text() for title in content.select(".admonition-title")]
    for part in (".pasted-text", ".cell_output img", ".cell_output small", "#takeaways li"):
        assert content.select(part), part
    assert len(content.select("#check-yourself details")) >= 3
    assert content.select_one("#assignment a.download")["href"].endswith(f"{Path(page).name}.ipynb")


@pytest.mark.parametrize("page", CHAPTERS)
def test_a_chapter_is_offered_as_a_notebook_with_its_numbers_and_figures(page):
    assert parsed(SITE / f"{page}.html").select(f"a[href$='_sources/{page}.ipynb']")
    notebook = download(page)
    nbformat.validate(notebook)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert "{glue" not in prose and ":::" not in prose
    assert all(number.get_text() in prose for number in article(page).select(".pasted-text"))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_a_downloaded_chapter_runs_outside_the_checkout(tmp_path):
    notebook = download("book/02-inside-fit")
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "train_step (tracing)" in "".join(output.get("text", "") for output in outputs)
    assert not [output for output in outputs if output.get("name") == "stderr"]


def test_nothing_names_a_folder_of_the_machine_that_built_it():
    folders = (f"{ROOT}/", f"{sys.prefix}/lib", "ipykernel_")
    published = everything_published().items()
    assert [file for file, text in published if any(folder in text for folder in folders)] == []


def test_no_solution_is_published():
    def squeezed(text):
        return re.sub(r"[\s#]+", "", text)

    solutions = [
        squeezed(block)
        for file in ROOT.glob("solutions/*/[0-9]*.py")
        for block in re.findall(r"BEGIN SOLUTION(.*?)### END", file.read_text("utf-8"), re.DOTALL)
    ]
    assert len(solutions) >= len(CHAPTERS)
    # Half of an answer gives it away as surely as all of it.
    halves = [half for s in solutions for half in (s[: len(s) // 2], s[len(s) // 2 :])]
    for file, text in everything_published().items():
        published = squeezed(text)
        assert [half for half in halves if half in published] == [], file
