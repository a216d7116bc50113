"""Text and numbers as every message, page and table writes them."""

import math
import re

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
# Control characters, lone surrogates, and the marks that reverse the direction of what follows.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)
_UNITS = ((3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))


def printable(text: str) -> str:
    """Spell out whatever in `text` could steer a terminal."""
    plain = _COLOUR_CODE.sub("", text.replace("\r\n", "\n"))
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], plain)


def rounded(value: float, digits: int = 2) -> str:
    """Write at least `digits` significant digits, and never an exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    return f"{value:,.{max(digits - 1 - magnitude, 0)}f}"


def duration(seconds: float) -> str:
    """Write a time in a unit that suits it: `1.4 ms`."""
    size, unit = next((u for u in _UNITS if abs(seconds) >= u[0]), _UNITS[-1])
    return f"{rounded(seconds / size)} {unit}"
