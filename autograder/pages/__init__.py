"""Results and final scores as people see them: in a terminal, in a notebook and as pages."""

from pathlib import Path

STYLE = Path(__file__).with_name("figures.mplstyle")
"""For `matplotlib.style.use` or `matplotlib.style.context`."""
