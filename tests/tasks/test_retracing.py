from itertools import count

import tensorflow as tf

from autograder.tasks.retracing import rehearsed_player, without_retracing_warnings


def test_each_round_is_played_on_a_newly_made_function():
    player = rehearsed_player(count().__next__, lambda function, inputs: {"made": function})
    for made in range(2):
        player.reset(0)
        assert player.play({}) == {"made": made}


def test_only_retracing_warnings_are_held_back_and_only_for_a_while(caplog, monkeypatch):
    monkeypatch.setattr(tf.get_logger(), "handlers", [caplog.handler])
    monkeypatch.setattr(tf.get_logger(), "propagate", False)
    function = tf.function(lambda x: x, autograph=False)
    with caplog.at_level("WARNING", logger="tensorflow"):
        with without_retracing_warnings():
            for number in range(5):
                function(number)
            tf.get_logger().warning("something else")
        assert caplog.messages == ["something else"]
        function(5)
    assert "triggered tf.function retracing" in caplog.messages[-1]
