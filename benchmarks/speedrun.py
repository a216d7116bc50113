"""The speedrun's baseline and reference, and what weights from other alphabets are worth.

python -m benchmarks.speedrun
"""

import time
from collections.abc import Callable

import keras
import numpy as np

from autograder.tasks.catalog import Catalog
from autograder.tasks.samples import defined_by
from autograder.tasks.solutions import notebook_answers

Learn = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
WIDTH, BATCH, EARLIER, ROUNDS = 256, 100, 30, 9


def prepared(images: np.ndarray, training: np.ndarray) -> np.ndarray:
    centred = images - training.mean(axis=0, dtype="float32")
    return centred.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(-1, 196) / 255


def network(classes: int, optimizer: keras.Optimizer) -> keras.Model:
    hidden = keras.layers.Dense(WIDTH, "relu", use_bias=False)
    model = keras.Sequential([keras.Input((196,)), hidden, keras.layers.Dense(classes)])
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(True), jit_compile=False)
    model.optimizer.build(model.trainable_weights)
    return model


def trained_on(rounds: list[dict[str, np.ndarray]]) -> np.ndarray:
    """A first layer that has learned the symbols of all these alphabets."""
    x = np.concatenate([prepared(own["images"], own["images"]) for own in rounds])
    y = np.concatenate([own["labels"] + 10 * index for index, own in enumerate(rounds)])
    model = network(10 * len(rounds), keras.optimizers.Adam(0.004))
    model.fit(x, y, 256, epochs=4, verbose=0)
    return model.get_weights()[0]


def with_a_new_last_layer(first: np.ndarray) -> Learn:
    def learn(images: np.ndarray, labels: np.ndarray, test_images: np.ndarray) -> np.ndarray:
        x, test = (np.maximum(prepared(own, images) @ first, 0) for own in (images, test_images))
        last = np.linalg.solve(x.T @ x + np.eye(WIDTH), x.T @ np.eye(10)[labels])
        return (test @ last).argmax(axis=1)

    return learn


def two_epochs_from(first: np.ndarray) -> Learn:
    rate = keras.optimizers.schedules.PolynomialDecay(0.5, 2 * 4000 // BATCH, 0)
    model = network(10, keras.optimizers.SGD(rate, momentum=0.9))

    def learn(images: np.ndarray, labels: np.ndarray, test_images: np.ndarray) -> np.ndarray:
        for variable in model.weights + model.optimizer.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))
        model.weights[0].assign(0.1 * first / first.std())
        model.fit(prepared(images, images), labels, BATCH, epochs=2, verbose=0)
        return model.predict_on_batch(prepared(test_images, images)).argmax(axis=1)

    return learn


def main() -> None:
    folder = Catalog.read().find("17-speedrun")
    (task,), rng = folder.assignment.tasks, np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    reference = next(own for own in notebook_answers(folder) if own.name == "reference")
    learners = {"baseline": task.baseline(), "reference": defined_by(reference, task.defines)()}
    carried = trained_on([task.draw({}, 2000, rng) for _ in range(EARLIER)])
    for name, first in ("random", rng.normal(0, 0.1, carried.shape)), ("carried", carried):
        learners[f"{name} first layer, new last layer"] = with_a_new_last_layer(first)
        learners[f"{name} first layer, two epochs"] = two_epochs_from(first)
    rounds = [task.draw({}, 4000, rng) for _ in range(ROUNDS)]
    for name, learn in learners.items():
        seconds, scores = [], []
        for own in rounds:
            start = time.perf_counter()
            classes = np.asarray(learn(own["images"], own["labels"], own["test_images"]))
            seconds.append(time.perf_counter() - start)
            scores.append(task.accuracy.score(own, {"classes": classes}))
        print(f"{name:38}{np.median(scores):6.1%}{np.median(seconds):8.3f} s", flush=True)


if __name__ == "__main__":
    main()
