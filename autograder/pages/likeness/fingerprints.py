"""Fingerprints, by copydetect: a hash of each run of a few tokens."""

from importlib import import_module
from types import ModuleType

import numpy as np

from autograder.errors import InputError
from autograder.pages.likeness.tokens import tokens

NO_RUN = 0


def _copydetect() -> ModuleType:
    try:
        return import_module("copydetect.utils")
    except ImportError as error:
        raise InputError(
            f'Comparing notebooks needs the server extra: pip install ".[server]". {error}.'
        ) from None


def fingerprints(source: str, run: int) -> np.ndarray:
    """For each token, the hash of the run that starts there, or `NO_RUN` near the end.

    All are kept, since winnowing would leave too few of a short answer. They can be compared only
    within one process.
    """
    texts = tuple(token.text for token in tokens(source))
    hashes = _copydetect().hashed_kgrams(texts, run)
    padded = np.full(len(texts), NO_RUN, np.int64)
    padded[: len(hashes)] = hashes
    return padded


def first_places(hashes: np.ndarray) -> np.ndarray:
    """Where each fingerprint first occurs."""
    distinct, places = _copydetect().winnow(hashes, window_size=1, remove_duplicates=True)
    return places[distinct != NO_RUN]


def covered(length: int, places: np.ndarray, run: int) -> np.ndarray:
    """For each token, whether it lies in a run that starts at one of these places."""
    mask = np.zeros(length, bool)
    mask[places[:, None] + np.arange(run)] = True
    return mask


def stretches(mask: np.ndarray) -> list[tuple[int, int]]:
    """The first token of each stretch of chosen tokens, and the token after its last."""
    starts, ends = _copydetect().get_copied_slices(np.flatnonzero(mask), 2)
    return list(zip(starts, ends - 1, strict=True))
