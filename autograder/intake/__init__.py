"""From what students hand in to what the grader runs. No student code runs here."""

from autograder.intake.notebooks import read_notebook
from autograder.intake.programs import program_from_cells, programs
from autograder.intake.records import (
    AssignmentSettings,
    Found,
    Handout,
    Notebook,
    Program,
    Statement,
    Submission,
    TaskSettings,
)
from autograder.intake.settings import SETTINGS_FILE, SETTINGS_TEMPLATE, read_settings
from autograder.intake.submissions import find_submissions
from autograder.intake.tables import Dialect, Table, read_table
from autograder.intake.text import decode_text

__all__ = [
    "SETTINGS_FILE",
    "SETTINGS_TEMPLATE",
    "AssignmentSettings",
    "Dialect",
    "Found",
    "Handout",
    "Notebook",
    "Program",
    "Statement",
    "Submission",
    "Table",
    "TaskSettings",
    "decode_text",
    "find_submissions",
    "program_from_cells",
    "programs",
    "read_notebook",
    "read_settings",
    "read_table",
]
