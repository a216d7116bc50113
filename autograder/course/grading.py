"""Which attempts need grading and why, their jobs, and the storing of what comes back.

A result is redone when something that can change it has changed, and only then.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from autograder.course.directory import Course
from autograder.course.history import WHOLE, Grading, History, Received
from autograder.gradebook.ordinary import score_ordinary, with_outputs
from autograder.notebooks.program import program_of
from autograder.notebooks.records import Notebook
from autograder.notebooks.restore import structure_warnings
from autograder.results import Status, SubmissionResult, TaskResult
from autograder.runners.devices import DeviceChoice
from autograder.runners.jobs import Graded, Job
from autograder.sandbox.watch import Limits
from autograder.tasks import scoring
from autograder.tasks.plans import AssignmentPlan
from autograder.tasks.trial import new_seed
from autograder.trees import digest, read_files
from autograder.workflows.orders import Order


@dataclass(frozen=True)
class Pending:
    history: History
    received: Received
    reasons: Mapping[str, str]
    """By task: why it is graded again. The reason is empty the first time."""
    job: Job
    warnings: tuple[str, ...]


class Work(ABC):
    """The grading of one assignment."""

    keys: Mapping[str, str]
    max_score: float
    manual_points: float

    def __init__(self, course: Course, order: Order, seconds: float | None) -> None:
        self._course = course
        limits = Limits(order.runners.seconds or seconds or Limits.seconds, order.runners.memory_mb)
        self._limits = {"timeout": limits.seconds, "memory": limits.memory_mb}
        self._blank_job = Job("", limits, needs_gpu=order.runners.device is DeviceChoice.GPU)

    def may_be_pending(self, history: History) -> list[Received]:
        """Unlike `pending`, this writes nothing and makes no job."""
        return [
            received
            for received in history.attempts
            if received.attempt.work and self._reasons(history.grading(received.number), False)
        ]

    def pending(
        self, history: History, forced: Collection[int], only: Received | None = None
    ) -> list[Pending]:
        found = []
        # A course of the first release may have lost an attempt's notebook. Its result stands.
        for received in (r for r in ([only] if only else history.attempts) if r.attempt.work):
            history = self._with_known_result(history, received)
            if reasons := self._reasons(
                history.grading(received.number), received.number in forced
            ):
                job, warnings = self._job(history, received.number, reasons)
                found.append(
                    Pending(history, received, reasons, replace(job, seed=new_seed()), warnings)
                )
        return found

    def store(self, pending: Pending, graded: Graded) -> None:
        history, number = pending.history, pending.received.number
        earlier = history.grading(number)
        executed = self._executed(pending, graded)
        new = {task.id: task for task in self._tasks(pending, graded, executed)}
        kept = {t.id: t for t in (earlier.result.tasks if earlier else ()) if t.id in self.keys}
        tasks = tuple((kept | new)[id] for id in (new if WHOLE in self.keys else self.keys))
        keys, limits = dict(self.keys), dict(earlier.limits if earlier else {})
        for id in pending.reasons:
            own = [task for task in new.values() if id in (WHOLE, task.id)]
            limits[id] = self._limits_reached(own, graded.stopped_by)
            if graded.fault or any(task.failure == "grader" for task in own):
                keys[id] = ""  # So that the next run tries again.
        undecided = graded.fault or any(task.needs_review for task in tasks)
        result = SubmissionResult(
            history.student,
            history.assignment,
            Status.NEEDS_REVIEW if undecided else Status.GRADED,
            f"The grader failed: {graded.fault}" if graded.fault and not tasks else "",
            (*pending.warnings, *graded.warnings),
            None if undecided else float(sum(task.score for task in tasks)),
            self.max_score,
            tasks,
            self.manual_points,
            graded_at=datetime.now(UTC),
            seed=pending.job.seed,
            runner=graded.runner,
            key=digest(pending.received.attempt.content, keys),
        )
        reason = ", and ".join(dict.fromkeys(filter(None, pending.reasons.values())))
        grading = Grading(result, keys, {id: own for id, own in limits.items() if own}, reason)
        self._course.store.add_grading(history, number, grading, executed)

    def _limits_reached(self, tasks: list[TaskResult], cells: Collection[str]) -> dict[str, float]:
        short = [task for task in tasks if task.score < task.max_score]
        kinds = {*cells, *(task.failure for task in short)} if short else set()
        return {kind: value for kind, value in self._limits.items() if kind in kinds}

    def _reasons(self, grading: Grading | None, forced: bool) -> dict[str, str]:
        if grading is None:
            return dict.fromkeys(self.keys, "")
        reasons = {}
        for id, key in self.keys.items():
            reached = grading.limits.get(id, {})
            if forced:
                reasons[id] = "you asked for it"
            elif (old := (grading.keys or {}).get(id)) == "":
                reasons[id] = "the grader had failed"
            elif old != key:
                reasons[id] = f"the task {id} has changed" if id else "the assignment has changed"
            elif raised := [kind for kind, value in reached.items() if self._limits[kind] > value]:
                reasons[id] = f"the {raised[0].replace('timeout', 'time')} limit was raised"
        if not reasons and (grading.keys or {}).keys() != self.keys.keys():
            return dict.fromkeys(self.keys, "a task was removed")
        return reasons

    def _with_known_result(self, history: History, received: Received) -> History:
        """Stores a result that needs no run: that of the same files, or one brought up to date."""
        store, number = self._course.store, received.number
        grading = own = history.grading(number)
        executed: dict[str, Notebook] = {}
        for other in history.attempts:
            files = (other.attempt.content, other.attempt.files)
            if grading is None and files == (received.attempt.content, received.attempt.files):
                grading, executed = (
                    history.grading(other.number),
                    store.executed(history, other.number),
                )
        if grading is None:
            return history
        if grading.keys is None:
            grading = self._adopted(grading.result)
        result = replace(grading.result, max_score=self.max_score, manual_points=self.manual_points)
        if self._reasons(grading, forced=False):
            result = grading.result
        grading = replace(grading, result=result)
        if grading != own:
            store.add_grading(history, number, replace(grading, reason=""), executed)
            return store.history(history.student, history.assignment)
        return history

    def _adopted(self, result: SubmissionResult) -> Grading:
        """A result of the first release stands, if it has today's points and no fault of ours."""
        keys, limits = {}, {}
        for id, key in self.keys.items():
            own = [task for task in result.tasks if id in (WHOLE, task.id)]
            if not own or any(task.failure == "grader" for task in own):
                keys[id] = ""
            else:
                keys[id] = key if self._has_todays_stakes(result, id) else "other points"
            failures = {_FIRST_FAILURES.get(task.failure) for task in own}
            limits[id] = {
                kind: value for kind, value in self._first_limits().items() if kind in failures
            }
        return Grading(result, keys, {id: own for id, own in limits.items() if own})

    def _first_limits(self) -> dict[str, float]:
        """The first release didn't store its limits, so the defaults are assumed."""
        return {"timeout": Limits.seconds, "memory": Limits.memory_mb}

    @abstractmethod
    def _has_todays_stakes(self, result: SubmissionResult, id: str) -> bool: ...

    @abstractmethod
    def _job(
        self, history: History, number: int, tasks: Collection[str]
    ) -> tuple[Job, tuple[str, ...]]:
        """With warnings about the notebook."""

    @abstractmethod
    def _executed(self, pending: Pending, graded: Graded) -> dict[str, Notebook]: ...

    @abstractmethod
    def _tasks(
        self, pending: Pending, graded: Graded, executed: Mapping[str, Notebook]
    ) -> tuple[TaskResult, ...]: ...


