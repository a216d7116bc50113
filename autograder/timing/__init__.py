"""Paired timing with an interval that survives early stopping. See docs/timing.md."""

from autograder.timing.calls import compare, measure, sync_devices
from autograder.timing.interval import Interval, median_interval
from autograder.timing.pairing import Comparison

__all__ = ["Comparison", "Interval", "compare", "measure", "median_interval", "sync_devices"]
