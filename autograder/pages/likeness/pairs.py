"""Which students' code is alike, and what they share. docs/likeness.md has the method."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from autograder.pages.likeness.fingerprints import (
    NO_RUN,
    covered,
    fingerprints,
    first_places,
    stretches,
    tokens,
)


@dataclass(frozen=True)
class Thresholds:
    run: int = 10
    """Tokens in a fingerprint."""
    least_tokens: int = 50
    least_share: float = 0.5
    ring: int = 5
    common_share: float = 0.1
    """Code is common if more than `ring` students have it, and more than this share of them."""

    def most_holders(self, students: int) -> int:
        return max(self.ring, int(self.common_share * students))


THRESHOLDS = Thresholds()


@dataclass(frozen=True)
class StudentCode:
    """One attempt's."""

    student: str
    attempt: int
    cells: tuple[str, ...]


@dataclass(frozen=True)
class SharedCode:
    code: StudentCode
    hashes: tuple[np.ndarray, ...]
    """By cell."""
    own: np.ndarray
    """For each token of all cells, whether it is neither given nor common."""


@dataclass(frozen=True)
class AlikePair:
    sides: tuple[SharedCode, SharedCode]
    """The two attempts that share the most."""
    since: tuple[int, int]
    """Each student's first attempt that is alike to any of the other's."""
    tokens: int
    share: float
    """Of the own tokens of the side that has fewer, so that adding code hides nothing."""


def given_runs(sources: Iterable[str], rules: Thresholds = THRESHOLDS) -> np.ndarray:
    """The fingerprints of code that is no evidence."""
    return np.unique(np.concatenate([fingerprints(text, rules.run) for text in ("", *sources)]))


def find_pairs(
    codes: Sequence[StudentCode], given: np.ndarray, rules: Thresholds = THRESHOLDS
) -> list[AlikePair]:
    """One for each two students, most alike first. A student's attempts come oldest first."""
    if not codes:
        return []
    of = cache(lambda source: fingerprints(source, rules.run))
    by_cell = [tuple(map(of, code.cells or ("",))) for code in codes]
    rows = [np.concatenate(cells) for cells in by_cell]
    hashes, numbers = np.unique(np.concatenate(rows), return_inverse=True)
    runs = np.split(numbers, np.cumsum([len(row) for row in rows[:-1]]))

    discounted = _common(codes, runs, len(hashes), rules) | np.isin(hashes, given)
    discounted[hashes == NO_RUN] = False
    sides, evidence = [], []
    for code, cells, row, own_runs in zip(codes, by_cell, rows, runs, strict=True):
        own = ~covered(len(row), np.flatnonzero(discounted[own_runs]), rules.run)
        sides.append(SharedCode(code, cells, own))
        # Code that a notebook repeats, as in a scratch copy of an answer, counts once.
        places = first_places(row)
        evidence.append(_runs_over(own, places, own_runs, len(hashes), rules.run))

    found = defaultdict(list)
    for a, b, count, share in _alike(evidence, rules):
        if codes[a].student < codes[b].student:
            found[codes[a].student, codes[b].student].append((count, share, a, b))
    pairs = []
    for _, matches in sorted(found.items()):
        tokens, share, a, b = max(matches, key=lambda m: (m[0], m[1], -m[2], -m[3]))
        since = codes[min(m[2] for m in matches)].attempt, codes[min(m[3] for m in matches)].attempt
        pairs.append(AlikePair((sides[a], sides[b]), since, tokens, share))
    return sorted(pairs, key=lambda pair: -pair.tokens * pair.share)


def _common(
    codes: Sequence[StudentCode], runs: list[np.ndarray], size: int, rules: Thresholds
) -> np.ndarray:
    """For each run, whether much of the class has it. A student's attempts count as one."""
    by_student = defaultdict(list)
    for code, own in zip(codes, runs, strict=True):
        by_student[code.student].append(own)
    holders = np.zeros(size, int)
    for attempts in by_student.values():
        holders[np.unique(np.concatenate(attempts))] += 1
    return holders > rules.most_holders(len(by_student))


def _runs_over(
    own: np.ndarray, places: np.ndarray, runs: np.ndarray, size: int, run: int
) -> sparse.csr_matrix:
    """A row for each own token, which has the runs that it lies in."""
    tokens = (places[:, None] + np.arange(run)).ravel()
    kept = own[tokens]
    distinct, rows = np.unique(tokens[kept], return_inverse=True)
    columns = runs[places].repeat(run)[kept]
    return sparse.csr_matrix((np.ones(len(rows), bool), (rows, columns)), (len(distinct), size))


def _alike(
    evidence: list[sparse.csr_matrix], rules: Thresholds
) -> Iterator[tuple[int, int, int, float]]:
    """Two attempts, in both orders, with the tokens and the share that they have in common."""
    held = [np.unique(own.indices) for own in evidence]
    attempts = np.arange(len(held)).repeat([len(runs) for runs in held])
    # From each run to the attempts that have it, so that two with nothing in common never meet.
    index = sparse.csr_matrix(
        (np.ones(len(attempts), bool), (np.concatenate(held), attempts)),
        (evidence[0].shape[1], len(evidence)),
    )
    sizes = np.array([own.shape[0] for own in evidence])
    shared = {}
    for a, own in enumerate(evidence):
        counts = (own @ index).getnnz(axis=0)
        least = np.maximum(rules.least_tokens, rules.least_share * np.minimum(sizes, sizes[a]))
        shared.update({(a, int(b)): int(counts[b]) for b in np.flatnonzero(counts >= least)})
    for (a, b), count in shared.items():
        if tokens := min(count, shared.get((b, a), 0)):
            yield a, b, tokens, float(tokens / min(sizes[a], sizes[b]))


class MarkedCell(NamedTuple):
    parts: list[tuple[str, bool]]
    """Its whole text, each part with whether it is marked."""
    runs: set[int]
    """The fingerprints that the other side has too."""


def side_by_side(pair: AlikePair) -> list[tuple[MarkedCell, list[MarkedCell]]]:
    """Each cell of the first side that has a mark, with the second's that are most like it."""
    first, second = pair.sides
    rows: list[tuple[MarkedCell, list[MarkedCell]]] = [
        (cell, []) for cell in _marked(first, second)
    ]
    for cell in _marked(second, first):
        max(rows, key=lambda row: len(row[0].runs & cell.runs))[1].append(cell)
    return rows


def _marked(side: SharedCode, other: SharedCode) -> list[MarkedCell]:
    theirs = set(np.concatenate(other.hashes).tolist()) - {NO_RUN}
    masks = np.split(side.own, np.cumsum([len(hashes) for hashes in side.hashes[:-1]], dtype=int))
    cells = []
    for source, hashes, own in zip(side.code.cells, side.hashes, masks, strict=True):
        places = np.flatnonzero([run in theirs for run in hashes.tolist()])
        if (shared := own & covered(len(own), places, THRESHOLDS.run)).any():
            cells.append(MarkedCell(_parts(source, shared), set(hashes[places].tolist())))
    return cells


def _parts(source: str, shared: np.ndarray) -> list[tuple[str, bool]]:
    found, parts, done = list(tokens(source)), [], 0
    for first, after in stretches(shared):
        start, end = found[first].start, found[after - 1].end
        parts += [(source[done:start], False), (source[start:end], True)]
        done = end
    return [*parts, (source[done:], False)]
