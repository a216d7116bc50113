"""What a student is told about a result that differs."""

import numpy as np
import pytest

from autograder.tasks.checks import Close, as_results


@pytest.mark.parametrize(("listed", "position"), [(False, "[1, 2, 0]"), (True, "[2, 0]")])
def test_a_wrong_table_is_described_by_its_largest_difference(listed, position):
    right, wrong = np.ones((2, 3, 4)), np.ones((2, 3, 4))
    wrong[1, 2, 0] = 5
    expected, got = (as_results({"y": list(y) if listed else y}) for y in (right, wrong))
    detail = Close("y", "They differ.", 1e-6)({}, expected, got).detail
    assert detail.endswith(f"at position {position}: expected 1, got 5.")
