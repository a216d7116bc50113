"""CSV files as people and spreadsheets save them, and writing one back in the same form."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high

from autograder import limits
from autograder.errors import InputError
from autograder.intake.text import (
    decode_text,
    encoding_of,
    foreign_format,
    has_byte_order_mark,
    read_bytes,
)

Row = tuple[str, ...]
_Numbered = list[tuple[int, Row]]
_SEPARATORS = ",;\t|"
_ROWS_TO_JUDGE_BY = 50


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    encoding: str = "utf-8"
    byte_order_mark: bool = False
    newline: str = "\n"


@dataclass(frozen=True)
class Table:
    header: Row
    rows: tuple[Row, ...]
    """Each as wide as the header, with its cells stripped. Blank rows are left out."""
    lines: tuple[int, ...]
    """The line of the file on which each row starts, for messages."""
    titles: tuple[Row, ...] = ()
    """What stood above the header."""
    dialect: Dialect = Dialect()

    def column(self, *names: str) -> int | None:
        """The index of the first of `names` in the header, whatever its case and punctuation."""
        headings = [_key(heading) for heading in self.header]
        return next((headings.index(_key(n)) for n in names if _key(n) in headings), None)

    def to_bytes(self, rows: Iterable[Sequence[str]] | None = None) -> bytes:
        """`rows` (by default the header and the rows, without titles) in this table's dialect.

        Text that the file's code page cannot hold turns the whole into UTF-8 with a mark.
        """
        dialect, text = self.dialect, io.StringIO()
        writer = csv.writer(text, delimiter=dialect.separator, lineterminator=dialect.newline)
        writer.writerows([self.header, *self.rows] if rows is None else rows)
        try:
            return ("\ufeff" * dialect.byte_order_mark + text.getvalue()).encode(dialect.encoding)
        except UnicodeEncodeError:
            return text.getvalue().encode("utf-8-sig", errors="replace")


def read_table(path: Path, expect: Collection[str] = ()) -> Table:
    """Read a CSV file. A row that holds one of the headings in `expect` is taken as the header."""
    try:
        return _parse(read_bytes(path, limits.TABLE_BYTES), {_key(name) for name in expect})
    except InputError as error:
        raise InputError(f"{path} {error}.") from None


def _parse(data: bytes, expected: set[str]) -> Table:
    if kind := foreign_format(data):
        raise InputError(f"is {kind}, not a CSV file. Save it as CSV")
    # A name must equal itself whichever program saved it.
    text = unicodedata.normalize("NFC", decode_text(data)).replace("\xa0", " ").rstrip("\x1a\0")
    if "\0" in text or re.match(r"\s*<(!doctype|html|\?xml)", text, re.IGNORECASE):
        raise InputError("is not a CSV file. Save it as CSV")
    if not text.strip(f'{_SEPARATORS}" \r\n'):
        raise InputError("is empty")
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', text, re.IGNORECASE):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _fit(text, candidate, expected))
    rows = _split(text, separator)
    if not rows:
        raise InputError("is empty")
    start = _header_index(rows, expected)
    header = rows[start][1]
    body = [(line, row) for line, row in rows[start + 1 :] if row != header]
    width = max(_extent(row) for _, row in rows[start:] if _extent(row) <= len(header))
    if width * len(body) > limits.TABLE_CELLS:
        raise InputError(f"is too large: it has over {limits.TABLE_CELLS:,} cells")
    for line, row in body:
        if _extent(row) > width:
            raise InputError(
                f"has {_extent(row)} cells on line {line}, but {width} headings. "
                f"Put quotes around a value that contains {separator!r}"
            )
    newline = re.search(r"\r\n|\n|\r", text)
    return Table(
        header=header[:width],
        rows=tuple((row + ("",) * width)[:width] for _, row in body),
        lines=tuple(line for line, _ in body),
        titles=tuple(row for _, row in rows[:start]),
        dialect=Dialect(
            separator, encoding_of(data), has_byte_order_mark(data), newline[0] if newline else "\n"
        ),
    )


def _split(text: str, separator: str, most: int | None = None) -> _Numbered:
    ended = False

    def lines() -> Iterable[str]:
        nonlocal ended
        yield from io.StringIO(text, newline="")
        ended = True

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    rows: _Numbered = []
    line = 1
    try:
        for cells in reader:
            if ended:  # the reader ran off the end of the file in search of a closing quote
                raise csv.Error("a quotation mark is never closed")
            if any(row := tuple(cell.strip() for cell in cells)):
                rows.append((line, row))
            if len(rows) == most:
                break
            line = reader.line_num + 1
    except csv.Error as error:
        if most is None:
            raise InputError(f"cannot be read from line {line} on: {error}") from None
    return rows


def _fit(text: str, separator: str, expected: set[str]) -> tuple[int, float, int]:
    """The right separator shows the expected headings, and makes rows as wide as the header."""
    rows = _split(text, separator, _ROWS_TO_JUDGE_BY)
    if not rows:
        return 0, 0.0, 0
    start = _header_index(rows, expected)
    header = rows[start][1]
    matching = sum(len(row) == len(header) > 1 for _, row in rows[start:])
    return len(expected & set(map(_key, header))), matching / len(rows), len(header)


def _header_index(rows: _Numbered, expected: set[str]) -> int:
    top = [row for _, row in rows[:_ROWS_TO_JUDGE_BY]]
    hits = [len(expected & set(map(_key, row))) for row in top]
    if max(hits):
        return hits.index(max(hits))
    usual = median_high(map(_extent, top))
    half = max(usual / 2, 1)
    full = (i for i, row in enumerate(top) if _extent(row) >= usual and sum(map(bool, row)) > half)
    return next(full, 0)


def _extent(row: Row) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())
