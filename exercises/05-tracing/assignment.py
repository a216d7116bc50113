"""Assignment 5: how often a function is traced, how long that takes, and what it leaves out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autograder.tasks.checks import Close, Data, Holds
from autograder.tasks.frameworks import tf
from autograder.tasks.retracing import rehearsed_player, require_graph, without_retracing_warnings
from autograder.tasks.spec import Assignment, Case, Player, SpeedTarget, Task

VOCABULARY = 100


def summarise_python_values(embed: Any) -> Callable[[list[int], float], Any]:
    @tf.function
    def summarise(tokens: list[int], temperature: float) -> Any:
        vectors = embed(tf.constant(tokens))
        recency = np.arange(1, len(tokens) + 1, dtype=np.float32) / len(tokens)
        attention = tf.nn.softmax((vectors[:, 0] + recency) / temperature)
        return tf.reduce_sum(attention[:, None] * vectors, axis=0)

    return summarise


def draw_requests(case: Case, size: int, rng: np.random.Generator) -> dict[str, Any]:
    lengths = rng.choice(np.arange(*case["lengths"]), size, replace=False)
    return {
        "table": rng.standard_normal((VOCABULARY, case["width"]), dtype=np.float32),
        "tokens": rng.integers(VOCABULARY, size=lengths.sum()),
        "ends": lengths.cumsum(),
        "temperatures": rng.uniform(0.3, 2, size),
    }


def drive_summaries(make_summariser: Any, case: Case) -> Player:
    table = tf.Variable(tf.zeros((VOCABULARY, case["width"])))

    def embed(tokens: Any) -> Any:
        require_graph("embed")
        return tf.gather(table, tokens)

    def rehearse() -> Any:
        summarise = make_summariser(embed)
        # Two lengths, because reduce_retracing generalises only at the second.
        summarise([1, 2], 1.0)
        summarise([1, 2, 3], 0.5)
        return summarise

    def play(summarise: Any, inputs: Data) -> dict[str, Any]:
        table.assign(inputs["table"])
        texts = np.split(inputs["tokens"], inputs["ends"][:-1])
        requests = zip(texts, inputs["temperatures"].tolist(), strict=True)
        return {"summaries": [np.array(summarise(text.tolist(), t)) for text, t in requests]}

    return rehearsed_player(rehearse, play)


RETRACE_STORM = Task(
    id="retrace_storm",
    title="Stop a retrace storm",
    defines="make_summariser",
    points=1,
    cases=({"width": 8, "lengths": [4, 80], "size": 3},),
    draw=draw_requests,
    drive=drive_summaries,
    baseline=summarise_python_values,
    checks=(Close("summaries", "The summaries differ from the baseline's.", 2e-5),),
    speed=SpeedTarget(target=6, stretch=20, points=3, sizes=(6, 12)),
    hints=(
        "The experiment counts traces while one thing changes at a time. There are three causes, "
        "and the storm lasts until the last one is gone.",
        "Python numbers, also inside a list, are part of the cache key by value. Tensors are part "
        "of it by shape and dtype. An `input_signature` can leave a dimension open.",
        "Convert both arguments before the call, and give the function a signature. Inside it the "
        "length is then unknown while tracing: use `tf.shape` and `tf.range`, not `len` and NumPy.",
    ),
)


def forecast_unrolled(advance: Any, state: Any, days: int) -> Any:
    states = []
    for day in range(days):
        state = advance(state, day)
        states.append(state)
    return tf.stack(states)


def draw_forecast(case: Case, size: int, rng: np.random.Generator) -> dict[str, Any]:
    width = case["width"]
    # An orthogonal matrix, damped: the past fades, so rounding errors don't build up.
    mixing = 0.9 * np.roll(np.diag(rng.choice([-1, 1], width)), 1, axis=0)
    return {
        "state": rng.standard_normal((case["stations"], width), dtype=np.float32),
        "mixing": mixing.astype(np.float32),
        "rates": rng.uniform(0.1, 0.5, (width,)).astype(np.float32),
        "days": size,
    }


def drive_forecast(forecast: Any, case: Case) -> Player:
    @without_retracing_warnings()
    def play(inputs: Data) -> dict[str, Any]:
        mixing, rates = tf.constant(inputs["mixing"]), tf.constant(inputs["rates"])

        # A new function in each round, so that no trace from an earlier one can serve.
        @tf.autograph.experimental.do_not_convert
        def advance(state: Any, day: Any) -> Any:
            require_graph("advance")
            return tf.matmul(state, mixing) + tf.sin(rates * tf.cast(day, tf.float32))

        @tf.function
        def job(state: Any) -> Any:
            return forecast(advance, state, int(inputs["days"]))

        return {"states": job(inputs["state"])}

    return Player(play)


COLD_START = Task(
    id="cold_start",
    title="A graph that doesn't grow with its loop",
    defines="forecast",
    points=1,
    cases=({"stations": 4, "width": 8, "size": 5},),
    draw=draw_forecast,
    drive=drive_forecast,
    baseline=forecast_unrolled,
    checks=(Close("states", "The states differ from the baseline's.", 2e-5),),
    speed=SpeedTarget(target=2.5, stretch=4.5, points=3, sizes=(80,)),
    hints=(
        "See in the experiment how the number of nodes depends on `days`. Each node is built in "
        "Python and then optimised, and runs just once.",
        "AutoGraph runs a `for` over Python values while it traces, and turns a `for` over a "
        "tensor into one loop in the graph. The body is then traced once, and so is `append`.",
        "Loop over `tf.range`, and collect the states in a `tf.TensorArray`. Its `write` returns "
        "the array to go on with.",
    ),
)


def draw_jitter(case: Case, size: int, rng: np.random.Generator) -> dict[str, Any]:
    batches = [case["batch"]] * (size - 2) + [case["batch"] - 3, case["batch"]]
    first_scale = rng.uniform(0.1, 0.2)
    return {
        "x": rng.standard_normal((sum(batches), case["features"]), dtype=np.float32),
        "batches": batches,
        "scales": first_scale * case["factor"] ** (np.arange(size) // 2),
        "seeds": 1 + rng.choice(2**30, 2, replace=False),
    }


def drive_jitter(jitter_class: Any, case: Case) -> Player:
    def traced(jitter: Any) -> Any:
        return tf.function(lambda x: jitter(x))

    def play(inputs: Data) -> dict[str, Any]:
        seed, other_seed = inputs["seeds"].tolist()
        scales = inputs["scales"].tolist()
        jitters = [jitter_class(each, scales[0]) for each in (seed, seed, other_seed)]
        graphs = [traced(jitter) for jitter in jitters]
        noise: list[list[np.ndarray]] = [[], [], []]
        counts = []
        batches = np.split(inputs["x"], inputs["batches"].cumsum()[:-1])
        for call, (x, scale) in enumerate(zip(batches, scales, strict=True)):
            for jitter, graph, drawn in zip(jitters, graphs, noise, strict=True):
                if call and scale != scales[call - 1]:
                    jitter.set_scale(scale)
                drawn.append(np.array(graph(x)) - x)
            counts.append(int(jitters[0].samples_seen()))
        first, twin, other = map(np.concatenate, noise)
        return {"noise": first, "twin": twin, "other": other, "counts": counts}

    return Player(play)


def alike_rows(noise: np.ndarray) -> tuple[int, int] | None:
    """Two independent rows of 64 normal values have a cosine above 0.9 once in 1e23 times."""
    rows = noise / np.sqrt(np.square(noise).sum(axis=1, keepdims=True))
    cosines = np.triu(np.abs(np.einsum("if,jf->ij", rows, rows)), 1)
    pairs = np.argwhere(cosines > 0.9)
    return (int(pairs[0, 0]), int(pairs[0, 1])) if len(pairs) else None


def repeats_itself(inputs: Data, got: Data) -> str | None:
    if (rows := alike_rows(got["noise"].reshape(inputs["x"].shape))) is None:
        return None
    first, second = np.searchsorted(inputs["batches"].cumsum(), rows, side="right") + 1
    return (
        f"A sample in call {first} and one in call {second} got the same noise. "
        f"The calls had {inputs['batches'].tolist()} samples."
    )


def wrong_scale(inputs: Data, got: Data) -> str | None:
    """With 640 values a call, each bound is more than eight standard errors wide."""
    calls = np.split(got["noise"], inputs["batches"].cumsum()[:-1])
    for call, (noise, scale) in enumerate(zip(calls, inputs["scales"], strict=True), 1):
        if not (abs(noise.std() / scale - 1) < 0.25 and abs(noise.mean() / scale) < 0.35):
            return (
                f"In call {call} the scale was {scale:.3g}, but the noise had mean "
                f"{noise.mean():.3g} and standard deviation {noise.std():.3g}."
            )
    return None


def ignores_its_seed(inputs: Data, got: Data) -> str | None:
    if not np.allclose(got["noise"], got["twin"], atol=1e-5):
        return "Two objects with the same seed, called in turn, drew different noise."
    if np.allclose(got["noise"], got["other"], atol=1e-5):
        return "Two objects with different seeds drew the same noise."
    return None


def miscounts(inputs: Data, got: Data) -> str | None:
    right, given = inputs["batches"].cumsum().tolist(), got["counts"].tolist()
    return None if given == right else f"After each call, expected {right}, got {given!s:.200}."


FROZEN_STATE = Task(
    id="frozen_state",
    title="Thaw what the trace froze",
    defines="Jitter",
    points=4,
    cases=({"features": 64, "batch": 16, "factor": 3, "size": 5},),
    draw=draw_jitter,
    drive=drive_jitter,
    checks=(
        Holds("fresh", "The noise repeats.", repeats_itself),
        Holds("scale", "The noise doesn't have mean 0 and the current scale.", wrong_scale),
        Holds("seed", "The noise is not determined by the seed alone.", ignores_its_seed),
        Holds("count", "samples_seen is not the number of samples so far.", miscounts),
    ),
    hints=(
        "Go through `__call__` line by line, and ask what is left of each line in the graph. "
        "A Python value that was read is a constant, and a Python assignment is gone.",
        "Whatever changes between calls must be TensorFlow state, made once in `__init__` and "
        "changed in place. That holds for the scale, the count and the position in the random "
        "stream. An op's `seed=` keeps that position in the graph, so a retrace starts it over.",
        "Use a `tf.Variable` with `assign` or `assign_add` for each number, and give each object "
        "its own `tf.random.Generator` or `keras.random.SeedGenerator`.",
    ),
)

ASSIGNMENT = Assignment(
    "05-tracing",
    "Tracing",
    5,
    (RETRACE_STORM, COLD_START, FROZEN_STATE),
    requires={"tensorflow": "2.22", "keras": "3.16"},
)
