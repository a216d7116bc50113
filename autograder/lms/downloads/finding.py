"""From what an instructor passes to each student's attempts."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from autograder.course.attempts import NO_TIME, Found, Submission
from autograder.errors import InputError
from autograder.lms.downloads.attempts import attempts_in
from autograder.lms.downloads.inspection import inspect
from autograder.lms.downloads.layouts import Owners
from autograder.lms.downloads.listing import list_source
from autograder.lms.downloads.slots import Earlier
from autograder.lms.downloads.sorting import Sorter
from autograder.notebooks.recognition import Recogniser
from autograder.notebooks.records import Handout


def find_submissions(
    source: Path,
    handouts: Sequence[Handout],
    workspace: Path,
    only: str | None = None,
    earlier: Earlier | None = None,
    *,
    is_upload: bool = False,
) -> Found:
    """Archives are unpacked under `workspace`, which must outlive the submissions' paths.

    `is_upload` applies the smaller limits of one handing-in on the server.
    """
    by_id = {handout.assignment: handout for handout in handouts}
    if only is not None and only not in by_id:
        raise InputError(f"There is no assignment {only!r}. Choose from: {', '.join(by_id)}.")
    source = _folder_of_submissions(Path(os.path.abspath(source)))
    owners, recogniser = Owners(handouts), Recogniser(handouts)
    hand_ins = owners.hand_ins(source, list_source(source, Path(workspace), is_upload))
    by_student = defaultdict(list)
    for hand_in in hand_ins:
        filed_under = hand_in.label.assignment
        if only is None or filed_under in ("", only):
            upload = inspect(hand_in, recogniser, filed_under or only or "", workspace)
            by_student[hand_in.label.student.id].append(upload)
    uploads = list(chain(*by_student.values()))
    sorter = Sorter(by_id, recogniser, only, hand_ins, uploads, earlier or {})
    timed = {u.match.assignment for u in uploads if u.match and u.submitted_at}
    submissions: list[Submission] = []
    for student in sorted(by_student):
        explained = any(upload.time_is_unreadable for upload in by_student[student])
        for assignment, pile in sorted(sorter.piles(by_student[student]).items()):
            found = attempts_in(pile, assignment, by_id.get(assignment))
            submissions += (
                map(_noting_no_time, found) if assignment in timed and not explained else found
            )
    skipped = [f"{f.shown} {f.problem or 'belongs to no student'}." for f in owners.ownerless]
    return Found(submissions, skipped + sorter.skipped)


def _folder_of_submissions(source: Path) -> Path:
    if os.path.isdir(source / "submitted"):
        return source / "submitted"
    if os.path.isdir(source / "source") and os.path.isdir(source / "release"):
        raise InputError(f"{source} is a course directory with no submitted/ folder.")
    return source


def _noting_no_time(submission: Submission) -> Submission:
    attempt = submission.attempt
    if attempt.submitted_at or attempt.refusal:
        return submission
    warnings = (*attempt.warnings, f"{NO_TIME} this submission has no timestamp.")
    return replace(submission, attempt=replace(attempt, warnings=warnings))
