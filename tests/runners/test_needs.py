"""Limits follow what the reference needs on the device."""

import pytest

from autograder.runners.slot import fitted
from autograder.sandbox.watch import Limits, Usage
from tests.classroom import by_student

CHILDREN = "[subprocess.Popen(['sleep', '60']) for _ in range({})]"


def test_limits_rise_with_the_reference_but_not_those_that_were_set_lower():
    needs = Usage(seconds=50, memory_mb=3000, processes=2, threads=900)
    assert fitted(Limits(), needs) == Limits(seconds=200, memory_mb=6000, threads=1800)
    assert fitted(Limits(seconds=500), needs).seconds == 500
    assert fitted(Limits(seconds=5, memory_mb=1024), needs) == Limits(5, 1024, threads=1800)
    assert fitted(Limits(), Usage()) == Limits()


def starting(children):
    return f"import subprocess\ndef first_1(n, kept={CHILDREN.format(children)}):\n    return 42"


@pytest.mark.xdist_group("slot")
def test_an_answer_may_need_what_the_reference_needs_and_not_much_more(real_term):
    reference = "def first_1(n):\n    return 42"
    real_term.edit("solutions/week-1/week-1.py", reference, starting(34))
    answers = {"like": starting(36), "greedy": starting(80)}
    files = {f"{name}/week-1/week-1.ipynb": real_term.notebook(a) for name, a in answers.items()}
    results = by_student(real_term.grade(real_term.download("inbox", files), "--json"))
    assert results["like"]["tasks"][0]["correct"], str(results["like"])
    assert "more than 70 processes" in results["greedy"]["tasks"][0]["message"]
