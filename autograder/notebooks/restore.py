"""A submitted notebook with the handout's tests and structure put back, and what had differed.

Nothing of the student's metadata is trusted or kept. It serves, with text and position,
only to find which cell stands for which of the handout's.
"""

import copy
import re
from collections import Counter
from typing import Any

import nbformat

from autograder.notebooks.records import (
    Master,
    Notebook,
    grade_id,
    is_answer,
    is_graded,
    is_locked,
    is_manual_task,
)

_NOT_FOUND = "The cell for this answer was not found in the submission."
_LEAST_LIKENESS = 0.6

_Places = dict[int, int]
"""The index of a handout's cell -> the index of the student's cell that stands for it."""


def restore(submitted: Notebook, master: Master, keep_edits: bool = False) -> Notebook:
    """Put the student's work into the handout's cells.

    With `keep_edits`, for a notebook that is only read, an edited read-only cell stays too.
    """
    theirs, handout = submitted.cells, master.release.cells
    places, copies = _match_by_identity(theirs, handout)
    _match_by_position(theirs, handout, places, copies)
    slots = {index: slot for slot, index in places.items()}
    missing = _gaps(handout, places, len(theirs))
    cells = []
    for index in range(len(theirs) + 1):
        cells += [_missing_cell(master.full.cells[slot]) for slot in missing.get(index, [])]
        if index == len(theirs) or index in copies:
            continue
        cell = theirs[index]
        if index not in slots:
            if cells and _continues(cells[-1], cell):
                cells[-1].source += f"\n\n{cell.source}"
            else:
                cells.append(_plain_cell(cell))
            continue
        original, released = master.full.cells[slots[index]], handout[slots[index]]
        edited = _text(cell) != _text(released)
        if _is_fixed(original):
            cells += [_plain_cell(cell)] if edited and keep_edits else []
            cells.append(copy.deepcopy(original))
        elif not edited:
            cells.append(copy.deepcopy(original))
            if cell.get("outputs") and original.cell_type == "code":
                cells[-1].outputs = cell.outputs
        elif is_answer(original):
            answer = _plain_cell(cell, original.cell_type)
            answer.metadata = copy.deepcopy(original.metadata)
            cells.append(answer)
        else:
            cells.append(_plain_cell(cell))
    return assemble(cells, master)


def _continues(answer: Any, added: Any) -> bool:
    """Tell whether a new cell is more text for the written answer above it."""
    is_written = is_answer(answer) and is_graded(answer) and answer.cell_type == "markdown"
    is_text = added.cell_type != "code" and added.source.strip() and not added.get("attachments")
    is_copy = grade_id(added) or _text(added) in _text(answer)
    return is_written and bool(is_text) and not is_copy


