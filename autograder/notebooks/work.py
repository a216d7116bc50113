"""What a student has added to a handout, as digests: for telling attempts apart."""

from dataclasses import dataclass

from autograder.notebooks.records import Handout, Notebook, grade_id
from autograder.notebooks.sameness import bound_by, code_shape, statements
from autograder.trees import digest


@dataclass(frozen=True)
class Work:
    everything: str
    answers: str
    """Without statements that define nothing, such as a `print`. Empty for a blank handout."""
    size: int
    """How many cells hold answers."""


def work_in(notebook: Notebook, handout: Handout, name: str) -> Work:
    original = handout.notebooks[name].cells
    given = {cell.source.strip() for cell in original}
    given_code = {
        s.shape for c in original if c.cell_type == "code" for s in statements(c.source) or ()
    }
    questions = {grade_id(c) for c in original if c.metadata.get("nbgrader", {}).get("solution")}
    everything: list[object] = []
    answers: list[object] = []
    for cell in notebook.cells:
        text = cell.source.strip()
        is_code = cell.cell_type == "code"
        everything.append(
            (code_shape(text) if is_code and handout.defines else text, cell.get("attachments"))
        )
        if not text or text in given:
            continue
        if not handout.defines or not is_code or (found := statements(text)) is None:
            # New prose in a timed assignment may be a later handout's wording, and no answer.
            if is_code or not handout.defines or grade_id(cell) in questions:
                answers.append(text)
        elif own := [s.shape for s in found if s.shape not in given_code and bound_by(s.node)]:
            answers.append(own)
    return Work(digest(everything), digest(answers) if answers else "", len(answers))
