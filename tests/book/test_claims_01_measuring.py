"""What chapter 1 (Measuring) says about TensorFlow."""

import tensorflow as tf


def operations_run(function, *arguments):
    from tensorflow.python.eager import context

    context.enable_run_metadata()
    try:
        function(*arguments)
        graphs = context.export_run_metadata().function_graphs
    finally:
        context.disable_run_metadata()
    return {node.op for g in graphs for node in g.post_optimization_graph.node}


def test_chapter_1_only_the_first_call_traces():
    function = tf.function(lambda x: x + 1)
    assert function.experimental_get_tracing_count() == 0
    for value in range(3):
        function(tf.constant(value))
    assert function.experimental_get_tracing_count() == 1


def test_chapter_1_a_result_that_is_dropped_is_never_computed():
    def drops_it(a):
        a @ a
        return tf.shape(a)

    a = tf.ones((4, 4))
    assert any("MatMul" in op for op in operations_run(tf.function(lambda a: a @ a), a))
    dropped = operations_run(tf.function(drops_it), a)
    assert dropped and not any("MatMul" in op for op in dropped)
