"""An earlier home of `autograder.check`."""

from autograder import check

__all__ = ["check"]
