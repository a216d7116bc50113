"""The code that every student was given, and that is therefore no evidence."""

import re
from collections.abc import Iterable, Iterator

from autograder import bundled
from autograder.errors import InputError
from autograder.notebooks.records import Notebook

_QUOTED = re.compile(r"(`++)(.+?)\1", re.DOTALL)


def _code_in(markdown: str) -> list[str]:
    return [match[2] for match in _QUOTED.finditer(markdown)]


def handout_code(notebooks: Iterable[Notebook]) -> Iterator[str]:
    """The starters and tests, and the code in the text, where the hints are."""
    for cell in (cell for notebook in notebooks for cell in notebook.cells):
        yield from [cell.source] if cell.cell_type == "code" else _code_in(cell.source)


def book_code() -> list[str]:
    if not (pages := sorted(bundled.BOOK.glob("*.md"))):
        raise InputError(f"The book is missing from {bundled.BOOK}. Install the whole package.")
    return [code for page in pages for code in _code_in(page.read_text(encoding="utf-8"))]
