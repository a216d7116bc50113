"""The errors that a user can put right, and how a user is told of things."""

import traceback
from collections.abc import Callable

Say = Callable[[str], None]
"""Tells the user something."""


def cause_of(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


class InputError(Exception):
    """Bad input or an unfit host. The message names the cause and the fix, and is shown as is."""


class BrokenContract(Exception):
    """Raised by a player, to tell the student which part of the task's contract was broken."""
