"""The built site: that of `make book`, or the folder in $BOOK_SITE."""

import functools
import os
from pathlib import Path

from bs4 import BeautifulSoup

ROOT = Path(__file__).parents[2]
SITE = Path(os.environ.get("BOOK_SITE", ROOT / "_build/html")).resolve()
CHAPTERS = [f"book/{file.stem}" for file in sorted(ROOT.glob("book/[0-9]*.md"))]
PAGES = ["CHANGELOG"] + [
    f"{file.parent.name}/{file.stem}"
    for folder in ("book", "docs")
    for file in sorted(ROOT.glob(f"{folder}/*.md"))
]


@functools.cache
def parsed(file):
    return BeautifulSoup(file.read_text(encoding="utf-8"), "html.parser")


def article(page):
    return parsed(SITE / f"{page}.html").select_one("article.bd-article")


def download(tab, root, page, what, folder):
    """Saves a chapter's notebook, or its assignment's, as a reader's click does."""
    tab.goto(f"{root}/{page}.html")
    link = {"chapter": ".run-this-page a[download]", "assignment": "#assignment a.download"}[what]
    with tab.expect_download() as started:
        tab.locator(link).first.click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def shown_command(tab, root):
    tab.goto(f"{root}/book/index.html")
    return tab.locator(".install-command pre").inner_text().strip()
