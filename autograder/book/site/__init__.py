"""The Sphinx extension that _config.yml loads. Needs the `book` extra."""

from typing import Any

from sphinx.application import Sphinx

from autograder.book.site import cache, maths


def setup(app: Sphinx) -> dict[str, Any]:
    cache.register(app)
    maths.register(app)
    # Chapters time themselves, so two must never run at once.
    return {"parallel_read_safe": False, "parallel_write_safe": True}
