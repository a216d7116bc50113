"""Does `explain_fit` name a planted cause first, and project the time of the real `fit`?

    python -m benchmarks.explain_fit [--budget SECONDS] [--reports] [NAME ...]

Each training is explained and then really run. Exits 1 if a cause is missed or a projection is off
by more than 25%.
"""

import argparse
import os
import platform
import sys
import tempfile
import time
import warnings
from contextlib import chdir

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from autograder import explain_fit

TOLERANCE = 0.25
TRAININGS = {}


def planted(cause):
    """Register a function that returns a compiled model and the arguments of its `fit`."""

    def register(make):
        TRAININGS[make.__name__] = cause, make
        return make

    return register


def table(samples, features=16):
    x = np.random.default_rng(0).normal(size=(samples, features)).astype("float32")
    return x, np.sin(x[:, :1])


def mlp(width=32, **settings):
    hidden = [layers.Dense(width, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input([16]), *hidden, layers.Dense(1)])
    model.compile("adam", "mse", **{"jit_compile": False} | settings)
    return model


class Oscillator(keras.Model):
    """Solves u'' + u = 0 with u(0) = 0 and u'(0) = 1."""

    def __init__(self):
        super().__init__()
        hidden = [layers.Dense(32, "tanh") for _ in range(2)]
        self.net = keras.Sequential([keras.Input([1]), *hidden, layers.Dense(1)])
        self.built = True

    def call(self, t):
        return t + t**2 * self.net(t)

    def train_step(self, t):
        with tf.GradientTape() as tape:
            with tf.GradientTape() as second:
                second.watch(t)
                with tf.GradientTape() as first:
                    first.watch(t)
                    u = self(t)
                velocity = first.gradient(u, t)
            loss = tf.reduce_mean((second.gradient(velocity, t) + u) ** 2)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


@planted("epoch_setup")
def pinn():
    model = Oscillator()
    model.compile("adam", jit_compile=False)
    t = np.linspace(0, 3, 128, dtype="float32")[:, None]
    return model, {"x": t, "batch_size": 128, "epochs": 750}


@planted("epoch_setup")
def two_inputs():
    left, right = keras.Input([16]), keras.Input([4])
    hidden = layers.Dense(32, "relu")(layers.Concatenate()([left, right]))
    model = keras.Model([left, right], layers.Dense(1)(hidden))
    model.compile("adam", "mse", jit_compile=False)
    x, y = table(128)
    return model, {"x": [x, x[:, :4]], "y": y, "batch_size": 32, "epochs": 510}


@planted("step_dispatch")
def tiny_batches():
    x, y = table(4000)
    return mlp(), {"x": x, "y": y, "batch_size": 8, "epochs": 36}


@planted("input_pipeline")
def python_generator():
    x, y = table(32)

    def batches():
        while True:
            smoothed = [[sum(row) / 16 + value for value in row] for row in x.tolist() * 30]
            yield np.array(smoothed[:32], "float32"), y

    return mlp(), {"x": batches(), "steps_per_epoch": 50, "epochs": 60}


@planted("input_pipeline")
def slow_disk():
    class Files(keras.utils.PyDataset):
        num_batches = 60

        def __getitem__(self, index):
            time.sleep(0.02)
            return table(32)

    return mlp(), {"x": Files(), "epochs": 18}


@planted("input_pipeline")
def python_in_tf_data():
    def prepare(row, label):
        return tf.ensure_shape(tf.py_function(tf.tanh, [row], tf.float32), [16]), label

    data = tf.data.Dataset.from_tensor_slices(table(1280)).map(prepare).batch(64)
    return mlp(), {"x": data, "epochs": 60}


@planted("callbacks")
def predicting_callback():
    x, y = table(256)

    class Preview(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.latest = self.model.predict(x[:4], verbose=0)

    return mlp(), {"x": x, "y": y, "epochs": 42, "callbacks": [Preview()]}


@planted("callbacks")
def frequent_checkpoints():
    x, y = table(640)
    checkpoint = keras.callbacks.ModelCheckpoint("model.keras", save_freq=1)
    return mlp(), {"x": x, "y": y, "epochs": 48, "callbacks": [checkpoint]}


@planted("validation")
def large_validation():
    x, y = table(640)
    return mlp(), {"x": x, "y": y, "epochs": 36, "validation_data": table(12800)}


@planted("eager")
def left_in_eager():
    x, y = table(1280)
    return mlp(run_eagerly=True), {"x": x, "y": y, "epochs": 21}


@planted("retracing")
def retraced_each_epoch():
    class Remake(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.model.make_train_function(force=True)

    x, y = table(320)
    return mlp(), {"x": x, "y": y, "epochs": 72, "callbacks": [Remake()]}


@planted("xla_compile")
def unpadded_sequences():
    class Sequences(keras.utils.PyDataset):
        num_batches = 200

        def __getitem__(self, index):
            return np.ones((8, 10 + index % 50, 4), "float32"), np.ones((8, 1), "float32")

    stack = [layers.Dense(16, "relu"), layers.GlobalAveragePooling1D(), layers.Dense(1)]
    model = keras.Sequential([keras.Input([None, 4]), *stack])
    model.compile("adam", "mse", jit_compile=True)
    return model, {"x": Sequences(), "epochs": 4}


@planted("compute")
def nothing_wrong():
    x, y = table(20480)
    return mlp(width=1024), {"x": x, "y": y, "batch_size": 1024, "epochs": 16}


def run(name, budget, show_report):
    cause, make = TRAININGS[name]
    keras.utils.set_random_seed(0)
    model, arguments = make()
    report = explain_fit(model, **arguments, verbose=0, budget=budget, progress=False)
    start = time.perf_counter()
    model.fit(**arguments, verbose=0)
    real = time.perf_counter() - start
    top, error = report.findings[0], report.projected_seconds / real - 1
    tried = f"{top.speedup:.1f}x ({top.low:.1f} to {top.high:.1f})" if top.speedup else "not tried"
    print(
        f"| `{name}` | {cause} | {top.cause}, {top.share:.0%} | {report.projected_seconds:.1f} "
        f"| {real:.1f} | {error:+.0%} | {tried} | {report.seconds_spent:.0f} |",
        flush=True,
    )
    if show_report:
        print(f"\n{report}\n", flush=True)
    return top.cause == cause, abs(error) <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TRAININGS))
    parser.add_argument("--budget", type=float, default=25.0, help="seconds for each explain_fit")
    parser.add_argument("--reports", action="store_true", help="print each report in full")
    options = parser.parse_args()
    if unknown := set(options.names) - set(TRAININGS):
        parser.error(f"no training is called {', '.join(unknown)}; see --help")
    warnings.filterwarnings("ignore", "`shuffle=True` was passed")
    tf.get_logger().setLevel("ERROR")

    gpus = len(tf.config.get_visible_devices("GPU"))
    devices = f"{os.cpu_count()} {platform.machine()} cores, {gpus} GPUs"
    print(f"{devices}, TensorFlow {tf.__version__}, Keras {keras.__version__}\n")
    print(
        "| Training | Planted | First finding | Projected (s) | Real (s) | Error | Fix | Took (s) |"
    )
    print("|---|---|---|--:|--:|--:|---|--:|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        results = [
            run(name, options.budget, options.reports) for name in options.names or TRAININGS
        ]
    named, close = map(sum, zip(*results, strict=True))
    print(f"\nPlanted cause first: {named} of {len(results)}. Within {TOLERANCE:.0%}: {close}.")
    return 0 if named == close == len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
