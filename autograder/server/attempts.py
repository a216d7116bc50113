"""What a student may know of one of their attempts: where it stands, and then its result."""

from dataclasses import dataclass, replace
from typing import Any

from autograder.course.counting import settled_tasks
from autograder.course.final import Final
from autograder.course.history import History, Received
from autograder.results import QUEUED, Status, SubmissionResult, for_a_student
from autograder.server.offers import Offer
from autograder.server.queue import Queue, name_of


@dataclass(frozen=True)
class Progress:
    done: bool
    text: str
    place: int = 0

    @property
    def ask_again(self) -> float:
        """Seconds. A long queue that asked often would take time from its own grading."""
        return min(0.5 + self.place / 4, 20)


def progress(offer: Offer, history: History, received: Received, queue: Queue) -> Progress:
    if received.attempt.refusal or history.grading(received.number):
        return Progress(True, "Graded.")
    ticket, place = queue.find(history.student, offer.id, name_of(received))
    if place:
        return Progress(False, f"Waiting. Your place in the queue: {place}.", place)
    if ticket is None:
        return Progress(False, "Waiting to be graded.")
    if not (ticket.tasks and offer.plan):
        return Progress(False, "Running your notebook.")
    titles = {plan.id: plan.task.title for plan in offer.plan.tasks}
    title = titles.get(ticket.tasks[-1], "").replace("`", "")
    return Progress(False, f"Grading task {len(set(ticket.tasks))} of {len(titles)}: {title}")


def result_of(history: History, received: Received, final: Final | None) -> SubmissionResult:
    """This attempt's tasks and score. `final_score` is that of the attempt that counts."""
    attempt, grading = received.attempt, history.grading(received.number)
    tasks = settled_tasks(history, received.number)
    blank = SubmissionResult(history.student, history.assignment, Status.REFUSED, "", (), None, 0)
    result = grading.result if grading else replace(blank, message=attempt.refusal)
    if grading and not result.message:
        known = not any(task.needs_review for task in tasks)
        score = float(sum(task.score for task in tasks)) if known else None
        result = replace(result, status=Status.GRADED if known else result.status, score=score)
    return replace(
        result,
        tasks=tasks,
        warnings=tuple(dict.fromkeys([*attempt.warnings, *result.warnings])),
        name=history.name,
        lms_id=history.lms_id,
        file=attempt.file,
        attempts=tuple(sorted({own.attempt.file for own in history.attempts})),
        submitted_at=attempt.submitted_at,
        marked_late=attempt.marked_late,
        attempt=received.number or None,
        final_score=final.score if final else None,
    )


def document(offer: Offer, history: History, received: Received, final: Final | None) -> Any:
    """That of `grade --json`, without what is for the instructor alone."""
    whole = for_a_student(result_of(history, received, final))
    (own,) = whole["submissions"]
    if not (received.attempt.refusal or history.grading(received.number)):
        own |= {"status": QUEUED, "max_score": offer.plan.max_score if offer.plan else 0.0}
    to_do = final.to_do if final and final.score is not None else ()
    own["notes"] = [item.cause for item in to_do if item.tell_student]
    counting = final.result.attempt if final and final.result else None
    own |= {"receipt": received.receipt, "attempt_that_counts": counting}
    return whole
