"""A profile as bar charts. They are narrow and have few rows, so that a phone can show them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from autograder.explain.profile.records import LayerTime, Times
from autograder.pages.style import STYLE
from autograder.text import duration, printable

_PHASES = {"Forward": "C0", "Backward": "C1", "Optimizer": "C2"}
_PLAIN = "#8c8c8c"
_LAYERS, _OTHERS = 8, 5
_LETTERS = 26
_VISIBLE = 0.005
_BY_KIND = 0.1
"""If the layers that don't fit have this share, a chart by kind is added."""


class _Bar(NamedTuple):
    label: str
    seconds: list[float]
    """One number, or one for each phase."""


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= _VISIBLE else "<1%"


def outside(times: Times) -> list[float]:
    """For each phase, the seconds in ops that belong to no layer."""
    totals = (times.forward, times.backward, times.optimizer)
    return [max(all_ - own, 0) for all_, own in zip(totals, _phases(times.layers), strict=True)]


def _phases(layers: Iterable[LayerTime]) -> list[float]:
    rows = [(layer.forward, layer.backward, layer.optimizer) for layer in layers]
    return [sum(column) for column in zip((0.0, 0.0, 0.0), *rows, strict=True)]


def _panels(times: Times) -> dict[str, list[_Bar]]:
    step = f"One step of {duration(times.seconds)}"
    if not times.ops:
        return {step: [_Bar("Not profiled", [times.seconds])]}

    def visible(bars: list[_Bar]) -> list[_Bar]:
        return [bar for bar in bars if sum(bar.seconds) >= _VISIBLE * times.seconds]

    layers = [_Bar(layer.name, _phases([layer])) for layer in times.layers[:_LAYERS]]
    rest = times.layers[_LAYERS:]
    others = rest[0].name if len(rest) == 1 else f"{len(rest)} other layers"
    layers += visible(
        [
            _Bar(others, _phases(rest)),
            _Bar("Loss and other code", outside(times)),
            _Bar("Between ops", [times.overhead]),
        ]
    )
    panels = {f"{step}, by layer": layers}
    if sum(layer.share for layer in rest) > _BY_KIND:
        by_kind = defaultdict(list)
        for layer in times.layers:
            by_kind[layer.kind].append(layer)
        panels["By kind of layer"] = [
            _Bar(f"{len(by_kind[kind.name])} × {kind.name}", _phases(by_kind[kind.name]))
            for kind in times.kinds[:_OTHERS]
        ]
    panels["By op"] = [_Bar(op.name, [op.seconds]) for op in times.ops[:_OTHERS]]
    if times.limit:
        panels["The least time that this machine needs"] = [
            _Bar("For the arithmetic", [times.limit.arithmetic]),
            _Bar("For moving the bytes", [times.limit.memory]),
        ]
    return panels


def figure(times: Times) -> Figure:
    panels = _panels(times)
    rows = [max(len(bars), 1) for bars in panels.values()]
    longest = max(sum(bar.seconds) for bars in panels.values() for bar in bars) / times.seconds
    with matplotlib.style.context([STYLE, {"text.parse_math": False}]):
        picture = Figure(figsize=(5, 0.8 + 0.38 * len(rows) + 0.22 * sum(rows)))
        # A spare row above each chart holds its title, which starts at the picture's left edge.
        axes = picture.subplots()
        top = 0.0
        places, labels = [], []
        for title, bars in panels.items():
            _title(axes, title, top)
            for number, bar in enumerate(bars, start=1):
                places.append(top + number + 0.1)
                labels.append(_short(bar.label))
                _draw(axes, places[-1], bar, times.seconds)
            top += len(bars) + 1.7
        axes.set_yticks(places, labels)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.grid(visible=False)
        axes.set_ylim(top - 0.9, -0.6)
        axes.set_xlim(0, longest * 1.55)
        ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(0, longest * 1.3)
        axes.set_xticks([tick for tick in ticks if tick <= min(longest * 1.45, 1)])
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set_xlabel("Share of the step")
        if times.ops:
            keys = [Patch(color=colour, label=phase) for phase, colour in _PHASES.items()]
            picture.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    return picture


def _title(axes: Any, title: str, place: float) -> None:
    where = ("figure fraction", "data")
    text = axes.annotate(title, (0.015, place), xycoords=where, weight="bold", va="center")
    text.set_in_layout(False)


def _draw(axes: Any, place: float, bar: _Bar, step: float) -> None:
    colours = list(_PHASES.values()) if len(bar.seconds) > 1 else [_PLAIN]
    end = 0.0
    for seconds, colour in zip(bar.seconds, colours, strict=True):
        axes.barh(place, seconds / step, 0.72, left=end, color=colour)
        end += seconds / step
    label = f"{percent(end)}, {duration(sum(bar.seconds))}"
    axes.annotate(label, (end, place), (4, 0), textcoords="offset points", va="center", size=9)


def _short(label: str) -> str:
    """Names often differ only at one end, so the middle is what goes."""
    label = " ".join(printable(label).split())
    half = _LETTERS // 2
    return label if len(label) <= _LETTERS else f"{label[: half - 1]}…{label[-half:]}"
