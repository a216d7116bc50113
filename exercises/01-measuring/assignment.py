"""Assignment 1: measure honestly, then earn a first speedup."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograder.tasks.checks import Close, Data, Holds
from autograder.tasks.frameworks import tf
from autograder.tasks.models import ModelState, compiled_model, regression_data
from .simulated import MAX_CALLS, AsynchronousDevice, DriftingMachine
from autograder.tasks.spec import Assignment, Case, Player, SpeedTarget, Task


def within(share: float, key: str, unit: str) -> Callable[[Data, Data], str | None]:
    def objection(inputs: Data, got: Data) -> str | None:
        true, measured = float(inputs[key]), float(got[key])
        if abs(measured / true - 1) <= share:
            return None
        return f"You measured {measured:.4g}{unit}; the true value is {true:.4g}{unit}."

    return objection


def draw_device(case: Case, size: int, rng: np.random.Generator) -> dict[str, Any]:
    seconds = case["seconds"] * rng.uniform(0.5, 2)
    costs = seconds * rng.uniform(0.99, 1.01, size)
    costs[rng.integers(10) :: 10] *= case["burst"]
    return {"seconds": seconds, "costs": costs}


def drive_timer(time_call: Any, case: Case) -> Player:
    def play(inputs: Data) -> dict[str, Any]:
        device = AsynchronousDevice(inputs["costs"], case["tracing"], case["backlog"])
        return {"seconds": float(time_call(device.launch, device.wait, device.clock))}

    return Player(play)


HONEST_TIMER = Task(
    id="honest_timer",
    title="An honest timer",
    defines="time_call",
    points=3,
    cases=({"seconds": 0.004, "tracing": 0.8, "backlog": 0.1, "burst": 25, "size": MAX_CALLS},),
    draw=draw_device,
    drive=drive_timer,
    checks=(
        Holds("seconds", "The time is not that of a typical call.", within(0.05, "seconds", " s")),
    ),
    hints=(
        "Too high, or too low? Too low means that the clock stopped before the work did. Too high "
        "means that something other than a typical call got inside.",
        "The device may be busy when you start, and it is busy when `function()` returns. "
        "The first call is special, and so is one call in ten.",
        "Call once and wait. Then time single calls, each up to the end of a `wait()`, and "
        "summarise them with a statistic that a few large values can't move.",
    ),
)


def draw_drift(case: Case, size: int, rng: np.random.Generator) -> dict[str, Any]:
    slowness = case["drift"] ** (np.arange(size) + rng.uniform(-0.2, 0.2, size))
    slowness[rng.integers(11) :: 11] *= case["burst"]
    return {"speedup": rng.uniform(0.7, 3), "slowness": slowness}


def drive_comparison(speedup: Any, case: Case) -> Player:
    def play(inputs: Data) -> dict[str, Any]:
        machine = DriftingMachine(inputs["slowness"])
        old, new = machine.function(0.01), machine.function(0.01 / float(inputs["speedup"]))
        return {"speedup": float(speedup(old, new, machine.clock))}

    return Player(play)


PAIRED_SPEEDUP = Task(
    id="paired_speedup",
    title="A speedup on a drifting machine",
    defines="speedup",
    points=3,
    cases=({"drift": 1.02, "burst": 12, "size": MAX_CALLS},),
    draw=draw_drift,
    drive=drive_comparison,
    checks=(Holds("speedup", "The speedup is not the true one.", within(0.05, "speedup", "x")),),
    hints=(
        "The starter times all of one function and then all of the other. What else is different "
        "between the two halves?",
        "Two calls that are next to each other in time meet almost the same machine.",
        "Take a ratio within each pair of neighbouring calls, and then a robust summary of the "
        "ratios.",
    ),
)


def eager_epoch(model: Any) -> Callable[[np.ndarray, np.ndarray, int], float]:
    def run_epoch(x: np.ndarray, y: np.ndarray, batch_size: int) -> float:
        total = 0.0
        for start in range(0, len(x), batch_size):
            xb, yb = x[start : start + batch_size], y[start : start + batch_size]
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(model(xb, training=True) - yb))
            gradients = tape.gradient(loss, model.trainable_variables)
            model.optimizer.apply(gradients, model.trainable_variables)
            total += float(loss) * len(xb)
        return total / len(x)

    return run_epoch


def draw_epoch(case: Case, size: int, rng: np.random.Generator) -> dict[str, Any]:
    x, y = regression_data(case, (size * case["batch"] - case["batch"] // 3,), rng)
    return {"x": x, "y": y}


def drive_epoch(make_epoch: Any, case: Case) -> Player:
    model = compiled_model(case)
    state, run_epoch = ModelState(model), make_epoch(model)
    return state.player(lambda i: {"loss": float(run_epoch(i["x"], i["y"], case["batch"]))})


EAGER_LOOP = Task(
    id="eager_loop",
    title="Speed up an eager training loop",
    defines="make_epoch",
    points=1,
    cases=(
        {"features": 16, "widths": [32, 32], "outputs": 1, "optimizer": "adam"}
        | {"batch": 32, "size": 8},
    ),
    draw=draw_epoch,
    drive=drive_epoch,
    baseline=eager_epoch,
    checks=(
        Close("weights", "The weights moved differently than under the eager loop.", 5e-5),
        Close("statistics", "BatchNormalization's moving statistics differ.", 1e-4),
        Close("loss", "The loss is not the mean over the epoch's samples.", 2e-5),
    ),
    speed=SpeedTarget(target=3, stretch=20, points=3, sizes=(8, 16, 32)),
    hints=(
        "Time the forward pass, the gradients and the update apart. Is any of them bound by "
        "arithmetic, on 32 samples?",
        "Each small op pays for a trip through Python. `tf.function` pays once for all the ops "
        "inside it, but only if the same function object is called again.",
        "Put forward pass, gradients and update into one `tf.function`, made once in `make_epoch`.",
    ),
)

ASSIGNMENT = Assignment(
    "01-measuring",
    "Measuring",
    1,
    (HONEST_TIMER, PAIRED_SPEEDUP, EAGER_LOOP),
    requires={"tensorflow": "2.22", "keras": "3.16"},
)
