"""What the server does in the background: formgrader's edits, copies, backups and comparisons."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from autograder.course.entries import ALL
from autograder.errors import InputError, cause_of
from autograder.pages.likeness.flags import find_flags
from autograder.server.grading import GradingQueue
from autograder.workflows.backup import daily_backup
from autograder.workflows.session import CourseSession

COPIES_SECONDS = 1.0
REST_FACTOR = 100
"""After a look at the whole class, it rests this many times as long, so results cost the same in a
class of any size."""
_LONGEST_REST_SECONDS = 3600
_BACKUP_SECONDS = 600


class Upkeep:
    def __init__(self, session: CourseSession, queue: GradingQueue) -> None:
        self._session, self._queue = session, queue
        self.problems: dict[str, str] = {}
        """By chore, for the instructor. A change replaces the whole mapping."""
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=chore, daemon=True)
            for chore in [
                ("The gradebook and the reports", self._write_copies, COPIES_SECONDS),
                ("The daily backup", lambda: daily_backup(session), _BACKUP_SECONDS),
            ]
        ]
        ((self._copied,),) = session.course.record.query("SELECT max(id) FROM entries")
        self._is_class_outdated, self._rested_at = True, 0.0
        self._one_comparison, self._lock = threading.Lock(), threading.Lock()
        self._comparisons: dict[str, tuple[object, Future[str]]] = {}

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Waits a moment only. The next start makes up for whatever is cut short."""
        self._stopping.set()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(5)

    def take_in_edits_now(self) -> None:
        """Looks for formgrader's edits of a moment ago, before a step that depends on them."""
        with suppress(InputError):  # The chore reports that.
            if self._session.copies:
                self._session.copies.gradebook.take_in()

    def comparison(self, assignment: str) -> Future[str]:
        """Gives the page of alike notebooks. It is made again when there are new attempts."""
        sql = "SELECT max(id) FROM entries WHERE assignment = ? AND kind = 'attempt'"
        newest = self._session.course.record.query(sql, assignment)
        with self._lock:
            shows, page = self._comparisons.get(assignment, (None, None))
            if page is None or (page.done() and (shows != newest or page.exception())):
                page = Future()
                self._comparisons[assignment] = newest, page
                threading.Thread(target=self._compare, args=(assignment, page), daemon=True).start()
            return page

    def _compare(self, assignment: str, page: Future[str]) -> None:
        try:
            with self._one_comparison:
                given = self._session.nbgrader().sources.given(assignment)
                page.set_result(find_flags(self._session.course, assignment, *given).page())
        except Exception as error:
            page.set_exception(error)

    def _repeat(self, name: str, chore: Callable[[], object], seconds: float) -> None:
        while not self._stopping.is_set():
            try:
                chore()
                self.problems = {own: text for own, text in self.problems.items() if own != name}
            except Exception as error:
                cause = str(error) if isinstance(error, InputError) else cause_of(error)
                text = f"{name} could not be written. {cause}"
                if text != self.problems.get(name) and not self._stopping.is_set():
                    self._session.course.say(f"Warning: {text}")
                self.problems = {**self.problems, name: text}
            self._stopping.wait(seconds)

    def _write_copies(self) -> None:
        session, course = self._session, self._session.course
        if session.copies:
            session.copies.gradebook.take_in()
        sql = "SELECT id, student, assignment FROM entries WHERE id > ?"
        news = course.record.query(sql, self._copied)
        keys = {(student, assignment) for _, student, assignment in news}
        is_about_all = any(ALL in key for key in keys)
        if news:
            if is_about_all:
                course.catch_up()
            session.write_copies({key for key in keys if ALL not in key})
            self._copied, self._is_class_outdated = max(id for id, *_ in news), True
        is_idle = not (self._queue.running() or self._queue.waiting())
        rest_left = self._rested_at - time.monotonic()
        is_due = rest_left < (0 if self._is_class_outdated else -_LONGEST_REST_SECONDS)
        if is_about_all or (is_idle and is_due):
            self._write_all()

    def _write_all(self) -> None:
        start = time.thread_time()
        self._session.write_copies()
        rest = min(REST_FACTOR * (time.thread_time() - start), _LONGEST_REST_SECONDS)
        self._is_class_outdated, self._rested_at = False, time.monotonic() + rest
