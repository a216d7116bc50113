"""Code as tokens that names, comments and layout do not change, and hashes of runs of them."""

import builtins
import keyword
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

from autograder.errors import require_extra

_KEPT = {*keyword.kwlist, *dir(builtins)} - {"_"}
_PREFIX = "[rRbBfFuU]{0,2}"
_TOKEN = re.compile(
    rf"""
    (?P<ignored>
        \#.*
      | ^[ \t]*+(?: %%?[a-z]\w* | !(?!=).* | (?:from[ ]+[\w.]+[ ]+)?import[ ](?:\([^()]*\)|.*) )
      | ^[ \t]*+{_PREFIX}(?:"[^"\n]*"|'[^'\n]*')[ \t]*$
      | {_PREFIX}(?P<quotes>"{{3}}|'{{3}})(?s:.*?)(?:(?P=quotes)|\Z)
    )
    | (?P<string>{_PREFIX}(?:"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?))
    | (?P<name>(?:self\.)?[^\W\d]\w*)
    | \.?\w+ | [^\s,;:()\]}}\\]
    """,
    re.VERBOSE | re.MULTILINE,
)


class Token(NamedTuple):
    text: str
    start: int
    end: int


def tokens(source: str) -> Iterator[Token]:
    """Without imports, magics, docstrings, and the punctuation that a formatter may add."""
    for match in _TOKEN.finditer(source):
        text = match[0]
        if match["string"]:
            text = "<string>"
        elif match["name"] and text not in _KEPT:
            text = "<name>"
        if not match["ignored"]:
            yield Token(sys.intern(text), *match.span())


NO_RUN = 0


def _copydetect() -> ModuleType:
    require_extra("server", "copydetect")
    return import_module("copydetect.utils")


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
