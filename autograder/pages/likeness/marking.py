"""A pair's cells side by side, with what they share marked."""

from typing import NamedTuple

import numpy as np

from autograder.pages.likeness.fingerprints import NO_RUN, covered, stretches
from autograder.pages.likeness.pairs import RULES, Pair, Side
from autograder.pages.likeness.tokens import tokens


class Cell(NamedTuple):
    parts: list[tuple[str, bool]]
    """Its whole text, each part with whether it is marked."""
    runs: set[int]
    """The fingerprints that the other side has too."""


def side_by_side(pair: Pair) -> list[tuple[Cell, list[Cell]]]:
    """Each cell of the first side that has a mark, with the second's that are most like it."""
    first, second = pair.sides
    rows: list[tuple[Cell, list[Cell]]] = [(cell, []) for cell in _marked(first, second)]
    for cell in _marked(second, first):
        max(rows, key=lambda row: len(row[0].runs & cell.runs))[1].append(cell)
    return rows


def _marked(side: Side, other: Side) -> list[Cell]:
    theirs = set(np.concatenate(other.hashes).tolist()) - {NO_RUN}
    masks = np.split(side.own, np.cumsum([len(hashes) for hashes in side.hashes[:-1]], dtype=int))
    cells = []
    for source, hashes, own in zip(side.code.cells, side.hashes, masks, strict=True):
        places = np.flatnonzero([run in theirs for run in hashes.tolist()])
        if (shared := own & covered(len(own), places, RULES.run)).any():
            cells.append(Cell(_parts(source, shared), set(hashes[places].tolist())))
    return cells


def _parts(source: str, shared: np.ndarray) -> list[tuple[str, bool]]:
    found, parts, done = list(tokens(source)), [], 0
    for first, after in stretches(shared):
        start, end = found[first].start, found[after - 1].end
        parts += [(source[done:start], False), (source[start:end], True)]
        done = end
    return [*parts, (source[done:], False)]
