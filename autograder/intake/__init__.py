"""From what students hand in to what the grader runs. No student code runs here."""

from autograder.intake.notebooks import read_notebook
from autograder.intake.programs import program_from_cells, programs
from autograder.intake.records import (
    AssignmentSettings,
    Handout,
    Notebook,
    Program,
    Statement,
    Submission,
    TaskSettings,
)
from autograder.intake.tables import Dialect, Table, read_table
from autograder.intake.text import decode_text

__all__ = [
    "AssignmentSettings",
    "Dialect",
    "Handout",
    "Notebook",
    "Program",
    "Statement",
    "Submission",
    "Table",
    "TaskSettings",
    "decode_text",
    "program_from_cells",
    "programs",
    "read_notebook",
    "read_table",
]
