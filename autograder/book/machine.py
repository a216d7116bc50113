"""A chapter's first call: a quiet TensorFlow, and the line that says where the page ran."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from IPython.display import Markdown, display


@contextmanager
def _native_stderr_discarded() -> Iterator[None]:
    # TensorFlow's C++ writes to the descriptor, some of it before it reads its log level.
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    if named and named[1] != "unknown":
        return re.sub(r"\((R|TM)\)", "", named[1])
    return platform.processor() or platform.machine()


def setup() -> None:
    """Import TensorFlow and Keras without their logs, seed them, and show hardware and versions."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with _native_stderr_discarded():
        import keras
        import tensorflow as tf

        gpus = tf.config.get_visible_devices("GPU")
    tf.get_logger().setLevel("ERROR")
    keras.utils.set_random_seed(0)

    if gpus:
        # The chapters compare results to the last few bits, and TF32 keeps only ten.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    cards = [tf.config.experimental.get_device_details(g).get("device_name", "a GPU") for g in gpus]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    display(
        Markdown(
            f"*This page ran on {_processor()}, {cores} cores, {', '.join(cards) or 'no GPU'}, "
            f"with {platform.system()}, Python {platform.python_version()}, "
            f"TensorFlow {tf.__version__} and Keras {keras.__version__}.*"
        )
    )
