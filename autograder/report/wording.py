"""The words and numbers that every view shares."""

import re
from enum import StrEnum

from autograder.results import SpeedResult, TaskResult, Verdict

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
# Control characters, lone surrogates, and the marks that reverse the direction of what follows.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)


class Outcome(StrEnum):
    FULL = "Full marks"
    SLOW = "Right, but too slow"
    PARTIAL = "Partly right"
    WRONG = "Not right"
    UNTOUCHED = "Not attempted"
    REVIEW = "Needs review"


def printable(text: str) -> str:
    """`text` with whatever could steer a terminal spelled out instead."""
    plain = _COLOUR_CODE.sub("", text.replace("\r\n", "\n"))
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], plain)


def points(value: float) -> str:
    return f"{round(value, 2):g}"


def times(ratio: float) -> str:
    return f"{ratio:.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.3g} ms"


def outcome(task: TaskResult) -> Outcome:
    if task.needs_review:
        return Outcome.REVIEW
    if task.failure == "untouched" and not task.score:
        return Outcome.UNTOUCHED
    if not task.correct:
        return Outcome.PARTIAL if task.score > 0 else Outcome.WRONG
    if task.score >= task.max_score:
        return Outcome.FULL
    return Outcome.SLOW if task.speed else Outcome.PARTIAL


def task_points(task: TaskResult) -> str:
    certain = "at least " if task.needs_review and task.score < task.max_score else ""
    return f"{certain}{points(task.score)} of {points(task.max_score)} points"


def speed_summary(speed: SpeedResult) -> str:
    """The measurement and its verdict, in a sentence or two."""
    target = times(speed.target)
    verdict = {
        Verdict.MET: f"Target of {target} met.",
        Verdict.MISSED: f"Target of {target} missed.",
        Verdict.INCONCLUSIVE: f"The timing cannot tell whether the target of {target} is met.",
        Verdict.WAIVED: "The target is waived on this hardware.",
        Verdict.NOT_RUN: f"Not timed. The target is {target}.",
    }[speed.verdict]
    if speed.stretch and speed.stretch_verdict == Verdict.MET:
        verdict += f" Stretch target of {times(speed.stretch)} met."
    if speed.speedup is None:
        return verdict
    if speed.low is None or speed.high is None:
        return f"Speedup {times(speed.speedup)}, from too few rounds for an interval. {verdict}"
    interval = f"95% interval {times(speed.low)} to {times(speed.high)}"
    return f"Speedup {times(speed.speedup)} ({interval}). {verdict}"


def speed_notes(speed: SpeedResult) -> list[str]:
    """What qualifies the verdict: a changed target, and the time that was kept out of it."""
    notes = []
    published = speed.published_target
    if speed.note:
        notes.append(speed.note)
    elif published and published > speed.target and speed.verdict != Verdict.WAIVED:
        notes.append(f"The published target of {times(published)} was lowered on this hardware.")
    if speed.warm_up:
        notes.append(
            f"Warm-up, outside the verdict: {seconds(speed.warm_up.answer)} for the answer, "
            f"{seconds(speed.warm_up.baseline)} for the baseline."
        )
    return notes


def reading(task: TaskResult) -> str:
    if task.chapter is None or (outcome(task) == Outcome.FULL and not task.diagnosis):
        return ""
    return f"Read chapter {task.chapter} of the book."
