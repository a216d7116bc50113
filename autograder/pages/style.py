"""The look that every figure shares."""

from pathlib import Path

STYLE = Path(__file__).with_name("figures.mplstyle")
"""For `matplotlib.style.use` or `matplotlib.style.context`."""
