"""File names that say where in the notebook a statement stood, so that any stack dump can too."""

import re

from autograder.engine.stage import frames_in
from autograder.intake.records import Statement

_NAME = re.compile(r"<cell ([1-9]\d{0,3}) line (\d{1,4}) #\d+>")
PLACE = re.compile(r"cell \d{1,4}, line \d{1,5}")


def file_name(statement: Statement, number: int) -> str:
    return f"<cell {statement.cell} line {statement.line} #{number}>"


def locate(file: str, line: int) -> str:
    match = _NAME.fullmatch(file)
    return f"cell {match[1]}, line {int(match[2]) + line - 1}" if match else ""


def place_in_dump(text: str) -> str:
    """The innermost line of the student's in faulthandler's last dump."""
    frames = frames_in(text.rpartition("Stack (most recent")[2])
    return next(filter(None, (locate(*frame) for frame in frames)), "")
