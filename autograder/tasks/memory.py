"""From the peaks of a few rounds to the verdicts on a memory target, and their points."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autograder.results import MemoryResult, StepResult, TaskResult, Verdict
from autograder.tasks.spec import Task

ROUNDS = 3


@dataclass(frozen=True)
class Peak:
    """The most memory that a side held in one round."""

    megabytes: float
    unseen: float = 0.0
    """How many more megabytes it may have used."""
    note: str = ""


def unmeasured(task: Task) -> MemoryResult | None:
    if task.memory is None:
        return None
    steps = (StepResult(mb, mb, points, Verdict.NOT_RUN) for mb, points in task.memory.steps)
    return MemoryResult(tuple(steps))


def measured(task: Task, answer: Sequence[Peak], baseline: Sequence[Peak]) -> MemoryResult:
    """A limit is met if every round stays within it, and missed if none does."""
    assert task.memory
    low = min(peak.megabytes for peak in answer)
    high = max(peak.megabytes + peak.unseen for peak in answer)

    def verdict(limit: float) -> Verdict:
        if high <= limit:
            return Verdict.MET
        return Verdict.MISSED if low > limit else Verdict.INCONCLUSIVE

    return MemoryResult(
        tuple(StepResult(mb, mb, points, verdict(mb)) for mb, points in task.memory.steps),
        megabytes=statistics.median(peak.megabytes for peak in answer),
        baseline_megabytes=statistics.median(peak.megabytes for peak in baseline),
        peaks=tuple(peak.megabytes for peak in answer),
        note=next((peak.note for peak in answer if peak.note), ""),
    )


def scored(right: TaskResult, memory: MemoryResult) -> TaskResult:
    """`right` is the result of a correct answer."""
    short = [step for step in memory.steps if step.verdict is not Verdict.MET]
    peak = f"its peak of {memory.megabytes:.0f} MB"
    limit = f"the limit of {(short or memory.steps[-1:])[0].target:g} MB"
    score = right.max_score - sum(step.points for step in short)
    result = replace(right, memory=memory, score=score, failure="", needs_review=False)
    if not short:
        return replace(result, message=f"Right, and {peak} is within {limit}.")
    if all(step.verdict is Verdict.MISSED for step in short):
        message = f"Right, but {peak} is above {limit}."
        return replace(result, message=message, failure="too much memory")
    message = f"Right, but the measurement can't tell whether it stays within {limit}."
    return replace(result, message=message, needs_review=True)


def beside_the_reference(result: TaskResult, reference: MemoryResult) -> TaskResult:
    """A limit that the reference doesn't meet on this machine is not held against an answer."""
    assert result.memory
    pairs = list(zip(result.memory.steps, reference.steps, strict=True))
    unfair = [own for own, best in pairs if Verdict.MET not in (own.verdict, best.verdict)]
    if not unfair:
        return result
    steps = tuple(
        replace(step, verdict=Verdict.INCONCLUSIVE) if step in unfair else step for step, _ in pairs
    )
    note = (
        f"On this machine the reference answer needs {max(reference.peaks):.0f} MB, so the limit "
        f"of {unfair[0].target:g} MB may be unfair."
    )
    return scored(result, replace(result.memory, steps=steps, note=note))
