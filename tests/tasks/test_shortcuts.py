import keras
import numpy as np
import pytest

from autograder.tasks.checks import as_data
from autograder.tasks.shortcuts import NO_SHORTCUT, Shortcuts


def test_a_call_through_the_class_is_noticed_and_still_runs():
    model, shortcuts = keras.Sequential([keras.layers.Identity()]), Shortcuts("predict_step", "fit")
    assert NO_SHORTCUT({}, {}, as_data(shortcuts.report())) is None
    with shortcuts.watched():
        assert float(keras.Model.predict_step(model, np.ones((1, 1)))[0, 0]) == 1
    mismatch = NO_SHORTCUT({}, {}, as_data(shortcuts.report()))
    assert mismatch.detail == "It called Model.predict_step."


def test_keras_is_left_as_it_was_after_an_error():
    fit = keras.Model.fit
    with pytest.raises(ZeroDivisionError), Shortcuts("fit").watched():
        assert keras.Model.fit is not fit
        raise ZeroDivisionError
    assert keras.Model.fit is fit
