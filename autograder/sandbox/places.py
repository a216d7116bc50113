"""File names that say which cell some code is from, so that any stack dump can too."""

import re

from autograder.sandbox.failures import SideFailed, frames_in

_NAME = re.compile(r"<cell ([1-9]\d{0,3}) line (\d{1,6}) #\d+>")
PLACE = re.compile(r"cell \d{1,4}, line \d{1,6}")
_STATEMENT = "Statement on line "


def file_name(cell: int, first_line: int, serial: int) -> str:
    return f"<cell {cell} line {first_line} #{serial}>"


def locate(file: str, line: int) -> str:
    match = _NAME.fullmatch(file)
    return f"cell {match[1]}, line {int(match[2]) + line - 1}" if match else ""


def statement_note(line: int) -> bytes:
    """Written beside the stack dumps, which a very deep stack cuts short."""
    return f"{_STATEMENT}{line}\n".encode()


def failure_in_dump(dump: str, kind: str, what: str, detail: str = "") -> SideFailed:
    """For a process that had to be ended: where it was, by faulthandler's last dump."""
    _, _, last = dump.rpartition(_STATEMENT)
    frames = frames_in(last.rpartition("Stack (most recent")[2])
    where = next(filter(None, (locate(*frame) for frame in frames)), "")
    failed = SideFailed(kind, what, detail, where)
    if line := re.match(r"\d{1,6}", last):
        failed.statement = int(line[0])
    return failed
