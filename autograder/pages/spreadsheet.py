"""Values as cells of a CSV file that a spreadsheet will open."""

import csv
import io
import re
from collections.abc import Iterable

from autograder.text import printable

_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?%?|-")
# A spreadsheet that is set to another separator starts a new cell in the middle of ours.
_FORMULA = re.compile(r"(^|[,;\t\n])(?=[ \"]*[=+\-@＝＋－＠])")


def as_text(value: str) -> str:
    """With an apostrophe wherever a spreadsheet could see a formula begin."""
    text = printable(value)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def as_number(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}".rstrip("0").rstrip(".")


def as_csv(rows: Iterable[Iterable[str]], separator: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()
