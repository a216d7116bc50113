"""Simulated machines, on which the true speedup is known."""

import math
import random

from autograder.timing import Comparison
from autograder.timing.pairing import run_pair

NOISES = ("heavy tails", "drift", "bursts", "all three")


class Machine:
    def __init__(self, noise, seed):
        self.noise, self.rng = noise, random.Random(f"{noise} {seed}")
        self.level, self.in_burst = 1.0, False

    def slowdown(self):
        rng, factor = self.rng, math.exp(self.rng.gauss(0, 0.02))
        if self.noise in ("heavy tails", "all three"):
            factor *= 0.9 + 0.1 * rng.paretovariate(1.1)
        if self.noise in ("drift", "all three"):
            self.level *= math.exp(rng.gauss(0.02, 0.02))
        if self.noise in ("bursts", "all three"):
            self.in_burst = rng.random() < (0.7 if self.in_burst else 0.08)
        return factor * self.level * (rng.uniform(2, 5) if self.in_burst else 1)

    def round(self, seconds):
        return lambda: seconds * self.slowdown()


def coverage(noise, runs, pairs, coin=random.Random):
    """The share of runs whose interval held the truth after every single pair."""
    covered = 0
    for seed in range(runs):
        machine, toss = Machine(noise, seed), coin(seed)
        timed = [run_pair(machine.round(1.5), machine.round(1), toss) for _ in range(pairs)]
        looks = (Comparison(tuple(timed[:n])) for n in range(1, pairs + 1))
        covered += all(look.low <= 1.5 <= look.high for look in looks)
    return covered / runs
