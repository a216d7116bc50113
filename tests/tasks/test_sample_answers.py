import pytest

from autograder import bundled
from autograder.authoring.solutions import sample_answers
from autograder.tasks.catalog import assignments, find_task
from tests.sample_answers import failure_of


def each_answer():
    for assignment in assignments().values():
        if not (bundled.SOLUTIONS / assignment.id / "answers.py").exists():
            continue  # `autograder build --check` reports this.
        for answer in sample_answers(assignment, bundled.SOLUTIONS):
            yield pytest.param(
                answer,
                id=f"{assignment.id}-{answer.task}-{answer.name}",
                marks=pytest.mark.xdist_group(answer.task),
            )


@pytest.mark.parametrize("answer", list(each_answer()))
def test_each_sample_answer_gets_its_stated_outcome(answer):
    wrong = failure_of(answer, largest=answer.expect == "right")
    if answer.expect == "starter":
        # A speed task starts from working code. Any other task starts from something to repair.
        assert (wrong is None) == bool(find_task(answer.task)[1].speed), wrong
    elif answer.expect in ("right", "slow"):
        assert wrong is None, wrong
    else:
        assert wrong is not None, "it passed"
        assert wrong.failure == answer.expect, wrong
