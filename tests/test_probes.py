import dataclasses
import itertools
import subprocess
import sys
import types

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.eager.polymorphic_function import atomic_function, tracing_compilation

from autograder import probes
from autograder.probes import Observed, observe


def patched_places():
    owners = pywrap_tfe, OwnedIterator, atomic_function.AtomicFunction, tracing_compilation
    return [dict(vars(owner)) for owner in owners]


@pytest.fixture
def call_seconds(monkeypatch):
    def every_call_takes(seconds):
        clock = types.SimpleNamespace(perf_counter=itertools.count(0, seconds).__next__)
        monkeypatch.setattr(probes, "time", clock)

    return every_call_takes


def test_importing_the_probes_does_not_import_tensorflow():
    code = "import sys, autograder.probes; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_python_argument_traces_each_time_and_nested_traces_are_not_counted():
    inner = tf.function(lambda x, k: x * k, autograph=False)
    outer = tf.function(lambda x, k: inner(x, k) + 1, autograph=False)
    x = tf.ones(3)
    with observe() as seen:
        for k in (1.0, 2.0, 3.0, 3.0):
            outer(x, k)
    assert (seen.traces, seen.graph_calls, seen.xla_compiles) == (3, 4, 0)


def test_eager_ops_and_graph_calls_are_told_apart():
    x = tf.ones(3)
    graph = tf.function(lambda x: tf.sin(tf.cos(x)), autograph=False)
    graph(x)
    with observe() as in_graph:
        graph(x)
    with observe() as eagerly:
        tf.sin(tf.cos(x))
    assert in_graph == Observed(graph_calls=1)
    assert eagerly == Observed(eager_ops=2)


def test_each_pass_over_a_dataset_builds_an_iterator_and_map_is_no_trace():
    with observe() as seen:
        dataset = tf.data.Dataset.range(3).map(tf.square)
        passes = [[int(n) for n in dataset] for _ in range(2)]
    assert passes == [[0, 1, 4]] * 2
    assert (seen.iterators, seen.traces) == (2, 0)


@pytest.mark.parametrize("wrapped", [False, True])
def test_xla_compiles_for_each_new_shape_while_the_trace_count_stays_one(call_seconds, wrapped):
    call_seconds(1.0)
    signature = [tf.TensorSpec([None])]
    total = tf.function(tf.reduce_sum, jit_compile=True)
    if wrapped:
        total = tf.function(lambda x, inner=total: inner(x), signature, autograph=False)
    else:
        total = tf.function(lambda x: tf.reduce_sum(x), signature, False, jit_compile=True)
    with observe() as seen:
        results = [float(total(tf.ones(length))) for length in (2, 3, 2, 4, 3)]
    with observe() as again:
        total(tf.ones(4))
    assert results == [2, 3, 2, 4, 3]
    assert (seen.traces, seen.xla_compiles, again.xla_compiles) == (1, 3, 0)


def test_a_shape_compiled_before_the_block_is_not_counted(call_seconds):
    call_seconds(1e-4)
    double = tf.function(lambda x: 2 * x, autograph=False, jit_compile=True)
    double(tf.ones(2))
    with observe() as seen:
        double(tf.ones(2))
    assert (seen.graph_calls, seen.xla_compiles) == (1, 0)


def test_gradients_are_the_same_under_observation():
    weight = tf.Variable([1.0, 2.0])
    loss = tf.function(lambda: tf.reduce_sum(weight**3), autograph=False)
    with observe() as seen, tf.GradientTape() as tape:
        gradient = tape.gradient(loss(), weight)
    np.testing.assert_allclose(gradient, [3, 12])
    assert {type(count) for count in dataclasses.astuple(seen)} == {int}


def test_nested_blocks_each_count_their_own_part():
    x = tf.ones(3)
    with observe() as outer:
        with observe() as inner:
            tf.sin(x)
        tf.sin(x)
    tf.sin(x)
    assert (outer.eager_ops, inner.eager_ops) == (2, 1)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_tensorflow_is_put_back_after_an_error(error):
    def fails():
        raise error

    before = patched_places()
    with pytest.raises(error), observe():
        assert patched_places() != before
        tf.function(fails, autograph=False)()
    assert patched_places() == before
    with observe() as seen:
        tf.function(lambda: 1, autograph=False)()
    assert seen.traces == 1


def test_a_trace_and_its_first_call_are_timed_apart_from_compiles_and_later_calls(call_seconds):
    call_seconds(1.0)
    graph = tf.function(lambda x: x + 1, autograph=False)
    xla = tf.function(lambda x: x + 1, autograph=False, jit_compile=True)
    with observe() as seen:
        for function in (graph, graph, xla, xla):
            function(tf.ones(2))
    assert (seen.trace_microseconds, seen.xla_microseconds) == (3_000_000, 1_000_000)
