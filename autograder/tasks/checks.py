"""What a task compares after each round. See docs/authoring.md."""

from autograder.engine.checks import (
    Check,
    Close,
    Data,
    Holds,
    Mismatch,
    Same,
    as_data,
    first_mismatch,
)

__all__ = ["Check", "Close", "Data", "Holds", "Mismatch", "Same", "as_data", "first_mismatch"]
