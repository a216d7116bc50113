"""The page on a whole class: distributions, common failures, a leaderboard, what needs review."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from autograder.report.pages import render
from autograder.report.scale import Scale, speed_marks
from autograder.report.wording import Outcome, outcome, points
from autograder.results import SpeedResult, Status, SubmissionResult, TaskResult

_LEADERS = 10
_FAILURES = 5
_SCORE_BINS = 10
_SPEED_BINS = 25


@dataclass(frozen=True)
class _Speeds:
    scale: Scale
    marks: dict[str, float]
    bins: list[int]
    median: float
    leaders: list[tuple[SubmissionResult, SpeedResult]]
    targets_differ: bool


@dataclass(frozen=True)
class _Task:
    title: str
    max_score: float
    scores: dict[str, int]
    outcomes: list[tuple[Outcome, int]]
    failures: list[tuple[str, int, str]]
    """The label, how many share it, and one of their messages."""
    speeds: _Speeds | None


@dataclass(frozen=True)
class _Assignment:
    name: str
    results: list[SubmissionResult]
    statuses: Counter[Status]
    max_score: float
    median: float | None
    scores: dict[str, int]
    tasks: list[_Task]
    hardware: list[str]


def class_report(results: Iterable[SubmissionResult], anonymous: bool = False) -> str:
    """Self-contained HTML. The anonymous page has no name, file, message or private detail."""
    by_assignment = defaultdict(list)
    for result in sorted(results, key=lambda result: (result.assignment, result.student)):
        by_assignment[result.assignment].append(result)
    everyone = [result for members in by_assignment.values() for result in members]
    return render(
        "class.html",
        anonymous=anonymous,
        assignments=[_assignment(name, members) for name, members in by_assignment.items() if name],
        review=[result for result in everyone if result.status != Status.GRADED],
        warned=[result for result in everyone if result.warnings],
    )


def _assignment(name: str, results: list[SubmissionResult]) -> _Assignment:
    answers = defaultdict(list)
    for result in results:
        for task in result.tasks:
            answers[task.id].append((result, task))
    scores = [result.score for result in results if result.score is not None]
    max_score = max(result.max_score - result.manual_points for result in results)
    runners = {result.runner.hardware for result in results if result.runner}
    return _Assignment(
        name=name,
        results=results,
        statuses=Counter(result.status for result in results),
        max_score=max_score,
        median=statistics.median(scores) if scores else None,
        scores=_histogram(scores, max_score),
        tasks=[_task(entries) for entries in answers.values()],
        hardware=sorted(runners - {""}),
    )


def _task(answers: list[tuple[SubmissionResult, TaskResult]]) -> _Task:
    tasks = [task for _, task in answers]
    settled = [task for task in tasks if not task.needs_review]
    failed = defaultdict(list)
    for task in settled:
        if outcome(task) != Outcome.FULL:
            failed[task.failure or outcome(task).lower()].append(task.message)
    failures = [(label, len(messages), messages[0]) for label, messages in failed.items()]
    max_score = max(task.max_score for task in tasks)
    outcomes = Counter(map(outcome, tasks))
    return _Task(
        title=tasks[0].title or tasks[0].id,
        max_score=max_score,
        scores=_histogram([task.score for task in settled], max_score),
        outcomes=[(kind, outcomes[kind]) for kind in Outcome if outcomes[kind]],
        failures=sorted(failures, key=lambda failure: (-failure[1], failure[0]))[:_FAILURES],
        speeds=_speeds(answers),
    )


def _histogram(scores: list[float], max_score: float) -> dict[str, int]:
    """Counts by the lowest score of each bin. Full marks have a bin to themselves."""
    if not scores:
        return {}
    whole = all(score % 1 == 0 for score in [*scores, max_score])
    width = (math.ceil(max_score / (_SCORE_BINS + 2)) if whole else max_score / _SCORE_BINS) or 1
    bins = math.ceil(max_score / width - 1e-9)
    counts = Counter(bins if score >= max_score else int(score / width + 1e-9) for score in scores)
    return {points(min(index * width, max_score)): counts[index] for index in range(bins + 1)}


def _speeds(answers: list[tuple[SubmissionResult, TaskResult]]) -> _Speeds | None:
    """Of right answers only: a wrong one can be as fast as it likes."""
    timed = [
        (task.own_speedup, result, task.speed)
        for result, task in answers
        if task.own_speedup and task.speed
    ]
    if not timed:
        return None
    timed.sort(key=lambda entry: -entry[0])
    speedups = [speedup for speedup, _, _ in timed]
    targets = Counter(tuple(speed_marks(speed).items()) for _, _, speed in timed)
    marks = dict(targets.most_common(1)[0][0])
    scale = Scale.around([*speedups, *marks.values()])
    counts = Counter(int(scale.at(speedup) / 100 * _SPEED_BINS) for speedup in speedups)
    return _Speeds(
        scale=scale,
        marks=marks,
        bins=[counts[index] for index in range(_SPEED_BINS)],
        median=statistics.median(speedups),
        leaders=[(result, speed) for _, result, speed in timed[:_LEADERS]],
        targets_differ=len(targets) > 1,
    )
