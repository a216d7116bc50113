"""Reading CSV files as people and spreadsheets save them."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_high

from autograder import limits
from autograder.errors import InputError
from autograder.files import decode, read_bytes

Row = tuple[str, ...]
ADDRESS = re.compile(r'[^\s@<>",;|]+@[^\s@<>",;|]+')
# By decimal mark. Digits are grouped in threes, or in India in twos and a last three.
_NUMBER = r"(?:\d+|[1-9]\d{{0,2}}([{group}'’\s])(?:\d{{2,3}}\1)*\d{{3}})(?:[{mark}]\d+)?"
_NUMBERS = {".": _NUMBER.format(mark=".", group=","), ",": _NUMBER.format(mark=",", group=".")}
_SEPARATORS = ",;\t|"
_ROWS_TO_JUDGE_BY = 50
_END = "\0"


@dataclass(frozen=True)
class Table:
    header: Row
    rows: tuple[Row, ...]
    """Each as wide as the header, with its cells stripped. Blank rows are left out."""
    lines: tuple[int, ...] = ()
    """The line of the file on which each row starts, for messages."""
    separator: str = ","
    byte_order_mark: bool = False
    warnings: tuple[str, ...] = ()
    path: Path | None = None

    def column(self, *names: str) -> int | None:
        """Find the first of `names` in the header, whatever its case and punctuation."""
        headings = [_key(heading) for heading in self.header]
        return next((headings.index(_key(n)) for n in names if _key(n) in headings), None)

    def column_of_addresses(self) -> int | None:
        cells = (cell for row in self.rows for cell in enumerate(row))
        return next((index for index, cell in cells if ADDRESS.fullmatch(cell)), None)


def readings(cell: str) -> dict[str, float]:
    """Read a number under each decimal mark that it can be read with. Text has no reading."""
    return {
        mark: float(re.sub(rf"[^\d{mark}]", "", cell).replace(mark, "."))
        for mark, form in _NUMBERS.items()
        if re.fullmatch(form, cell)
    }


def read_table(path: Path, expect: Collection[str]) -> Table:
    """Read a CSV file. The row that holds most of the headings in `expect` is the header."""
    try:
        return _parse(Path(path), {_key(name) for name in expect})
    except InputError as error:
        raise InputError(f"{path} {error}.") from None


def _parse(path: Path, expected: set[str]) -> Table:
    data = read_bytes(path, limits.TABLE_BYTES)
    text, assumed = decode(data, path.name)
    # A name must equal itself whichever program saved it.
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").rstrip("\x1a\0")
    if "\0" in text or text.lstrip().startswith(("<", "%PDF", "PK\x03", "{\\rtf")):
        raise InputError("is not a CSV file. Save it as CSV")
    if not re.search(r"\w", text):
        raise InputError("is empty")
    # csv.Sniffer is misled by a title above the header, and by decimal commas.
    tops = {separator: _top(text, separator) for separator in _SEPARATORS}
    separator = max(tops, key=lambda candidate: _fit(tops[candidate], expected))
    header, rows = _header(tops[separator], expected), list(_rows(text, separator))
    start = [row for _, row in rows].index(header)
    body = {line: row for line, row in rows[start:] if row != header}
    width = max(_extent(row) for _, row in rows[start:] if _extent(row) <= len(header))
    if width * len(body) > limits.TABLE_CELLS:
        raise InputError(f"is too large: it has over {limits.TABLE_CELLS:,} cells")
    for line, row in body.items():
        if _extent(row) > width:
            raise InputError(
                f"has {_extent(row)} cells on line {line}, but {width} headings. "
                f"Put quotes around a value that contains {separator!r}"
            )
    return Table(
        header=header[:width],
        rows=tuple((row + ("",) * width)[:width] for row in body.values()),
        lines=tuple(body),
        separator=separator,
        byte_order_mark=data.startswith((codecs.BOM_UTF8, codecs.BOM_LE, codecs.BOM_BE)),
        warnings=(assumed,) if assumed else (),
        path=path,
    )


def _rows(text: str, separator: str) -> Iterator[tuple[int, Row]]:
    # An open quotation mark swallows the last line. The reader's strict mode would notice that
    # too, but it also refuses a space after a closing mark.
    lines = io.StringIO(f"{text}\n{_END}", newline="")
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise csv.Error("a quotation mark is never closed")
            if any(row := tuple(cell.strip() for cell in cells)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"cannot be read from line {line} on: {error}") from None


def _top(text: str, separator: str) -> list[Row]:
    top: list[Row] = []
    with suppress(InputError):  # which a wrong separator can cause
        top.extend(row for _, row in islice(_rows(text, separator), _ROWS_TO_JUDGE_BY))
    return top


def _fit(top: list[Row], expected: set[str]) -> tuple[int, int, int]:
    """The right separator shows the expected headings, and makes rows as wide as the header."""
    header = _header(top, expected)
    return _hits(header, expected), sum(len(row) == len(header) > 1 for row in top), len(header)


def _header(top: list[Row], expected: set[str]) -> Row:
    best = max(top, key=lambda row: _hits(row, expected), default=())
    if not top or _hits(best, expected):
        return best
    # The headings are in another language. A title above them fills fewer cells than a row does.
    usual = median_high(sum(map(bool, row)) for row in top)
    return next(row for row in top if sum(map(bool, row)) >= usual)


def _hits(row: Row, expected: set[str]) -> int:
    is_a_person = any(ADDRESS.fullmatch(cell) for cell in row)
    return 0 if is_a_person else len(expected & set(map(_key, row)))


def _extent(row: Row) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())
