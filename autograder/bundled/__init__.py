"""Where the course's files are: in this folder in a wheel, at the top of a checkout otherwise."""

from pathlib import Path

_HERE = Path(__file__).resolve().parent
_ROOT = _HERE if (_HERE / "exercises").is_dir() else _HERE.parent.parent

BOOK = _ROOT / "book"
"""Only for telling the book's code from a student's. The students' bundle leaves it out."""
EXERCISES = _ROOT / "exercises"
SOLUTIONS = _ROOT / "solutions"
"""In a wheel this holds only the public solution, that of the demo's assignment."""


def exercise(assignment: str) -> Path:
    """The notebook that students open."""
    return EXERCISES / assignment / f"{assignment}.ipynb"


def demos() -> dict[str, Path]:
    """By assignment, the description of its sample class."""
    return {path.parent.name: path for path in SOLUTIONS.glob("*/demo.toml")}
