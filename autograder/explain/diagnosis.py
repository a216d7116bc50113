"""`explain_fit`: sample the training, attribute its time, try the fixes, put everything back."""

import logging
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from numbers import Real
from typing import Any

from tensorflow.python.ops import summary_ops_v2

from autograder.errors import InputError
from autograder.explain import sources
from autograder.explain.ablation import scan_input, split_step
from autograder.explain.callbacks import tame
from autograder.explain.evidence import Diagnosis, evidence
from autograder.explain.fixes import fix_for
from autograder.explain.guard import guarding
from autograder.explain.measurements import Split
from autograder.explain.progress import Progress
from autograder.explain.projection import Plan, project
from autograder.explain.report import CHAPTERS, Cause, Finding, Report
from autograder.explain.sampling import SampleTimes, take_sample
from autograder.explain.state import preserved
from autograder.explain.training import Training, read_call
from autograder.explain.trials import try_fix
from autograder.explain.views import counted
from autograder.text import duration

_WORTH_TRYING = 0.1
_SHORTEST_TRIAL = 2.0
_KEPT_FOR_FIXES = 15.0
_BOUND_BY_COMPUTE = 0.7
_DATA = ("x", "validation_data")


def explain_fit(
    model: Any, *args: Any, budget: float = 25.0, progress: bool = True, **kwargs: Any
) -> Report:
    """Say where `model.fit(*args, **kwargs)` would spend its time, and what to do about it.

    It trains for part of `budget` seconds and spends the rest on trying fixes. The model, the
    callbacks, the data and the random state are left as they were, also after an error.
    """
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < budget < math.inf:
        raise InputError(f"budget is the seconds to spend, so it must be above 0, not {budget!r}.")
    training, callbacks = read_call(model, args, kwargs)
    traced_before = model.train_function is not None
    notes: list[str] = []
    rewound: dict[str, sources.Batches] = {}
    data = {name: training.arguments[name] for name in _DATA}
    roots = [model, callbacks, [sources.state_of(source) for source in data.values()]]
    with closing(Progress(float(budget), progress)) as clock, preserved(roots, notes):
        training = training.with_arguments(
            **{name: sources.spare(data[name], name, budget / 20, notes, rewound) for name in data}
        )
        with guarding() as guard, _silenced():
            tamed = tame(callbacks, training.arguments["verbose"], guard, notes)
            training = replace(training, callbacks=tamed)
            found = _diagnose(training, traced_before, clock, notes)
            notes += _limits_of(found, training)
            findings = _findings(training, found, clock)
    return Report(
        summary=summarise(findings, found),
        findings=findings,
        projected_seconds=found.projection.total,
        at_least=found.projection.at_least,
        notes=notes,
        sampled_steps=sum(e.steps for e in found.sample.epochs) * found.plan.steps_per_execution,
        sampled_epochs=len(found.sample.epochs),
        seconds_spent=clock.spent,
        rewound=rewound,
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
        stack.enter_context(summary_ops_v2.record_if(False))
        yield


def _diagnose(
    training: Training, traced_before: bool, clock: Progress, notes: list[str]
) -> Diagnosis:
    seconds = clock.budget / 5
    clock.stage("sampling the training")
    # Up to twice as long where the fixes can spare it, so that a slow spell weighs less.
    sampling = min(max(seconds, clock.budget - _KEPT_FOR_FIXES), 2 * seconds)
    sample = take_sample(training, SampleTimes(sampling, sampling / 3, sampling / 8), clock.tick)

    clock.stage("reading the data alone")
    total = sample.total()
    length_unknown = sample.batches is None and sample.epochs[0].cut
    needs_shapes = total.compiles > 0 or total.traces > 4
    scan, repeated = scan_input(training, seconds / (3 if length_unknown or needs_shapes else 15))

    clock.stage("taking the step apart")
    try:
        split = split_step(training, repeated, seconds / 5, notes)
    except Exception as error:
        notes.append(
            f"The step could not be run outside fit ({type(error).__name__}), so step_dispatch "
            "includes its arithmetic, and input_pipeline is an upper bound."
        )
        split = Split(compute=0.0, dispatch=1e-9)
    plan = Plan(
        epochs=len(training.epochs),
        validations=training.validations,
        steps_per_execution=training.settings["steps_per_execution"],
        on_arrays=training.on_arrays,
        cached=sources.has_stage(training.arguments["x"], "Cache"),
        jit_compile=bool(training.settings["jit_compile"]) and not training.eager,
        traced_before=traced_before,
        batches=scan.batches,
    )
    return Diagnosis(plan, sample, scan, split, project(sample, plan, scan, split))


def _limits_of(found: Diagnosis, training: Training) -> Iterator[str]:
    sample, plan = found.sample, found.plan
    if found.projection.at_least:
        yield (
            "The data's length is unknown and its end was not reached, so the projection covers "
            "only the batches seen. Pass steps_per_epoch or validation_steps."
        )
    if plan.cached and sample.epochs[0].cut and plan.epochs > 1:
        yield "The sample did not fill the dataset's cache, so later epochs may be faster."
    single_pass = isinstance(training.arguments["x"], sources.Restartable)
    if single_pass and plan.epochs > 1 and not training.arguments["steps_per_epoch"]:
        yield "Without steps_per_epoch, fit uses a generator up in the first epoch."
    if any(tamed.active and tamed.is_custom for tamed in training.callbacks):
        yield f"Callbacks ran for {counted(len(sample.epochs), 'epoch')}: rarer work is unseen."
    if plan.traced_before:
        yield "The model has trained before, so the tracing that a first fit needs is left out."


def _findings(training: Training, found: Diagnosis, clock: Progress) -> list[Finding]:
    findings = []
    time_for_trials = True
    for cause, seconds in sorted(found.projection.seconds.items(), key=lambda item: -item[1]):
        if seconds <= 0:
            continue
        share = seconds / found.projection.total
        fix = fix_for(cause, training, found)
        finding = Finding(
            cause.value, share, seconds, evidence(cause, found), fix.code, CHAPTERS[cause]
        )
        outcome: dict[str, Any] = {"not_tried": "the budget was too short"}
        if cause is Cause.COMPUTE or (cause is Cause.RETRACING and found.is_start_up(cause)):
            outcome = {}
        elif fix.apply is None:
            outcome = {"not_tried": "it needs a change to your own code"}
        elif share < _WORTH_TRYING:
            outcome = {"not_tried": "there is little to gain"}
        elif time_for_trials and clock.left > _SHORTEST_TRIAL:
            clock.stage(f"trying a fix for {cause}")
            try:
                if trial := try_fix(training, fix.apply(), fix.extra_seconds, found, clock):
                    outcome = {"speedup": trial.speedup, "low": trial.low, "high": trial.high}
                time_for_trials = trial is not None
            except Exception as error:
                outcome = {"not_tried": f"with it, fit raised {type(error).__name__}"}
        findings.append(replace(finding, **outcome))
    return findings


def summarise(findings: list[Finding], found: Diagnosis) -> str:
    bound = "at least" if found.projection.at_least else "about"
    opening = f"This fit would take {bound} {duration(found.projection.total)}."
    top = findings[0]
    lasting = [finding for finding in findings if not found.is_start_up(Cause(finding.cause))]
    if top.cause == Cause.COMPUTE:
        if top.seconds >= _BOUND_BY_COMPUTE * sum(finding.seconds for finding in lasting):
            return (
                f"{opening} It is bound by compute ({top.share:.0%}), so there is nothing to gain "
                "from tuning fit: only less arithmetic or faster hardware will help."
            )
        return (
            f"{opening} The largest part, {top.share:.0%}, is compute, where there is nothing to "
            f"gain. Next comes {lasting[1].cause}, at {lasting[1].share:.0%}."
        )
    if top not in lasting:
        return f"{opening} It is so short that {top.share:.0%} of it is start-up ({top.cause})."
    gain = f" The fix below makes it {top.speedup:.1f}x faster." if (top.low or 0) > 1 else ""
    return f"{opening} The largest part, {top.share:.0%}, is {top.cause}.{gain}"
