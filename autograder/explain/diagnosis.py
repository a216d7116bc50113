"""`explain_fit`: sample the training, attribute its time, try the fixes, put everything back."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Any

import tensorflow as tf

from autograder.explain import sources, survey
from autograder.explain.advice import advise, shares
from autograder.explain.callbacks import tame
from autograder.explain.checks import check_budget
from autograder.explain.guard import guarding
from autograder.explain.progress import Progress
from autograder.explain.report import Report
from autograder.explain.state import preserved
from autograder.explain.summary import summarise
from autograder.explain.training import read_call
from autograder.frameworks import internals

_DATA = ("x", "validation_data")
_CALLBACK_ALWAYS_GETS = 5.0
"""Seconds for one call, however small the budget."""


def explain_fit(
    model: Any, *args: Any, budget: float = 25.0, progress: bool = True, **kwargs: Any
) -> Report:
    """Say where `model.fit(*args, **kwargs)` would spend its time, and what to do about it.

    It trains for part of `budget` seconds and spends the rest on trying fixes. The model, the
    callbacks, the data and the random state are left as they were, also after an error.
    """
    check_budget(budget)
    training = read_call(model, args, kwargs)
    traced_before = model.train_function is not None
    notes, hints = internals.notes(), list[str]()
    rewound: dict[str, sources.Batches] = {}
    data, callbacks = {name: training.given[name] for name in _DATA}, training.given["callbacks"]
    roots = [model, callbacks, [sources.state_of(source) for source in data.values()]]
    with closing(Progress(float(budget), progress)) as clock, preserved(roots, notes):
        training = training.with_arguments(
            **{name: sources.spare(data[name], name, budget / 20, notes, rewound) for name in data}
        )
        with guarding(max(budget / 2, _CALLBACK_ALWAYS_GETS)) as guard, _silenced():
            tamed = tame(callbacks, training.given["verbose"], guard, notes)
            training = replace(training, callbacks=tamed)
            found, held = survey.measure(training, traced_before, clock, notes)
            wastes = survey.find_waste(training, found, held, clock, hints)
            parts = shares(found, wastes)
            found = survey.look_inside(parts, training, found, held, clock, notes)
            notes += survey.limits_of(found, training)
            findings, tradeoffs = advise(parts, training, found, held, clock)
            if pooled := survey.second_look(training, found, clock):
                found = replace(found, projection=pooled)
                findings, tradeoffs = (
                    [replace(one, seconds=one.share * pooled.total) for one in group]
                    for group in (findings, tradeoffs)
                )
    if clock.spent > 1.2 * budget + _CALLBACK_ALWAYS_GETS:
        notes.append(
            f"This took longer than the budget of {budget:g} s, because a trace, a step or a "
            "read of your data can't be interrupted."
        )
    return Report(
        summary=summarise(findings, tradeoffs, found),
        findings=findings,
        projected_seconds=found.projection.total,
        at_least=found.projection.at_least,
        notes=notes,
        sampled_steps=sum(e.steps for e in found.sample.epochs) * found.plan.steps_per_execution,
        sampled_epochs=len(found.sample.epochs),
        seconds_spent=clock.spent,
        rewound=rewound,
        projected_low=found.projection.low,
        projected_high=None if found.projection.at_least else found.projection.high,
        thin=found.thin,
        tradeoffs=tradeoffs,
        hints=hints,
        profile=found.profile,
    )


@contextmanager
def _silenced() -> Iterator[None]:
    """A rehearsal's prints, warnings and log lines belong in nobody's output or log files."""
    with ExitStack() as stack, open(os.devnull, "w", encoding="utf-8") as nowhere:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        stack.enter_context(redirect_stdout(nowhere))
        stack.enter_context(redirect_stderr(nowhere))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(tf.summary.record_if(False))
        yield
