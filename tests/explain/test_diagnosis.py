"""`explain_fit` as its user calls it. What comes first depends on speed: see the benchmark."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from autograder import explain_fit
from autograder.errors import InputError
from autograder.explain import Finding, Report, diagnosis, trials


def by_cause(report):
    return {finding.cause: finding for finding in report.findings}


def test_the_report_accounts_for_all_the_time_and_shows_progress(explain, xy, capsys):
    x, y = xy
    left, right = keras.Input([3]), keras.Input([3])
    model = keras.Model([left, right], keras.layers.Dense(1)(left + right))
    model.compile("sgd", "mse", jit_compile=False, steps_per_execution=2)
    report = explain(
        model, [x, x], y, 4, epochs=1000, validation_split=0.25, validation_freq=100, progress=True
    )
    shares = [finding.share for finding in report.findings]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(1)
    assert sum(f.seconds for f in report.findings) == pytest.approx(report.projected_seconds)
    assert "1,000 epochs of 6 batches" in by_cause(report)["epoch_setup"].evidence
    assert "runs 10 times" in by_cause(report)["validation"].evidence
    assert report.notes == []
    assert json.loads(json.dumps(report.to_dict()))["findings"][0]["chapter"] in range(1, 11)
    assert "sampling the training" in capsys.readouterr().err


@pytest.mark.parametrize(("epochs", "most_steps"), [(1, 8), (6, 48)])
def test_the_sample_is_at_most_half_the_training(model, xy, monkeypatch, epochs, most_steps):
    monkeypatch.setattr(diagnosis, "_SHORTEST_TRIAL", float("inf"))
    report = explain_fit(model, *xy, batch_size=2, epochs=epochs, budget=6, progress=False)
    assert report.sampled_steps <= most_steps


def test_every_fix_can_be_tried_and_its_code_runs(explain, model, xy, monkeypatch):
    def one_pair_repeated(baseline, fixed, seconds_left):
        ran.append((baseline(), fixed()))
        return paired(lambda: 3.0, lambda: 1.0, lambda: 1e9)

    paired, ran = trials.paired, []
    monkeypatch.setattr(trials, "paired", one_pair_repeated)
    monkeypatch.setattr(diagnosis, "_SHORTEST_TRIAL", -float("inf"))
    monkeypatch.setattr(diagnosis, "_WORTH_TRYING", 0)
    x, y = xy
    callbacks = [keras.callbacks.TerminateOnNaN()]
    report = explain(model, x, y, 8, epochs=4, validation_data=xy, callbacks=callbacks, verbose=0)
    assert model.steps_per_execution == 1
    assert len(ran) >= 4 and all(seconds > 0 for pair in ran for seconds in pair)
    for cause in ("epoch_setup", "validation", "callbacks", "step_dispatch"):
        finding = by_cause(report)[cause]
        assert finding.speedup == pytest.approx(3)
        exec(finding.fix, {"tf": tf, "model": model, "x": x, "y": y, "callbacks": callbacks})
    assert (model.steps_per_execution, callbacks) == (4, [])


def test_an_eager_step_that_cannot_be_a_graph_says_so(explain, model, xy):
    def loss(y, predicted):
        return keras.ops.mean((y - predicted) ** 2) / np.abs(y.numpy()).max()

    model.compile("sgd", loss, run_eagerly=True)
    report = explain(model, *xy)
    assert "compute" not in by_cause(report)
    assert "run_eagerly = False" in by_cause(report)["eager"].fix
    assert any("does not run as a graph" in note for note in report.notes)
    assert model.run_eagerly


def test_python_inside_the_graph_is_not_taken_for_compute(explain, model, xy):
    def loss(y, predicted):
        return (tf.reshape(tf.numpy_function(np.sin, [y], tf.float32), [-1, 1]) - predicted) ** 2

    model.compile("sgd", loss, jit_compile=False)
    assert "numpy_function" in by_cause(explain(model, *xy))["eager"].fix


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": 0}, "budget"),
        ({"budget": "5"}, "budget"),
        ({"epochs": 0}, "nothing to train"),
        ({"batchsize": 4}, "batchsize"),
        ({"validation_freq": 0}, "validation_freq"),
        ({"callbacks": [print]}, "not a Keras callback"),
        ({"x": None}, "training data"),
    ],
)
def test_bad_arguments_are_named(model, xy, arguments, message):
    with pytest.raises(InputError, match=message):
        explain_fit(model, **{"x": xy[0], "y": xy[1]} | arguments)


def test_an_unfit_model_gets_a_clear_error(model, xy, monkeypatch):
    with pytest.raises(InputError, match=r"model\.compile"):
        explain_fit(keras.Sequential([keras.layers.Dense(1)]), *xy)
    with pytest.raises(InputError, match="Keras 3 model"):
        explain_fit(*xy)
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(InputError, match=r"backend is jax.*KERAS_BACKEND"):
        explain_fit(model, *xy)


def test_a_model_bound_by_compute_is_told_that_there_is_nothing_to_gain(
    explain, model, xy, monkeypatch
):
    def with_heavy_steps(*arguments):
        projection = project(*arguments)
        projection.seconds["compute"] = 1e6
        return projection

    project = diagnosis.project
    monkeypatch.setattr(diagnosis, "project", with_heavy_steps)
    report = explain(model, *xy)
    assert report.findings[0].cause == "compute"
    assert "bound by compute (100%), so there is nothing to gain" in report.summary


def test_text_and_html_show_the_finding_and_html_escapes_it():
    finding = Finding(
        "callbacks", 1.0, 90.0, "<b>Plot</b> 2 s", "del callbacks[0]", 9, 4.0, 3.5, 4.5
    )
    report = Report("Slow.", [finding], 90.0, False, ["Not seen."], 10, 2, 3.0)
    for view in (str(report), report._repr_html_()):
        for part in (
            "1.5 min",
            "del callbacks[0]",
            "4.00x (95% interval 3.50 to 4.50)",
            "Not seen.",
        ):
            assert part in view
    assert "&lt;b&gt;Plot" in report._repr_html_()
    assert [bar.get_width() for bar in report.figure().axes[0].patches] == [1.0]
