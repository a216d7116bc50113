import numpy as np
import pytest
from autograder.tasks.a08_fit_overhead import GRAPH_SHUFFLE

from autograder.tasks.checks import as_data, first_mismatch

EPOCHS = 3


def objection_to(draw_order, samples, batch, rng):
    """The key of the first check that objects to the orders from `draw_order(rng)`, or None."""
    first, other = (np.concatenate([draw_order(rng) for _ in range(EPOCHS)]) for _ in range(2))
    sizes = [min(batch, samples - start) for start in range(0, samples, batch)] * EPOCHS
    inputs = {"samples": samples, "batch": batch, "epochs": EPOCHS, "seed": 0}
    got = {"rows": np.stack([first, first, other])[..., None], "sizes": [sizes] * 3}
    mismatch = first_mismatch(GRAPH_SHUFFLE.checks, as_data(inputs), {}, as_data(got))
    return mismatch and mismatch.key


@pytest.mark.parametrize(("samples", "batch"), [(40, 8), (40, 20), (41, 40), (41, 64)])
def test_uniform_shuffles_meet_no_objection(samples, batch):
    rng = np.random.default_rng(0)
    for _ in range(200):
        assert objection_to(lambda rng: rng.permutation(samples), samples, batch, rng) is None


SHUFFLED_ONCE = np.random.default_rng(1).permutation(72).reshape(9, 8)


@pytest.mark.parametrize(
    "draw_order",
    [
        pytest.param(lambda rng: rng.permutation(SHUFFLED_ONCE).ravel(), id="whole_batches"),
        pytest.param(lambda rng: rng.permuted(SHUFFLED_ONCE, axis=1).ravel(), id="within_batches"),
        pytest.param(lambda rng: np.argsort(np.arange(72) + 24 * rng.random(72)), id="locally"),
    ],
)
def test_a_partial_shuffle_is_caught(draw_order):
    assert objection_to(draw_order, 72, 8, np.random.default_rng(0)) == "mixed"
