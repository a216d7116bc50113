"""The thread that works through the queue. Whatever goes wrong, an attempt stays in it."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from autograder.course.directory import Course
from autograder.course.grading import OrdinaryWork, Pending, TimedWork, Work
from autograder.errors import InputError, cause_of
from autograder.files import write_if_changed
from autograder.pages.classroom import class_report
from autograder.results import Runner
from autograder.runners.jobs import Graded
from autograder.server.apart import RunnersApart
from autograder.server.offers import Offer, Offers
from autograder.server.office import Office
from autograder.server.queue import Queue, Ticket, name_of
from autograder.workflows.copies import publish_student
from autograder.workflows.orders import Order
from autograder.workflows.running import outcome

RETRY_SECONDS = 5.0
_MOST_FAILURES = 3


@dataclass(frozen=True)
class _Run:
    ticket: Ticket
    work: Work
    pending: Pending
    future: Future[Graded]


class Grader(threading.Thread):
    def __init__(
        self, order: Order, office: Office, offers: Offers, start: Callable[[], RunnersApart]
    ) -> None:
        super().__init__(name="grader", daemon=True)
        self._order, self._office, self._offers, self._start = order, office, offers, start
        self.queue = Queue()
        self.problem = ""
        """Why nothing is graded at present, for the instructor."""
        self.capacity: int | None = None
        self.runners_seen: dict[str, Runner] = {}
        self._runners: RunnersApart | None = None
        self._runs: list[_Run] = []
        self._scanned: dict[str, object] = {}
        self._stopping = threading.Event()
        self._report_due: float | None = None
        self._next_report = 0.0

    def prove_runners(self) -> None:
        self._live_runners().prove()

    def stop(self) -> None:
        self._stopping.set()
        self.queue.changed.set()
        if runners := self._runners:
            runners.close()
        if self.is_alive():
            self.join(30)
        self._drop_runners()

    def run(self) -> None:
        while not self._stopping.is_set():
            self.queue.changed.clear()
            try:
                self._step()
                self.problem = ""
                self.queue.changed.wait(1)
            except Exception as error:
                problem = str(error) if isinstance(error, InputError) else cause_of(error)
                if problem != self.problem and not self._stopping.is_set():
                    self._office.say(f"Warning: grading is paused. Uploads are kept. {problem}")
                self.problem = problem
                self._stopping.wait(RETRY_SECONDS)

    def _step(self) -> None:
        self._offers.refresh()
        for run in [run for run in self._runs if run.future.done()]:
            self._collect(run)
        for offer in self._offers.all.values():
            if self._scanned.get(offer.id) is not offer.handout:
                self._scan(offer)
        if self._runs or self.queue.waiting():
            try:
                self.capacity = self._live_runners().capacity()
            except InputError:
                self._drop_runners()
                raise
            while len(self._runs) < self.capacity and (ticket := self.queue.take()):
                self._begin(ticket)
        elif self._report_due is not None and time.monotonic() > self._report_due:
            self._write_class_report()

    def _live_runners(self) -> RunnersApart:
        self._runners = self._runners or self._start()
        return self._runners

    def _drop_runners(self) -> None:
        if runners := self._runners:
            self._runners = self.capacity = None
            runners.close()

    def _work(self, course: Course, offer: Offer) -> Work:
        if offer.plan:
            return TimedWork(course, self._order, offer.plan)
        return OrdinaryWork(course, self._order, offer.id)

    def _scan(self, offer: Offer) -> None:
        """Queues what was left ungraded at the last stop, and what a changed task makes stale."""
        work = self._office.do(partial(self._work, offer=offer))
        for key in (key for key in self._office.store.keys() if key[1] == offer.id):  # noqa: SIM118
            history = self._office.store.history(*key)
            for own in work.may_be_pending(history):
                is_regrade = bool(history.grading(own.number))
                self.queue.add(Ticket(*key, name_of(own), own.found_at, is_regrade))
        self._scanned[offer.id] = offer.handout
        for task in offer.plan.tasks if offer.plan else ():
            with suppress(InputError):  # The first job will show it.
                self._live_runners().expect(task.task.runs_on)

    def _begin(self, ticket: Ticket) -> None:
        def prepare(course: Course) -> tuple[Work, Pending] | None:
            history = course.store.history(ticket.student, ticket.assignment)
            own = next((r for r in history.attempts if name_of(r) == ticket.attempt), None)
            if not (own and (offer := self._offers.all.get(ticket.assignment))):
                return None
            work = self._work(course, offer)
            if pending := work.pending(history, [own.number] if ticket.forced else [], own):
                return work, pending[0]
            self._publish(course, ticket)
            return None

        try:
            if prepared := self._office.do(prepare):
                job, started = prepared[1].job, ticket.tasks
                assert started is not None
                future = self._live_runners().submit(job, started.append)
                future.add_done_callback(lambda _: self.queue.changed.set())
                self._runs.append(_Run(ticket, *prepared, future))
            else:
                self.queue.finish(ticket)
        except Exception:
            ticket.tasks = None  # It has had its turn, so one that always fails blocks nobody.
            raise

    def _collect(self, run: _Run) -> None:
        ticket, number = run.ticket, run.pending.received.number
        is_unfit = isinstance(run.future.exception(), InputError)
        if is_unfit and (ticket.failures < _MOST_FAILURES or self._stopping.is_set()):
            self._runs.remove(run)
            ticket.failures += 1
            self.queue.put_back(ticket)
            run.future.result()

        def store(course: Course) -> None:
            key = ticket.student, ticket.assignment
            fault = Graded(None, fault=str(run.future.exception()))
            graded = fault if is_unfit else outcome(run.future, key)
            # A command may have graded it meanwhile.
            if course.store.history(*key).gradings[number] == run.pending.history.gradings[number]:
                run.work.store(run.pending, graded)
            if graded.runner:
                self.runners_seen[graded.runner.fingerprint] = graded.runner
            self._publish(course, ticket)

        self._office.do(store)
        self._runs.remove(run)
        self.queue.finish(ticket)

    def _publish(self, course: Course, ticket: Ticket) -> None:
        (final,) = course.finals([(ticket.student, ticket.assignment)], restore=True)
        publish_student(course, final)
        self.note_change()

    def note_change(self) -> None:
        """reports/class.html is written again soon, once the queue is empty."""
        self._report_due = max(time.monotonic() + 10, self._next_report)

    def _write_class_report(self) -> None:
        start, office, self._report_due = time.monotonic(), self._office, None
        finals = []
        for final in office.finals(office.do(Course.everyone)):
            if self.queue.waiting():
                return
            finals.append(final)
        write_if_changed(office.layout.class_report(), class_report(finals))
        self._next_report = start + 20 * (time.monotonic() - start)
