"""Scores on their way out: a plain CSV file, or Canvas's or Moodle's own file filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from autograder.course.final import NOT_SUBMITTED, Final
from autograder.errors import InputError
from autograder.files import write_atomically
from autograder.lms import canvas, feedback, moodle
from autograder.lms.roster import with_roster
from autograder.lms.sheets import Filled, fill
from autograder.lms.spreadsheet import as_csv, as_number, as_text
from autograder.text import printable

_SHEETS = {"canvas": canvas.sheet, "moodle": moodle.sheet}
_CSV_COLUMNS = (
    "assignment,student,name,email,lms_id,status,score,max_score,raw_score,late_penalty,"
    "submitted_at,due,note"
)


@dataclass(frozen=True)
class Exported:
    """The four lists hold one line each, which is safe to print."""

    text: str
    path: Path | None
    """Where `text` was written, if anywhere."""
    scores: int
    """How many it holds, or how many pages of feedback."""
    unmatched: tuple[str, ...] = ()
    """Students who have a score, but no row of their own in the LMS's file."""
    held_back: tuple[str, ...] = ()
    """Submissions that were refused or wait for review. No score is written for them."""
    not_submitted: tuple[str, ...] = ()
    """Students, or rows of the LMS's file, for whom there is no submission."""
    warnings: tuple[str, ...] = ()
    headings: Mapping[str, str] = field(default_factory=dict)
    """By assignment, the column that was filled in."""


def export(
    finals: list[Final],
    format: str,
    out: Path | None = None,
    template: Path | None = None,
    assignment: str | None = None,
    roster: Path | None = None,
    column: str | None = None,
    remembered: Mapping[str, str] | None = None,
) -> Exported:
    """`column` is the heading to fill in, for a template in which that isn't evident.

    `remembered` has the headings that were named before, by assignment.
    """
    if format not in (formats := ["csv", *_SHEETS, *feedback.FORMATS]):
        raise InputError(f"There is no format {format!r}. Choose from: {', '.join(formats)}.")
    if format in ("csv", "canvas-feedback") and (template or column):
        raise InputError("A template and its column are for the canvas and moodle formats.")
    if format in feedback.FORMATS and not out:
        raise InputError("Feedback is a ZIP file. Name it with --out.")
    warnings: tuple[str, ...] = ()
    finals = _chosen(finals, assignment)
    if roster:
        finals, warnings = with_roster(finals, roster)
    handed_in = [final for final in finals if final.status != NOT_SUBMITTED]
    headings, archive = {}, None
    if format == "csv":
        filled = _plain(finals)
    elif format in feedback.FORMATS:
        sheet = moodle.sheet(template, handed_in, column, remembered) if template else None
        archive, filled = feedback.archive(format, handed_in, sheet)
    else:
        sheet = _SHEETS[format](template, handed_in, column, remembered)
        filled = fill(sheet, handed_in)
        headings = {name: sheet.table.header[own.index] for name, own in sheet.columns.items()}
    if out:
        try:
            write_atomically(out, archive or filled.text)
        except OSError as error:
            raise InputError(f"Cannot write {out}: {error.strerror}.") from error
    noted = [final for final in handed_in if final.note or final.score is None]
    return Exported(
        text=filled.text,
        path=out,
        scores=filled.scores,
        unmatched=_lines(filled.unmatched),
        held_back=_lines([f"{s.label}: {s.note}" for s in noted if s.score is None]),
        not_submitted=_lines(filled.not_submitted),
        warnings=_lines(
            [*warnings, *filled.warnings]
            + [f"{s.label}: {s.note}" for s in noted if s.score is not None]
        ),
        headings=headings,
    )


def _chosen(finals: list[Final], assignment: str | None) -> list[Final]:
    graded = {final.assignment for final in finals if final.status != NOT_SUBMITTED} - {""}
    if not graded:
        raise InputError("Nothing has been graded in this course yet.")
    if assignment and assignment not in graded:
        raise InputError(
            f"Nothing has been graded for {assignment!r}. "
            f"There are grades for: {', '.join(sorted(graded))}."
        )
    names = {assignment} if assignment else graded
    return [final for final in finals if final.assignment in names]


def _plain(finals: list[Final]) -> Filled:
    def moment(time: datetime | None) -> str:
        return time.astimezone(UTC).isoformat() if time else ""

    rows = [
        [
            *(s.assignment, s.student, s.name, s.email, s.lms_id or s.lms_user_id, s.status),
            *map(as_number, (s.score, s.max_score, s.raw_score, s.late_penalty)),
            *(moment(s.lateness.submitted_at), moment(s.deadline.own_due), s.note),
        ]
        for s in finals
    ]
    return Filled(
        text=as_csv(map(as_text, row) for row in [_CSV_COLUMNS.split(","), *rows]),
        scores=sum(final.score is not None for final in finals),
        not_submitted=[s.label for s in finals if s.status == NOT_SUBMITTED],
    )


def _lines(lines: list[str]) -> tuple[str, ...]:
    return tuple(" ".join(printable(line).split()) for line in lines)
