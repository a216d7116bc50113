import math
import random

import pytest

from autograder.results import Verdict
from autograder.timing import Comparison, compare, measure, median_interval
from autograder.timing.pairing import Budget, run_pair, sample_until
from benchmarks.machines import NOISES, Machine, coverage


@pytest.mark.parametrize("noise", NOISES)
def test_the_interval_covers_the_truth_at_every_look_in_95_percent_of_runs(noise):
    assert coverage(noise, runs=400, pairs=120) >= 0.95


def test_the_same_simulation_catches_a_timer_that_always_runs_the_baseline_first():
    class Loaded(random.Random):
        def random(self):
            return 0.0

    assert coverage("drift", runs=40, pairs=120, coin=Loaded) < 0.5


def test_six_samples_give_no_interval_and_seven_give_their_range():
    assert median_interval(range(6)).low == -math.inf
    seven = median_interval(range(7))
    assert (seven.low, seven.median, seven.high) == (0, 3, 6)


@pytest.mark.parametrize("samples", [[], [1, math.nan], [math.inf]])
def test_samples_that_have_no_median_are_refused(samples):
    with pytest.raises(ValueError, match="finite"):
        median_interval(samples)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("true", "verdict"), [(1.0, Verdict.MISSED), (2.4, Verdict.MET)])
def test_clear_cases_get_their_verdict_and_stop_early(noise, true, verdict):
    used = []
    for seed in range(40):
        machine, coin = Machine(noise, seed), random.Random(-seed)
        pairs = iter(lambda m=machine, c=coin: run_pair(m.round(true), m.round(1), c), None)
        timed = Comparison(sample_until(pairs, Budget(120), lambda c: c.settles(1.3)))
        assert timed.verdict(1.3) is verdict
        used.append(len(timed.pairs))
    assert sorted(used)[20] < 30


def test_an_answer_right_on_the_target_spends_the_budget_and_is_inconclusive():
    machine, coin = Machine("heavy tails", 1), random.Random(1)
    pairs = iter(lambda: run_pair(machine.round(1.3), machine.round(1), coin), None)
    timed = Comparison(sample_until(pairs, Budget(50), lambda c: c.settles(1.3)))
    assert (len(timed.pairs), timed.verdict(1.3)) == (50, Verdict.INCONCLUSIVE)


class Device:
    """Calls queue work, and a function's first call traces for a second."""

    def __init__(self):
        self.now = self.queued = 0.0

    def function(self, seconds):
        costs = iter([1.0])

        def call():
            self.queued += seconds + next(costs, 0)

        return call

    def sync(self):
        self.now, self.queued = self.now + self.queued, 0.0


def test_compare_waits_for_the_device_and_reports_tracing_apart():
    device = Device()
    slow, fast = device.function(0.003), device.function(0.001)
    timed = compare(slow, fast, sync=device.sync, clock=lambda: device.now)
    assert (timed.speedup, timed.answer_seconds) == pytest.approx((3, 0.001))
    assert timed.warm_up.answer == pytest.approx(1.001)
    assert len(timed.pairs) == 15


def test_measure_gives_seconds_per_warm_call():
    device = Device()
    timed = measure(device.function(0.002), sync=device.sync, clock=lambda: device.now)
    assert (timed.low, timed.high) == pytest.approx((0.002, 0.002))
