"""A confidence interval for a median that holds however often it is looked at.

If m is the median, each sample falls below m like a fair coin. After n samples, k of them below m,
a gambler who spreads a stake of 1 over all biases of that coin by a Beta(1/2, 1/2) prior holds

    2**n * B(k + 1/2, n - k + 1/2) / B(1/2, 1/2).

That wealth is a martingale, so by Ville's inequality it *ever* reaches 20 with probability at most
5%. The interval is every m at which it has not. Only ranks enter, so outliers can't move it far.
"""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import count

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    """A median and its 95% interval. The ends are infinite with fewer than seven samples."""

    median: float
    low: float
    high: float


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@cache
def _rejected(below: int, samples: int) -> bool:
    bet = _log_beta(below + 0.5, samples - below + 0.5) - _log_beta(0.5, 0.5)
    return samples * math.log(2) + bet >= -math.log(1 - CONFIDENCE)


MIN_SAMPLES = next(samples for samples in count(1) if _rejected(0, samples))


def median_interval(samples: Iterable[float]) -> Interval:
    """Give the median of `samples`, with an interval that is valid wherever sampling stopped."""
    ordered = sorted(samples)
    if not ordered or not all(map(math.isfinite, ordered)):
        raise ValueError("a median needs at least one sample, and all must be finite")
    median = statistics.median(ordered)
    rejected = next(below for below in count() if not _rejected(below, len(ordered)))
    if rejected == 0:
        return Interval(median, -math.inf, math.inf)
    return Interval(median, ordered[rejected - 1], ordered[-rejected])
