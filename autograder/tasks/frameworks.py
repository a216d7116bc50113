"""The frameworks for an assignment's code, each imported on first use. See docs/authoring.md."""

from autograder.frameworks.deferred import jax, jnp, keras, tf, torch

__all__ = ["jax", "jnp", "keras", "tf", "torch"]
