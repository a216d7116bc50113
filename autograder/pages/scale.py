"""Where speedups lie on a logarithmic axis."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from autograder.results import SpeedResult, Verdict


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    @classmethod
    def around(cls, ratios: Iterable[float | None]) -> "Scale":
        """An axis that holds `ratios` and the baseline's 1x, with a margin at each end."""
        shown = [1.0, *(ratio for ratio in ratios if ratio and 0 < ratio < math.inf)]
        margin = max(1.25, (max(shown) / min(shown)) ** 0.08)
        return cls(min(shown) / margin, max(shown) * margin)

    def at(self, ratio: float) -> float:
        """From 0 to 100."""
        inside = min(max(ratio, self.low), self.high)
        return round(100 * math.log(inside / self.low) / math.log(self.high / self.low), 2)

    def ticks(self) -> list[float]:
        decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1,)):
            ticks = [step * 10.0**decade for decade in decades for step in steps]
            ticks = [tick for tick in ticks if self.low <= tick <= self.high]
            if len(ticks) <= 7:
                break
        return ticks


@dataclass(frozen=True)
class SpeedPicture:
    """One answer's speedup and interval, beside the ratios that it is judged by."""

    scale: Scale
    marks: dict[str, float]
    speedup: float
    low: float
    high: float
    pairs: list[float]
    """The speedup in each pair of rounds."""


def speed_marks(speed: SpeedResult) -> dict[str, float]:
    marks = {"baseline": 1.0}
    if len(speed.steps) > 1:
        steps = enumerate(speed.steps, 1)
        marks |= {f"step {n}:": step.target for n, step in steps if step.verdict != Verdict.WAIVED}
    elif speed.verdict != Verdict.WAIVED:
        marks["target"] = speed.target
    if speed.stretch and len(marks) > 1:
        marks["stretch"] = speed.stretch
    return marks


def speed_picture(speed: SpeedResult | None) -> SpeedPicture | None:
    if speed is None or speed.speedup is None:
        return None
    marks = speed_marks(speed)
    scale = Scale.around([*marks.values(), speed.speedup, speed.low, speed.high])
    low, high = speed.low or speed.speedup, speed.high or speed.speedup
    pairs = [pair.baseline / pair.answer for pair in speed.pairs if pair.answer > 0]
    return SpeedPicture(scale, marks, speed.speedup, low, high, pairs)
