"""The frameworks, each imported on first use: the grader reads an assignment without loading any.

So an assignment may use them inside functions only, not in decorators or base classes at the top.
"""

from importlib import import_module
from typing import Any


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(import_module(self._module), name)
        setattr(self, name, value)  # So that a timed baseline pays for the lookup only once.
        return value


tf: Any = _Deferred("tensorflow")
keras: Any = _Deferred("keras")
jax: Any = _Deferred("jax")
jnp: Any = _Deferred("jax.numpy")
torch: Any = _Deferred("torch")
