"""The links from findings to the book. `test_site_install.py` follows one after a real install."""

import json
from types import SimpleNamespace

import pytest

from autograder.explain import advice
from autograder.explain.causes import CAUSES
from autograder.explain.report import Finding, FitReport

SITE = "https://example.org/course"


def installed_from(monkeypatch, url):
    record = SimpleNamespace(read_text=lambda name: url and json.dumps({"url": url}))
    monkeypatch.setattr(advice.metadata, "distributions", lambda name: [record])


@pytest.mark.parametrize("cause", CAUSES)
def test_each_cause_links_to_a_chapter_that_exists(monkeypatch, cause):
    installed_from(monkeypatch, f"{SITE}/_package/inside_fit.whl")
    chapter = cause.chapter
    assert advice.address_of(chapter).startswith(f"{SITE}/book/{chapter:02}-")


@pytest.mark.parametrize("url", [None, "file:///home/reader/checkout"])
def test_there_is_no_link_without_a_site(monkeypatch, url):
    installed_from(monkeypatch, url)
    assert advice.address_of(8) is None


def test_both_views_show_the_link():
    finding = Finding("padding", 1.0, 9.0, "Seen.", "# Fix.", 12, reading=f"{SITE}/page.html")
    report = FitReport("Slow.", [finding], 9.0, False, [], 10, 1, 1.0)
    assert f"Read more: {SITE}/page.html" in repr(report)
    assert f'<a href="{SITE}/page.html" target="_blank">chapter 12</a>' in report._repr_html_()