def assemble(cells: list[Any], master: Master) -> Notebook:
    """Make a notebook whose ids depend on position alone, so that equal work is equal."""
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    metadata = copy.deepcopy(master.full.metadata)
    return nbformat.from_dict(
        {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": cells}
    )


def _match_by_identity(theirs: list[Any], handout: list[Any]) -> tuple[_Places, set[int]]:
    """Match cells by id or text. Also return the spare, unedited copies of read-only cells."""
    candidates: dict[int, list[int]] = {}
    unclaimed = set(range(len(theirs)))
    for identity in (grade_id, _text):
        keys = [identity(cell) for cell in handout]
        counts = Counter(keys)
        slots = {key: slot for slot, key in enumerate(keys) if key and counts[key] == 1}
        taken = set(candidates)
        for index in sorted(unclaimed):
            slot = slots.get(identity(theirs[index]))
            if slot is not None and slot not in taken:
                candidates.setdefault(slot, []).append(index)
                unclaimed.remove(index)
    places, copies = {}, set()
    for slot, indices in candidates.items():
        released = handout[slot]
        intact = [index for index in indices if _text(theirs[index]) == _text(released)]
        if _is_fixed(released):
            places[slot] = (intact or indices)[-1]
            copies |= set(intact) - {places[slot]}
        else:
            # The last is the one that Run All leaves in force; a retyped copy was put aside.
            same_type = [i for i in indices if theirs[i].cell_type == released.cell_type]
            written = [i for i in same_type if i not in intact and released.cell_type != "code"]
            places[slot] = (written or same_type or indices)[-1]
    return places, copies


def _match_by_position(
    theirs: list[Any], handout: list[Any], places: _Places, copies: set[int]
) -> None:
    """Look for each edited cell without metadata between the neighbours that were found."""
    editable = [slot for slot, cell in enumerate(handout) if not _is_fixed(cell)]
    for slot in sorted(editable, key=lambda slot: is_answer(handout[slot])):
        if slot in places:
            continue
        released = handout[slot]
        start, stop = _between(slot, places, len(theirs))
        claimed = copies | set(places.values())
        free = [i for i in range(start, stop) if i not in claimed and _text(theirs[i])]
        alike = [index for index in free if theirs[index].cell_type == released.cell_type]
        if is_answer(released):
            following = range(slot + 1, min((s for s in places if s > slot), default=len(handout)))
            rivals = sum(
                is_answer(handout[s]) and handout[s].cell_type == released.cell_type
                for s in following
            )
            alike = alike[: max(1, len(alike) - rivals)]
            if not alike and released.cell_type == "code":
                alike = [i for i in free if _likeness(theirs[i], released) > 0.25]
        else:
            alike = [i for i in alike if _likeness(theirs[i], released) >= _LEAST_LIKENESS]
        if alike:
            places[slot] = max(alike, key=lambda index: _likeness(theirs[index], released))


def _between(slot: int, places: _Places, end: int) -> tuple[int, int]:
    earlier = [other for other in places if other < slot]
    later = [other for other in places if other > slot]
    start = places[max(earlier)] + 1 if earlier else 0
    return start, max(start, places[min(later)] if later else end)


def _gaps(handout: list[Any], places: _Places, end: int) -> dict[int, list[int]]:
    """Map the index of a student's cell to the missing cells that go before it.

    Set-up goes before what the student added in the same gap, and tests go after it.
    """
    gaps: dict[int, list[int]] = {}
    after_a_test = False
    for slot, cell in enumerate(handout):
        if slot in places:
            after_a_test = False
            continue
        after_a_test |= is_graded(cell) and not is_answer(cell)
        start, stop = _between(slot, places, end)
        gaps.setdefault(stop if after_a_test else start, []).append(slot)
    return gaps


def _missing_cell(original: Any) -> Any:
    cell = copy.deepcopy(original)
    if is_answer(cell):
        # Not the stub, which would override an answer that the student gave further up.
        cell.source = f"# {_NOT_FOUND}" if cell.cell_type == "code" else f"*{_NOT_FOUND}*"
    return cell


def _plain_cell(cell: Any, cell_type: str | None = None) -> Any:
    plain = {"cell_type": cell_type or cell.cell_type, "metadata": {}, "source": cell.source}
    if plain["cell_type"] == "code":
        plain |= {"outputs": cell.get("outputs", []), "execution_count": None}
    elif plain["cell_type"] == "markdown" and cell.get("attachments"):
        plain["attachments"] = cell.attachments
    return nbformat.from_dict(plain)


def _is_fixed(cell: Any) -> bool:
    return is_locked(cell) or is_manual_task(cell)


def _text(cell: Any) -> str:
    return "\n".join(line.rstrip() for line in cell.source.strip().splitlines())


def _likeness(cell: Any, released: Any) -> float:
    """Measure the share of the handout cell's words that are still there."""
    words = set(re.findall(r"\w+", released.source))
    return len(words & set(re.findall(r"\w+", cell.source))) / len(words) if words else 0.0


def structure_warnings(notebook: Notebook, original: Notebook) -> list[str]:
    """Say how a notebook's cells differ from the handout's."""
    expected = {grade_id(cell): cell.cell_type for cell in original.cells if grade_id(cell)}
    counts = Counter(grade_id(cell) for cell in notebook.cells)
    warnings = []
    missing = [name for name in expected if name not in counts]
    if missing:
        warnings.append(
            "The cells have lost their nbgrader metadata; answers were found by their content."
            if len(missing) == len(expected)
            else f"These cells were deleted or lost their metadata: {', '.join(missing)}."
        )
    copied = [name for name in expected if counts[name] > 1]
    if copied:
        warnings.append(f"These cells are duplicated: {', '.join(copied)}.")
    skipped = []
    for number, cell in enumerate(notebook.cells, 1):
        kind = expected.get(grade_id(cell), cell.cell_type)
        if kind != cell.cell_type:
            warnings.append(
                f"The type of cell {number} ({grade_id(cell)}) was changed "
                f"from {kind} to {cell.cell_type}."
            )
        if "skip-execution" in cell.metadata.get("tags", ()):
            skipped.append(str(number))
    if skipped:
        warnings.append(f"The skip-execution tag was ignored on cell {', '.join(skipped[:20])}.")
    kernel = notebook.metadata.get("kernelspec", {}).get("name")
    if kernel not in (None, "python3", original.metadata.get("kernelspec", {}).get("name")):
        warnings.append(f"The notebook names the kernel {kernel[:80]!r}; the grader's was used.")
    return warnings
