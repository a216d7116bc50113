"""Where the course's files are: in this folder in a wheel, at the top of a checkout otherwise."""

from pathlib import Path

_HERE = Path(__file__).resolve().parent
_ROOT = _HERE if (_HERE / "exercises").is_dir() else _HERE.parent.parent

BOOK = _ROOT / "book"
"""Only for telling the book's code from a student's. The students' bundle leaves it out."""
EXERCISES = _ROOT / "exercises"
SOLUTIONS = _ROOT / "solutions"
"""Only a checkout has this folder. No archive that is built from it does."""


def exercise(assignment: str) -> Path:
    """Give the path of the notebook that students open."""
    return EXERCISES / assignment / f"{assignment}.ipynb"