_FIRST_FAILURES = {"timeout": "timeout", "CellTimeoutError": "timeout", "memory": "memory"}


class TimedWork(Work):
    def __init__(self, course: Course, order: Order, plan: AssignmentPlan) -> None:
        super().__init__(course, order, None)
        self._plan, self.keys = plan, plan.keys
        self.max_score, self.manual_points = plan.max_score, plan.manual_points

    def _has_todays_stakes(self, result: SubmissionResult, id: str) -> bool:
        old, task = next(t for t in result.tasks if t.id == id), self._plan.task_plan(id).task
        if not (old.speed and task.speed):
            return old.max_score == task.max_score
        stakes = (old.max_score, [old.speed.published_target], old.speed.stretch)
        return stakes == (
            task.max_score,
            [s.target for s in task.speed.all_steps],
            task.speed.stretch,
        )

    def _job(
        self, history: History, number: int, tasks: Collection[str]
    ) -> tuple[Job, tuple[str, ...]]:
        plan, store = self._plan, self._course.store
        notebook = store.notebooks(history, number)[plan.id]
        program, more = program_of(notebook, plan.handout)
        warnings = [*structure_warnings(notebook, plan.release), *more]
        if not any(task.hidden for task in plan.tasks):
            warnings.append("Only public cases were tried: the solutions folder has no cases.toml.")
        files = store.files(history, number)
        files.pop(f"{plan.id}.ipynb")
        plans = tuple(task for task in plan.tasks if task.id in tasks)
        job = replace(self._blank_job, program=program, tasks=plans, files=read_files(files))
        return job, tuple(warnings)

    def _executed(self, pending: Pending, graded: Graded) -> dict[str, Notebook]:
        notebooks = self._course.store.notebooks(pending.history, pending.received.number)
        return {n: with_outputs(own, graded.outputs.get("", {})) for n, own in notebooks.items()}

    def _tasks(
        self, pending: Pending, graded: Graded, executed: Mapping[str, Notebook]
    ) -> tuple[TaskResult, ...]:
        if graded.fault:
            return tuple(scoring.fault(plan.task, graded.fault) for plan in pending.job.tasks)
        return graded.tasks


class OrdinaryWork(Work):
    def __init__(self, course: Course, order: Order, assignment: str) -> None:
        super().__init__(course, order, course.sources.cell_timeout)
        self.keys = {WHOLE: course.sources.key(assignment)}
        _, self.max_score, self.manual_points = score_ordinary(
            course.sources.restored(assignment, {})
        )

    def _first_limits(self) -> dict[str, float]:
        return {"timeout": self._course.sources.cell_timeout or Limits.seconds}

    def _has_todays_stakes(self, result: SubmissionResult, id: str) -> bool:
        return result.max_score == self.max_score

    def _job(
        self, history: History, number: int, tasks: Collection[str]
    ) -> tuple[Job, tuple[str, ...]]:
        sources, store = self._course.sources, self._course.store
        notebooks = sources.restored(history.assignment, store.notebooks(history, number))
        files = sources.support_files(history.assignment, store.files(history, number))
        return replace(self._blank_job, notebooks=notebooks, files=read_files(files)), ()

    def _executed(self, pending: Pending, graded: Graded) -> dict[str, Notebook]:
        notebooks = pending.job.notebooks.items()
        return {name: with_outputs(own, graded.outputs.get(name, {})) for name, own in notebooks}

    def _tasks(
        self, pending: Pending, graded: Graded, executed: Mapping[str, Notebook]
    ) -> tuple[TaskResult, ...]:
        return () if graded.fault else score_ordinary(executed)[0]
