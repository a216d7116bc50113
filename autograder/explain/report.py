"""What `explain_fit` returns."""

from collections.abc import Generator
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from autograder.explain import views


class Cause(StrEnum):
    EPOCH_SETUP = "epoch_setup"
    STEP_DISPATCH = "step_dispatch"
    INPUT_PIPELINE = "input_pipeline"
    CALLBACKS = "callbacks"
    VALIDATION = "validation"
    EAGER = "eager"
    RETRACING = "retracing"
    XLA_COMPILE = "xla_compile"
    COMPUTE = "compute"


CHAPTERS = {
    Cause.EPOCH_SETUP: 8,
    Cause.STEP_DISPATCH: 8,
    Cause.INPUT_PIPELINE: 9,
    Cause.CALLBACKS: 9,
    Cause.VALIDATION: 9,
    Cause.EAGER: 6,
    Cause.RETRACING: 5,
    Cause.XLA_COMPILE: 7,
    Cause.COMPUTE: 6,
}


@dataclass(frozen=True)
class Finding:
    cause: str
    share: float
    """Of the projected time, from 0 to 1."""
    seconds: float
    evidence: str
    fix: str
    """Python, in terms of `model` and the arguments of `fit`."""
    chapter: int
    speedup: float | None = None
    """Of the whole training, if the fix was tried. `low` and `high` are its 95% interval."""
    low: float | None = None
    high: float | None = None
    not_tried: str | None = None
    """Why the fix was not tried."""


@dataclass(frozen=True, repr=False)
class Report:
    summary: str
    findings: list[Finding]
    """Largest share first."""
    projected_seconds: float
    at_least: bool
    """The data's length is unknown, so `projected_seconds` is only a lower bound."""
    notes: list[str]
    """What could not be measured, and what was assumed."""
    sampled_steps: int
    sampled_epochs: int
    seconds_spent: float
    rewound: dict[str, Generator[Any, None, None]] = field(default_factory=dict, compare=False)
    """By argument name, replacements for the generators from which batches had to be taken."""

    def to_dict(self) -> dict[str, Any]:
        """Plain data, ready for `json.dumps`."""
        plain = {name: value for name, value in vars(self).items() if name != "rewound"}
        return plain | {"findings": list(map(asdict, self.findings)), "notes": list(self.notes)}

    def figure(self) -> Any:
        """The picture, as a Matplotlib figure."""
        return views.figure(self)

    def __repr__(self) -> str:
        return views.text(self)

    def _repr_html_(self) -> str:
        return views.html(self)
