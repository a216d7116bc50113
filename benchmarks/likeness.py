"""How often `autograder alike` flags independent answers, and how often it finds copies.

python -m benchmarks.likeness            the figures of docs/likeness.md
python -m benchmarks.likeness --choose   other thresholds, on the odd assignments only
"""

import ast
import builtins
import itertools
import random
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from autograder.notebooks.sameness import bound_by
from autograder.pages.likeness.flags import book_code, handout_code
from autograder.pages.likeness.pairs import (
    THRESHOLDS,
    AlikePair,
    StudentCode,
    Thresholds,
    find_pairs,
    given_runs,
)
from autograder.tasks.catalog import Catalog, Folder
from autograder.tasks.notebooks import published_handout
from autograder.tasks.solutions import BEGIN, END, read_solution, sample_answers

TRIALS = 100
Cells = tuple[str, ...]


@dataclass(frozen=True)
class Pool:
    """One assignment's answers, by task."""

    given: list[str]
    right: list[list[str]]
    """The reference, and each right or slow sample answer."""
    every: list[list[str]]
    """With the starter and the wrong ones."""


def with_helpers(source: str) -> str:
    """The last statement with all that it uses. The sample answers' set-up has helpers for all."""
    *earlier, last = ast.parse(source).body
    kept = [last]
    for node in reversed(earlier):
        used = {n.id for own in kept for n in ast.walk(own) if isinstance(n, ast.Name)}
        if bound_by(node) & used:
            kept.insert(0, node)
    return "\n\n".join(map(ast.unparse, kept))


def pool_of(folder: Folder) -> Pool:
    right, every = defaultdict(list), defaultdict(list)
    cells = {cell.metadata.get("task"): cell.source for cell in read_solution(folder).cells}
    for answer in sample_answers(folder):
        if answer.name == "reference":
            source = "\n".join(re.findall(f"{BEGIN}(.*?){END}", cells[answer.task], re.DOTALL))
        else:
            source = with_helpers(answer.source)
        every[answer.task].append(source)
        if answer.expect in ("right", "slow"):
            right[answer.task].append(source)
    given = [*handout_code(published_handout(folder).notebooks.values()), *book_code()]
    return Pool(given, list(right.values()), list(every.values()))


def renamed(source: str) -> str:
    """With other names, comments and layout."""
    tree = ast.parse(source)
    kept = {"self", "tf", "np", "keras", *dir(builtins)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.arg | ast.FunctionDef | ast.ClassDef):
            field = next(name for name in ("id", "arg", "name") if hasattr(node, name))
            if getattr(node, field) not in kept:
                setattr(node, field, f"my_{getattr(node, field)[::-1]}")
    return "\n".join(f"{line}  # mine" for line in ast.unparse(tree).splitlines())


def padded(source: str, rng: random.Random, chance: float) -> str:
    """With a line that does nothing before that share of the statements."""
    tree = ast.parse(source)
    for node in list(ast.walk(tree)):
        if isinstance(getattr(node, "body", None), list):
            body = []
            for statement in node.body:
                if rng.random() < chance:
                    body += ast.parse(f"unused = {rng.randrange(1000)}").body
                body.append(statement)
            node.body = body
    return ast.unparse(tree)


def reordered(cells: Cells, rng: random.Random) -> Cells:
    """Each function in a cell of its own, in any order."""
    parts = [ast.unparse(node) for cell in cells for node in ast.parse(cell).body]
    return tuple(rng.sample(parts, len(parts)))


def two_notebooks(answers: list[list[str]], rng: random.Random) -> tuple[Cells, Cells]:
    """With different answers to every task."""
    first, second = zip(*(rng.sample(own, 2) for own in answers), strict=True)
    return first, second


def sharing(a: Cells, b: Cells) -> str:
    """Some sample answers call the same helper of answers.py, and so are not independent."""
    first, second = (
        {
            ast.dump(node)
            for cell in cells
            for node in ast.parse(cell).body
            if isinstance(node, ast.FunctionDef | ast.ClassDef)
        }
        for cells in (a, b)
    )
    return "With a helper in common" if first & second else "Independent"


