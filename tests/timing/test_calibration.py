import pytest

from autograder.results import Pair
from autograder.timing.calibration import Calibration
from tests.classroom import steady


@pytest.mark.parametrize(
    ("starter", "reference", "target", "waived", "words"),
    [
        (1.0, 50, 3, False, ""),
        (1.0, 2.5, 2, False, "lowered from 3x to 2x"),
        (1.0, 1.3, 3, True, "waived"),
        (1.9, 2.5, 3, True, "waived"),
        (2.9, 50, 3, True, "even the starter"),
    ],
)
def test_the_published_target_is_a_ceiling(starter, reference, target, waived, words):
    goal = Calibration(8, steady(1), steady(starter), steady(reference)).goal(3, 10)
    assert (goal.target, goal.waived, goal.size) == (target, waived, 8)
    assert words in goal.note and bool(words) == bool(goal.note)


def test_a_machine_that_cannot_tell_the_baseline_from_itself_says_so():
    scattered = tuple(Pair(seconds, 1) for seconds in (0.5, 0.7, 0.9, 1, 1.1, 1.5, 2))
    calibration = Calibration(8, scattered, steady(1), steady(50))
    assert calibration.noisy
    assert "too noisy" in calibration.goal(3, None).note
