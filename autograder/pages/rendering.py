"""Filling in the HTML templates. Every value is escaped, and none can switch that off."""

import re
import statistics
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from autograder.pages import scale, wording
from autograder.pages.wording import Outcome
from autograder.text import duration, printable

# From the colour-blind-safe set of figures.mplstyle. Each shows on a light and on a dark page.
COLOURS = {
    Outcome.FULL: "#009E73",
    Outcome.SLOW: "#E69F00",
    Outcome.LARGE: "#E69F00",
    Outcome.PARTIAL: "#E69F00",
    Outcome.WRONG: "#D55E00",
    Outcome.UNTOUCHED: "#888888",
    Outcome.REVIEW: "#CC79A7",
    Outcome.BY_HAND: "#56B4E9",
}


def render(template: str, **values: Any) -> str:
    return environment().get_template(template).render(**values)


def _with_code(text: str) -> Markup:
    escaped = str(escape(printable(text)))
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escaped))


def _shown(value: Any) -> Any:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(value) if is_text else value


@cache
def environment() -> Environment:
    made = Environment(
        loader=PackageLoader("autograder.pages"),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters.update(
        with_code=_with_code, points=wording.points, times=wording.times, duration=duration
    )
    made.globals.update(wording=wording, speed_picture=scale.speed_picture, colours=COLOURS)
    made.globals.update(median=statistics.median)
    return made
