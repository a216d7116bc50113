"""`check` warns, on a CPU, of what is known to fail on a GPU."""

import numpy as np
import pytest

from autograder.tasks.frameworks import keras, tf, torch
from autograder.tasks.local import judge_here
from autograder.tasks.spec import Player, Task


def warnings(answer, framework="tensorflow"):
    task = Task(
        id="t", title="", defines="t", points=1, cases=({"size": 1},), checks=(), hints=(),
        draw=lambda case, size, rng: {}, framework=framework,
        drive=lambda own, case: Player(lambda inputs: {"value": own()}),
    )  # fmt: skip
    result = judge_here(task, answer, lambda file, line: "", untouched=False)
    assert result.score == 1, result
    return " ".join(result.diagnosis)


@pytest.mark.parametrize(
    ("dtype", "compiled", "warned"),
    [("int32", True, True), ("int64", True, False), ("int32", False, False)],
)
def test_an_int32_variable_under_xla(dtype, compiled, warned):
    count = tf.Variable(0, dtype=dtype)

    @tf.function(jit_compile=compiled)
    def inner():
        for _ in tf.range(3):
            count.assign_add(1)
        return 1.0

    outer = tf.function(lambda: inner())
    outer()  # An earlier cell may have traced it.
    assert ("tf.int64" in warnings(outer)) == warned


@pytest.mark.parametrize(
    ("python", "jit", "warned"),
    [(True, "auto", True), (True, False, False), (False, "auto", False)],
)
def test_a_python_function_in_a_model_that_a_gpu_would_compile(python, jit, warned):
    def loss(y, predicted):
        weight = tf.py_function(lambda: 1.0, [], tf.float32) if python else 1.0
        return tf.reshape(weight, []) * tf.square(y - predicted)

    def train():
        layers = [keras.Input((1,)), keras.layers.Dense(1), keras.layers.Dropout(0.1)]
        model = keras.Sequential(layers)
        model.compile("adam", loss, jit_compile=jit)
        return model.train_on_batch(np.ones((2, 1)), np.ones((2, 1)))

    said = warnings(train)
    assert ("jit_compile=False" in said) == warned == bool(said)


def test_a_tensor_that_goes_to_numpy_without_cpu():
    pytest.importorskip("torch")
    assert ".cpu()" in warnings(lambda: torch.ones(2).numpy(), "torch")
    assert warnings(lambda: torch.ones(2).cpu().numpy(), "torch") == ""
    assert warnings(lambda: torch.ones(2), "torch") == ""
