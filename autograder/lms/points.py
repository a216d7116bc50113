"""Numbers of points, as an LMS or a spreadsheet writes them in any language."""

import re

# By decimal mark. Digits are grouped in threes, or in India in twos and a last three.
_NUMBER = r"(?:\d+|[1-9]\d{{0,2}}([{group}'’\s])(?:\d{{2,3}}\1)*\d{{3}})(?:[{mark}]\d+)?"
_FORMS = {".": _NUMBER.format(mark=".", group=","), ",": _NUMBER.format(mark=",", group=".")}


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that it can be read with. Empty for text."""
    return {
        mark: float(re.sub(rf"[^\d{mark}]", "", cell).replace(mark, "."))
        for mark, form in _FORMS.items()
        if re.fullmatch(form, cell)
    }


def parse_points(cell: str) -> float:
    """Raises ValueError, whose message continues a sentence that quotes the cell."""
    values = sorted(set(readings(cell).values()))
    if not values:
        raise ValueError("is not a number. Write it like 1000.00")
    if len(values) > 1:
        raise ValueError(f"can mean {values[0]:g} or {values[1]:g}. Write it with two decimals")
    return values[0]


def decimal_mark(*cells: str) -> str:
    """That of the first cell which can be read with one mark only."""
    return next((min(found) for found in map(readings, cells) if len(found) == 1), ".")
