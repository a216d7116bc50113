"""The step of `nbgrader generate_assignment` that keeps a timed assignment's starters."""

from autograder.course.masters import KeepStarters

__all__ = ["KeepStarters"]
