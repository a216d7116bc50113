"""The server's way to the course: one thread, which opens it for one piece of work at a time.

Nothing of a score is kept in between, so a page shows what formgrader or a command has just done.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from autograder.course.directory import Course, Known
from autograder.course.final import Final
from autograder.course.incoming import Incoming
from autograder.course.locks import CourseInUse
from autograder.course.scores import Key
from autograder.course.store import Store
from autograder.errors import Say

T = TypeVar("T")
_FINALS_AT_ONCE = 25


class Office:
    def __init__(self, root: Path, known: Known, say: Say) -> None:
        self.root, self.say = root, say
        self._thread = ThreadPoolExecutor(1, "office")
        with Course.open(root, known, say, create=False) as course:
            self.layout = course.layout
        self.store, self.incoming = Store(self.layout), Incoming(self.layout)

    def do(self, work: Callable[[Course], T], patience: float = 3, known: Known | None = None) -> T:
        """Raises InputError if the course can't be opened, or a command keeps it for too long."""
        give_up = time.monotonic() + patience
        while True:
            try:
                return self._thread.submit(self._open_for, work, known or {}).result()
            except CourseInUse:
                if time.monotonic() >= give_up:
                    raise
                time.sleep(0.1)

    def finals(self, keys: Sequence[Key]) -> Iterator[Final]:
        """A few at a time, so that students and formgrader get their turns."""
        for start in range(0, len(keys), _FINALS_AT_ONCE):
            some = keys[start : start + _FINALS_AT_ONCE]
            yield from self.do(lambda course: course.finals(some))  # noqa: B023

    def _open_for(self, work: Callable[[Course], T], known: Known) -> T:
        with Course.open(self.root, known, self.say, briefly=True) as course:
            return work(course)
