"""What chapter 7 (XLA) says about TensorFlow and Keras."""

import keras
import pytest
import tensorflow as tf
from tensorflow.python.framework import config


def program(function, *args):
    return function.experimental_get_compiler_ir(*args)(stage="optimized_hlo")


def linear(*first_layers):
    return keras.Sequential([keras.Input((2,)), *first_layers, keras.layers.Dense(1)])


def with_devices(monkeypatch, *kinds):
    devices = [tf.config.PhysicalDevice(f"/physical_device:{kind}:0", kind) for kind in kinds]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: devices)


def test_chapter_7_an_elementwise_chain_becomes_one_fusion():
    @tf.function(jit_compile=True)
    def logistic_map(x, r):
        for _ in range(4):
            x = r * x * (1.0 - x)
        return x

    entry = program(logistic_map, tf.ones(64), tf.constant(2.5)).split("ENTRY")[1]
    assert entry.count(" fusion(") == 1
    assert " multiply(" not in entry


def test_chapter_7_one_trace_serves_a_program_per_shape():
    @tf.function(jit_compile=True, input_signature=[tf.TensorSpec([None])])
    def total(x):
        return tf.reduce_sum(tf.exp(x))

    for length in (5, 6):
        total(tf.ones(length))
    assert total.experimental_get_tracing_count() == 1
    assert "f32[5]" in program(total, tf.ones(5))
    assert "f32[5]" not in program(total, tf.ones(6))


def test_chapter_7_a_tensor_that_sets_a_shape_is_compiled_in():
    @tf.function(jit_compile=True)
    def ramp(n):
        return tf.range(n)

    assert "s32[5]" in program(ramp, tf.constant(5))
    assert "s32[6]" in program(ramp, tf.constant(6))
    assert ramp.experimental_get_tracing_count() == 1


def test_chapter_7_a_tensor_that_only_fills_a_mask_is_not_compiled_in():
    @tf.function(jit_compile=True)
    def mask(n):
        return tf.range(8) < n

    assert program(mask, tf.constant(5)) == program(mask, tf.constant(6))


def test_chapter_7_an_op_without_an_xla_kernel_is_an_error():
    @tf.function(jit_compile=True)
    def text(x):
        return tf.strings.length(tf.strings.as_string(x))

    with pytest.raises(tf.errors.InvalidArgumentError, match="unsupported operations"):
        text(tf.ones(2))


def test_chapter_7_xla_drops_run_time_assertions():
    def checked(x):
        tf.debugging.assert_positive(x)
        return x + 1

    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.function(checked)(tf.constant(-1.0))
    assert tf.function(checked, jit_compile=True)(tf.constant(-1.0)) == 0


@pytest.mark.parametrize(("devices", "expected"), [(["CPU"], False), (["CPU", "GPU"], True)])
def test_chapter_7_auto_means_xla_only_where_there_is_an_accelerator(
    monkeypatch, devices, expected
):
    model = linear()
    with_devices(monkeypatch, *devices)
    model.compile("sgd", "mse")
    assert model.jit_compile is expected


def test_chapter_7_one_unsupported_layer_turns_xla_off_for_the_model():
    model = linear(keras.layers.Hashing(4))
    with pytest.warns(UserWarning, match="jit_compile=False"):
        model.compile("sgd", "mse", jit_compile=True)
    assert model.jit_compile is False


def test_chapter_7_op_determinism_turns_xla_off(monkeypatch):
    model = linear()
    monkeypatch.setattr(config, "is_op_determinism_enabled", lambda: True)
    with pytest.warns(UserWarning, match="jit_compile=False"):
        model.compile("sgd", "mse", jit_compile=True)
    assert model.jit_compile is False
