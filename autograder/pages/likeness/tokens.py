"""Code as a row of tokens that names, comments, strings and layout do not change.

copydetect's own filter also hides `reduce_mean` in `tf.reduce_mean`, and in short answers such
names are most of what tells two apart. Nothing is parsed, so broken code is read like any other.
"""

import builtins
import keyword
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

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
