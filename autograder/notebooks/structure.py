"""How a notebook's cells differ from the handout's, as warnings."""

from collections import Counter

from autograder.notebooks.records import Notebook, grade_id


def structure_warnings(notebook: Notebook, original: Notebook) -> list[str]:
    expected = {grade_id(cell): cell.cell_type for cell in original.cells if grade_id(cell)}
    counts = Counter(grade_id(cell) for cell in notebook.cells)
    warnings = []
    if missing := [name for name in expected if name not in counts]:
        warnings.append(
            "The cells have lost their nbgrader metadata; answers were found by their content."
            if len(missing) == len(expected)
            else f"These cells were deleted or lost their metadata: {', '.join(missing)}."
        )
    if copied := [name for name in expected if counts[name] > 1]:
        warnings.append(f"These cells are duplicated: {', '.join(copied)}.")
    skipped = []
    for number, cell in enumerate(notebook.cells, 1):
        if (kind := expected.get(grade_id(cell), cell.cell_type)) != cell.cell_type:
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
