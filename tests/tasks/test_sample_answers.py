import pytest

from autograder import bundled
from autograder.authoring.solutions import SampleAnswer, sample_answers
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


def untimed_oracles():
    tasks = (task for assignment in assignments().values() for task in assignment.tasks)
    for task in tasks:
        if task.baseline and not task.speed:
            yield pytest.param(task, id=task.id, marks=pytest.mark.xdist_group(task.id))


@pytest.mark.parametrize("task", list(untimed_oracles()))
def test_the_public_oracle_is_never_the_answer(task):
    source = f"""
from autograder.tasks.catalog import find_task
from autograder.engine.stage import own_answer
task = find_task("{task.id}")[1]
{task.defines} = own_answer(task, task.baseline)
"""
    assert failure_of(SampleAnswer(task.id, "oracle", "wrong", source)) is not None