def cases(pool: Pool, rng: random.Random) -> Iterator[tuple[str, Cells, Cells]]:
    for answers in pool.right:
        for a, b in itertools.combinations(answers, 2):
            yield f"{sharing((a,), (b,))}: two right answers to one task", (a,), (b,)
    for _ in range(TRIALS):
        a, b = two_notebooks(pool.every, rng)
        yield f"{sharing(a, b)}: notebooks with any answers", a, b
        a, b = two_notebooks(pool.right, rng)
        yield f"{sharing(a, b)}: notebooks with right answers", a, b
        task = rng.randrange(len(a))
        one = (*b[:task], renamed(a[task]), *b[task + 1 :])
        yield "One answer is the same, renamed", a, one
        most = (*a[:task], b[task], *a[task + 1 :])
        yield "All answers but one are the same, renamed", a, tuple(map(renamed, most))
        yield "Copy: unchanged", a, a
        disguised = reordered(tuple(map(renamed, a)), rng)
        yield "Copy: renamed, commented and reordered", a, disguised
        for name, chance in {"a third of the": 1 / 3, "all": 1}.items():
            stuffed = tuple(padded(cell, rng, chance) for cell in disguised)
            yield f"Copy: also a dead line before {name} statements", a, stuffed


def pairs_found(pools: list[Pool], rules: Thresholds) -> dict[str, list[list[AlikePair]]]:
    """Each pair is a class of two, so that no code is discounted for being common."""
    found = defaultdict(list)
    for pool in pools:
        given = given_runs(pool.given, rules)
        for kind, a, b in cases(pool, random.Random(0)):
            found[kind].append(
                find_pairs([StudentCode("a", 1, a), StudentCode("b", 1, b)], given, rules)
            )
    return dict(sorted(found.items()))


def class_rates(pools: list[Pool]) -> dict[str, list[bool]]:
    """Everyone draws from the same few right answers, so answers converge word for word."""
    flagged = defaultdict(list)
    for pool, size in itertools.product(pools, (10, 30, 300)):
        rng, given = random.Random(0), given_runs(pool.given)
        for _ in range(600 // size):
            codes = [
                StudentCode(str(n), 1, tuple(map(rng.choice, pool.right))) for n in range(size)
            ]
            pairs = find_pairs(codes, given)
            named = {side.code.student for pair in pairs for side in pair.sides}
            flagged[f"Converging class of {size}: students"] += [c.student in named for c in codes]
    return flagged


def share(flagged: list[bool] | None) -> str:
    if not flagged:
        return "no such pair"
    return f"{sum(flagged)} of {len(flagged)} ({sum(flagged) / len(flagged):.1%})"


def choose(pools: list[Pool]) -> None:
    for run in (8, 10, 12):
        found = pairs_found(pools, Thresholds(run, least_tokens=1, least_share=0))
        for tokens, part in itertools.product((30, 40, 50, 60), (0.4, 0.5, 0.6, 0.7)):
            rates = (
                sum(p.tokens >= tokens and p.share >= part for own in kind for p in own) / len(kind)
                for kind in found.values()
            )
            print(f"{run:2}", tokens, part, *(f"{rate:6.1%}" for rate in rates), flush=True)
    print("Columns: run", "tokens", "share", *found, sep="; ")


def rates(pools: list[Pool]) -> dict[str, list[bool]]:
    found = pairs_found(pools, THRESHOLDS)
    return {kind: list(map(bool, own)) for kind, own in found.items()} | class_rates(pools)


def seconds_for_a_class(pool: Pool, students: int = 300, attempts: int = 5) -> float:
    """No two cells are the same, so none is read only once."""
    rng = random.Random(0)
    codes = [
        StudentCode(str(student), n, tuple(padded(rng.choice(own), rng, 0.5) for own in pool.every))
        for student in range(students)
        for n in range(attempts)
    ]
    start = time.process_time()
    find_pairs(codes, given_runs(pool.given))
    return time.process_time() - start


def main(arguments: list[str]) -> None:
    pools = [pool_of(folder) for folder in Catalog.read().folders.values()]
    if arguments == ["--choose"]:
        choose(pools[::2])
        return
    odd, even = rates(pools[::2]), rates(pools[1::2])
    print("| Flagged | Odd assignments | Even assignments |\n|---|---|---|")
    for kind in odd | even:
        print(f"| {kind} | {share(odd.get(kind))} | {share(even.get(kind))} |")
    slowest = max(map(seconds_for_a_class, pools))
    print(f"\n300 students with 5 attempts each: at most {slowest:.1f} s of processor time")


if __name__ == "__main__":
    main(sys.argv[1:])
