"""Inside fit(): `check` for students, `explain_fit` for readers, `autograder.timing` for both."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autograder.explain import explain_fit
    from autograder.notebook import check

__all__ = ["check", "explain_fit"]

_HOMES = {"check": "autograder.notebook", "explain_fit": "autograder.explain"}


def __getattr__(name: str) -> Any:
    # Loaded on first use: the grader process imports this package and must not get TensorFlow.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
