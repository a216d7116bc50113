"""Timing function calls in pairs, with an interval that survives early stopping.

This is what the book and its readers use. See docs/timing.md.
"""

import sys
import time
from collections.abc import Callable

from autograder.results import Pair
from autograder.timing.interval import MIN_SAMPLES, Interval, median_interval
from autograder.timing.pairing import Budget, Comparison, Round, endless_pairs, sample_until

__all__ = ["Comparison", "Interval", "compare", "measure", "median_interval", "sync_devices"]

_MAX_CALLS = 2**20


def sync_devices() -> None:
    """Wait for the work that TensorFlow has queued on a GPU. Without one there is none."""
    tf = sys.modules.get("tensorflow")
    if tf is not None and tf.config.get_visible_devices("GPU"):
        tf.test.experimental.sync_devices()


def _round(
    function: Callable[[], object],
    calls: int,
    sync: Callable[[], object],
    clock: Callable[[], float],
) -> Round:
    def seconds_per_call() -> float:
        sync()
        start = clock()
        for _ in range(calls):
            function()
        sync()
        # A call shorter than one tick of the clock must not become a ratio's zero.
        return max(clock() - start, 1e-9) / calls

    return seconds_per_call


def _calls_per_round(
    function: Callable[[], object],
    min_round: float,
    sync: Callable[[], object],
    clock: Callable[[], float],
) -> int:
    calls = 1
    while min_round > 0 and calls < _MAX_CALLS:
        if _round(function, calls, sync, clock)() * calls >= min_round:
            break
        calls *= 2
    return calls


def compare(
    baseline: Callable[[], object],
    answer: Callable[[], object],
    *,
    target: float | None = None,
    pairs: int = 15,
    seconds: float = float("inf"),
    min_round: float = 0.02,
    seed: int | None = None,
    sync: Callable[[], object] = sync_devices,
    clock: Callable[[], float] = time.perf_counter,
) -> Comparison:
    """Measure how many times faster `answer()` is than `baseline()`, in seconds per call.

    Each function's first call is timed apart, as `warm_up`. A round then repeats the call as often
    as the baseline needs to fill `min_round` seconds. Sampling ends after `pairs` pairs, after
    `seconds` of rounds (seven pairs at least), or as soon as the verdict on `target` is clear.
    """
    if pairs < MIN_SAMPLES:
        raise ValueError(f"pairs is {pairs}, but a 95% interval needs at least {MIN_SAMPLES}")
    warm_up = Pair(_round(baseline, 1, sync, clock)(), _round(answer, 1, sync, clock)())
    calls = _calls_per_round(baseline, min_round, sync, clock)
    rounds = _round(baseline, calls, sync, clock), _round(answer, calls, sync, clock)
    timed = endless_pairs(*rounds, seed)
    budget = Budget(pairs, seconds / calls)
    sampled = sample_until(timed, budget, lambda c: target is not None and c.settles(target))
    return Comparison(sampled, warm_up)


def measure(
    function: Callable[[], object],
    *,
    rounds: int = 9,
    min_round: float = 0.02,
    sync: Callable[[], object] = sync_devices,
    clock: Callable[[], float] = time.perf_counter,
) -> Interval:
    """Measure the seconds that one call takes, after a warm-up call.

    Nothing here cancels drift, so use `compare` for a ratio, not two of these.
    """
    if rounds < MIN_SAMPLES:
        raise ValueError(f"rounds is {rounds}, but a 95% interval needs at least {MIN_SAMPLES}")
    function()
    one_round = _round(function, _calls_per_round(function, min_round, sync, clock), sync, clock)
    return median_interval(one_round() for _ in range(rounds))
