"""Each student's score as it stands in the gradebook, or why there is none to give out."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from nbgrader import api
from sqlalchemy.orm import Session

from autograder.course.gradebook import grades
from autograder.gradebook.stored import StoredResults
from autograder.results import Status, SubmissionResult

NOT_SUBMITTED = "not_submitted"


@dataclass(frozen=True)
class Standing:
    assignment: str
    student: str
    max_score: float
    status: str = NOT_SUBMITTED
    """Or one of `Status`."""
    raw_score: float | None = None
    """With manual grades and extra credit. None unless the status is `graded`."""
    late_penalty: float | None = None
    note: str = ""
    """Why there is no score, or why the score may yet change."""
    name: str = ""
    email: str = ""
    lms_id: str = ""
    """From the download of this assignment. Moodle's differ from one assignment to the next."""
    lms_user_id: str = ""
    """From nbgrader's own list of students."""
    submitted_at: datetime | None = None
    due: datetime | None = None
    """Both times are in UTC, without a zone, as nbgrader has them."""
    extension: timedelta | None = None

    @property
    def label(self) -> str:
        return f"{self.student} ({self.assignment})"

    @property
    def score(self) -> float | None:
        if self.raw_score is None:
            return None
        return max(0.0, round(self.raw_score - (self.late_penalty or 0.0), 6))


def standings(session: Session, stored: StoredResults) -> list[Standing]:
    """For every assignment and every student whom the gradebook or a stored result knows."""
    students = {student.id: student for student in session.query(api.Student)}
    refused = {result.student for result in stored if result.status == Status.REFUSED}
    found = []
    for assignment in session.query(api.Assignment).order_by(api.Assignment.name):
        entries = {entry.student_id: entry for entry in assignment.submissions}
        for student in sorted(students.keys() | refused):
            standing = Standing(
                assignment.name, student, assignment.max_score, due=assignment.duedate
            )
            if known := students.get(student):
                name = " ".join(filter(None, [known.first_name, known.last_name]))
                email, lms_user_id = known.email or "", known.lms_user_id or ""
                standing = replace(standing, name=name, email=email, lms_user_id=lms_user_id)
            entry, result = entries.get(student), stored.get(student, assignment.name)
            if entries and not (entry or result):
                result = stored.get(student, "")
            found.append(_judge(standing, entry, result, stored))
    return found


def _judge(
    standing: Standing,
    entry: api.SubmittedAssignment | None,
    result: SubmissionResult | None,
    stored: StoredResults,
) -> Standing:
    if result:
        standing = replace(standing, name=result.name or standing.name, lms_id=result.lms_id)
    if entry:
        standing = replace(standing, submitted_at=entry.timestamp, extension=entry.extension)
    if stored.is_unfinished(standing.student, standing.assignment):
        note = "Grading was interrupted. Run it again."
        return replace(standing, status=Status.NEEDS_REVIEW, note=note)
    if result and result.status == Status.REFUSED and grades.agrees(entry, result):
        return replace(standing, status=Status.REFUSED, note=result.message)
    if entry is None:
        if result:
            note = "The gradebook no longer has this submission. Grade it again."
            return replace(standing, status=Status.NEEDS_REVIEW, note=note)
        return standing
    waiting = [grade for grade in grades.grades_of(entry) if grades.is_open(grade)]
    if tests := sorted(grade.name for grade in waiting if not grades.is_by_hand(grade)):
        cause = result.message if result and result.status == Status.NEEDS_REVIEW else ""
        note = f"Enter a score for {', '.join(tests)} in formgrader. {cause}".strip()
        return replace(standing, status=Status.NEEDS_REVIEW, note=note)
    return replace(
        standing,
        status=Status.GRADED,
        raw_score=entry.score,
        late_penalty=entry.late_submission_penalty,
        note=" ".join(_cautions(entry, result, stored)),
    )


def _cautions(
    entry: api.SubmittedAssignment, result: SubmissionResult | None, stored: StoredResults
) -> list[str]:
    cautions = []
    everything = grades.grades_of(entry)
    if ungraded := sum(grade.cell.max_score for grade in everything if grades.is_open(grade)):
        cautions.append(f"Answers worth {ungraded:g} points have yet to be graded by hand.")
    if any(grade.manual_score is not None and grade.needs_manual_grade for grade in everything):
        cautions.append(
            "A manual grade is flagged in formgrader: it may be for an earlier attempt."
        )
    if result and abs(result.max_score - entry.assignment.max_score) > 1e-6:
        cautions.append("The assignment's points have changed since this was graded.")
    if result and not result.submitted_at:
        if result.marked_late:
            cautions.append(
                "Marked late without a time, so how late is not known. "
                "It counts as one day, or as none with an extension."
            )
        elif entry.timestamp and entry.duedate:
            cautions.append("This attempt has no time, so that of the attempt before it counts.")
    if stored.get(entry.student_id, ""):
        cautions.append("This student also handed in a file that matched no assignment.")
    return cautions
