"""Who has a course. The system drops a lock when its process ends, however that happens.

A command keeps it until the command ends. The server takes it for moments, and lets commands
go first.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from autograder.errors import InputError


class CourseInUse(InputError):
    """Another command has the course."""


@contextmanager
def holding(root: Path, briefly: bool) -> Iterator[None]:
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file. The course must be a folder.")
    (folder := root / ".autograder").mkdir(parents=True, exist_ok=True)
    command, wanted, turn = (FileLock(folder / name) for name in ("lock", "wanted", "turn"))
    with ExitStack() as held:
        try:
            if briefly:
                with wanted.acquire(blocking=False):
                    held.enter_context(turn.acquire(blocking=False))
            else:
                held.enter_context(command.acquire(blocking=False))
                held.enter_context(wanted)
                held.enter_context(turn)
        except Timeout:
            raise CourseInUse(
                f"Another autograder command is using {root}. Wait for it to finish, or stop it."
            ) from None
        yield
