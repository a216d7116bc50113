"""What is compared after each round. All of it runs in the grader, on plain arrays."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Data = Mapping[str, np.ndarray]


def as_data(values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Copy `values` as plain arrays. Converting a tensor waits for its device."""
    data = {name: np.asarray(value).copy() for name, value in values.items()}
    for name, array in data.items():
        if array.dtype.kind not in "biufU":
            raise TypeError(f"expected numbers for the {name}, got {values[name]!r:.80}")
    return data


def as_results(values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Do as `as_data`, and put a mark beside each list: it holds one result for each call."""
    lists = {_listed(name): True for name, value in values.items() if isinstance(value, list)}
    return as_data({**values, **lists})


def _listed(name: str) -> str:
    return f"{name}[]"


@dataclass(frozen=True)
class Mismatch:
    key: str
    what: str
    detail: str = ""
    """Values and shapes."""


class Check(Protocol):
    def __call__(self, inputs: Data, expected: Data, got: Data) -> Mismatch | None: ...


def _sample(array: np.ndarray) -> str:
    return np.array2string(array, precision=5, max_line_width=400)


def _difference(right: np.ndarray, given: np.ndarray, is_listed: bool) -> str:
    if right.ndim <= 1 and right.size <= 8:
        return f"Expected {_sample(right)}, got {_sample(given)}."
    at = np.unravel_index(np.abs(given.astype(float) - right).argmax(), right.shape)
    position = [int(index) for index in (at[1:] if is_listed and right.ndim > 1 else at)]
    return (
        f"The largest difference is at position {position}: "
        f"expected {right[at]:.6g}, got {given[at]:.6g}."
    )


def _unlike(key: str, wanted: Data, found: Data) -> str:
    expected, got = wanted[key], found.get(key)
    if got is None:
        return "It is missing."
    if got.shape != expected.shape:
        # The first axis of a list is the task's own doing. The student never sees it.
        if _listed(key) in wanted and got.shape[:1] == expected.shape[:1]:
            return f"Each should have shape {expected.shape[1:]}, but yours has {got.shape[1:]}."
        return f"Expected shape {expected.shape}, got {got.shape}."
    if got.size and (got.dtype.kind == "U") != (expected.dtype.kind == "U"):
        return f"Expected {expected.dtype} values, got {got.dtype}."
    return ""


@dataclass(frozen=True)
class Close:
    """The result `key` is within `tolerance` of the baseline's, relative to the latter's norm."""

    key: str
    what: str
    tolerance: float
    floor: float = 0.0
    """The least norm to divide by, for a result that can come out near zero."""

    def error(self, expected: Data, got: Data) -> float:
        right, given = expected[self.key], got.get(self.key)
        if given is None or _unlike(self.key, expected, got) or not np.isfinite(given).all():
            return math.inf
        with np.errstate(over="ignore"):
            # Not np.linalg.norm: BLAS would leave threads spinning into the next timed round.
            distance = math.sqrt(np.square(given.astype(float) - right).sum())
            scale = max(math.sqrt(np.square(right.astype(float)).sum()), self.floor)
        return distance / scale if scale else (math.inf if distance else 0.0)

    def __call__(self, inputs: Data, expected: Data, got: Data) -> Mismatch | None:
        right = expected[self.key]
        if not np.isfinite(right).all():
            raise ArithmeticError(f"the baseline's {self.key} are not finite")
        error = self.error(expected, got)
        if error <= self.tolerance:
            return None
        unlike = _unlike(self.key, expected, got)
        if unlike:
            return Mismatch(self.key, self.what, unlike)
        if not np.isfinite(got[self.key]).all():
            return Mismatch(self.key, self.what, "The result contains NaN or infinity.")
        return Mismatch(
            self.key,
            self.what,
            f"The relative error is {error:.1e}, and at most {self.tolerance:.0e} is allowed. "
            + _difference(right, got[self.key], _listed(self.key) in expected),
        )


@dataclass(frozen=True)
class Same:
    """The result `key` equals the baseline's: counts, indices or strings."""

    key: str
    what: str

    def __call__(self, inputs: Data, expected: Data, got: Data) -> Mismatch | None:
        right, given = expected[self.key], got.get(self.key)
        if given is not None and np.array_equal(right, given):
            return None
        detail = _unlike(self.key, expected, got)
        if given is not None and given.ndim == right.ndim <= 1:
            both = zip(right.ravel().tolist(), given.ravel().tolist(), strict=False)
            for index, (wanted, found) in enumerate(both):
                if wanted != found:
                    where = f"At position {index}, expected" if right.ndim else "Expected"
                    detail = f"{where} {wanted!r:.80}, got {found!r:.80}. {detail}".strip()
                    break
        return Mismatch(self.key, self.what, detail)


@dataclass(frozen=True)
class Holds:
    """A property. `objection(inputs, got)` says how it is violated, or returns None."""

    key: str
    what: str
    objection: Callable[[Data, Data], str | None]

    def __call__(self, inputs: Data, expected: Data, got: Data) -> Mismatch | None:
        try:
            with np.errstate(all="ignore"):
                detail = self.objection(inputs, got)
        except (LookupError, TypeError, ValueError, ArithmeticError):
            detail = "The result doesn't have the form that the task asks for."
        return None if detail is None else Mismatch(self.key, self.what, detail)


def first_mismatch(
    checks: Iterable[Check], inputs: Data, expected: Data, got: Data
) -> Mismatch | None:
    return next(filter(None, (check(inputs, expected, got) for check in checks)), None)
