"""The frameworks for an assignment's code, each imported on first use. See docs/authoring.md.

The grader reads an assignment without loading any. So an assignment may use them inside functions
only, not in decorators or base classes at the top.
"""

from typing import Any

from autograder.frameworks.base import Deferred

tf: Any = Deferred("tensorflow")
keras: Any = Deferred("keras")
jax: Any = Deferred("jax")
jnp: Any = Deferred("jax.numpy")
torch: Any = Deferred("torch")
