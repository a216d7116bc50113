"""One small adapter for each framework that a task can declare. Importing this loads none."""

from autograder.frameworks.base import Framework
from autograder.frameworks.jax import Jax
from autograder.frameworks.tensorflow import TensorFlow
from autograder.frameworks.torch import Torch

FRAMEWORKS: dict[str, Framework] = {
    "numpy": Framework(),
    "tensorflow": TensorFlow(with_keras=True),
    "jax": Jax(),
    "torch": Torch(),
    "keras-numpy": Framework(with_keras=True),
    "keras-tensorflow": TensorFlow(with_keras=True),
    "keras-jax": Jax(with_keras=True),
    "keras-torch": Torch(with_keras=True),
}

__all__ = ["FRAMEWORKS", "Framework"]
