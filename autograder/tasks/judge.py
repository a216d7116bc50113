"""Judging one answer. The notebook's check and the grader differ only in where its sides run."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Protocol

from autograder.results import TaskResult, Verdict
from autograder.tasks import accuracy, memory, scoring
from autograder.tasks.diagnosis import diagnose
from autograder.tasks.spec import Case, Task
from autograder.tasks.stage import Side
from autograder.tasks.trial import Draws, Trial, Wrong, round_size
from autograder.timing.calibration import Goal
from autograder.timing.pairing import Budget, Comparison, sample_until


class Venue(Protocol):
    @property
    def budgets(self) -> Sequence[Budget]:
        """One for each set of sides. The next is used only while the verdict is inconclusive."""

    def sides(self, fresh: bool) -> AbstractContextManager[tuple[Side | None, Side]]:
        """The baseline and the answer. With `fresh`, the baseline is a new one too."""

    def alone(self) -> AbstractContextManager[object]:
        """Inside this, nothing else of ours runs on the device."""


def _verdicts(timed: Comparison, goal: Goal) -> set[Verdict]:
    return {timed.verdict(target) for target in goal.targets}


class _Judging:
    def __init__(self, task: Task, goal: Goal | None, venue: Venue, seed: str) -> None:
        self.task, self.goal, self.venue = task, goal, venue
        self.draws = Draws(task, seed)
        self.secret_stage = ""
        """Set once the answer has seen a hidden case, since whatever it says may then leak one."""
        self.accuracies: list[float] = []

    def run(self, hidden: Sequence[Case]) -> TaskResult:
        task, goal = self.task, self.goal
        with self.venue.sides(fresh=False) as (baseline, answer):
            trial = Trial(task, baseline, answer, self.draws)
            first = [trial.check(case) for case in task.cases][0]  # noqa: RUF015
            if goal and goal.size is None and baseline:
                goal = self.goal = replace(goal, size=round_size(task, baseline, self.draws))
            size = goal.size if goal and (goal.targets or task.accuracy) else None
            if size and not (task.timed_case in task.cases and task.timed_case["size"] == size):
                first = trial.pair(task.timed_case, size)
            peaks = trial.memory() if task.memory else None
            for case in hidden:
                self.secret_stage = "on a hidden case. Your answer passes the public cases"
                trial.check(case)
            if goal is None:
                right = scoring.earned(task, None)
                return memory.scored(right, peaks) if peaks else right
            if size is None:
                return scoring.earned(task, scoring.speed_result(task, goal, Comparison(())))
            if hidden:
                self.secret_stage = "in a timed round, after earlier rounds had passed"
            timed = self._time(trial, goal, self.venue.budgets[0], Comparison((), first))
            observed = {} if _verdicts(timed, goal) == {Verdict.MET} else trial.observe(size)
        for budget in self.venue.budgets[1:]:
            if self._is_open(Verdict.INCONCLUSIVE not in _verdicts(timed, goal)):
                with self.venue.sides(fresh=True) as sides:
                    trial = Trial(task, *sides, self.draws)
                    trial.pair(task.timed_case, size)
                    timed = self._time(trial, goal, budget, timed)
        result = scoring.earned(task, scoring.speed_result(task, goal, timed))
        if task.accuracy:
            result = accuracy.scored(result, task.accuracy, self.accuracies)
        if _verdicts(timed, goal) == {Verdict.MET}:
            return result
        return replace(result, diagnosis=diagnose(observed, isinstance(task.chapter, int)))

    def _is_open(self, speed_is_settled: bool) -> bool:
        """Whether more rounds could change the score."""
        target = self.task.accuracy
        verdict = accuracy.verdict(target, self.accuracies) if target else Verdict.MET
        return verdict is Verdict.INCONCLUSIVE or (verdict is Verdict.MET and not speed_is_settled)

    def _time(self, trial: Trial, goal: Goal, budget: Budget, so_far: Comparison) -> Comparison:
        assert goal.size

        def enough(timed: Comparison) -> bool:
            return not self._is_open(all(timed.settles(one, goal.stretch) for one in goal.targets))

        with self.venue.alone():
            pairs = sample_until(
                trial.pairs(goal.size, self.accuracies), budget, enough, so_far.pairs
            )
        return Comparison(pairs, so_far.warm_up)


def judge(
    task: Task, goal: Goal | None, hidden: Sequence[Case], venue: Venue, seed: str
) -> TaskResult:
    """Correctness first: a wrong answer is never timed. Any exception is a fault of ours."""
    judging = _Judging(task, goal, venue, seed)
    try:
        return judging.run(hidden)
    except Wrong as wrong:
        if not judging.secret_stage:
            return scoring.lost(task, goal, wrong.failure, str(wrong))
        message = f"{wrong.what} This happened {judging.secret_stage}."
        return scoring.lost(task, goal, wrong.failure, message, private_detail=wrong.detail)
