"""From what an instructor passes to one submission per student and assignment."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from autograder.errors import InputError
from autograder.intake.records import Found, Handout, Submission
from autograder.notebooks.recognition import Recogniser
from autograder.submissions.inspection import inspect
from autograder.submissions.layouts import TIMESTAMP, Layout
from autograder.submissions.listing import is_named_notebook, list_source
from autograder.submissions.sorting import Pile, Sorter
from autograder.submissions.uploads import Attempt, choose, is_blank, listed

_MOST_NAMED = 5


def find_submissions(
    source: Path, handouts: Sequence[Handout], workspace: Path, only: str | None = None
) -> Found:
    """Archives are unpacked under `workspace`, which must outlive the submissions' paths."""
    by_id = {handout.assignment: handout for handout in handouts}
    if only is not None and only not in by_id:
        raise InputError(f"There is no assignment {only!r}. Choose from: {', '.join(by_id)}.")
    source = _folder_of_submissions(Path(os.path.abspath(source)))
    layout, recogniser = Layout(handouts), Recogniser(handouts)
    hand_ins = layout.hand_ins(source, list_source(source, Path(workspace)))
    by_student = defaultdict(list)
    for hand_in in hand_ins:
        filed_under = hand_in.label.assignment
        if only is None or filed_under in ("", only):
            attempt = inspect(hand_in, recogniser, filed_under or only or "")
            by_student[hand_in.label.student.id].append(attempt)
    sorter = Sorter(by_id, recogniser, only, hand_ins, chain(*by_student.values()))
    submissions = [
        _submission(assignment, pile, by_id.get(assignment))
        for student in sorted(by_student)
        for assignment, pile in sorted(sorter.piles(by_student[student]).items())
    ]
    skipped = [f"{e.shown} {e.problem or 'belongs to no student'}." for e in layout.ownerless]
    return Found(list(_noting_missing_times(submissions)), skipped + sorter.skipped)


def _folder_of_submissions(source: Path) -> Path:
    if os.path.isdir(source / "submitted"):
        return source / "submitted"
    if os.path.isdir(source / "source") and os.path.isdir(source / "release"):
        raise InputError(f"{source} is a course directory with no submitted/ folder.")
    return source


def _submission(assignment: str, pile: Pile, handout: Handout | None) -> Submission:
    tried = [*pile.good, *(attempt for attempt in pile.other if attempt.damaged)]
    student = (pile.good or pile.other)[0].hand_in.label.student
    submission = Submission(
        student=student.id,
        assignment=assignment,
        attempts=tuple(sorted(attempt.shown for attempt in tried)),
        name=student.name,
        lms_id=student.lms_id,
    )
    if handout is None or not pile.good:
        return _refused(submission, pile.other)
    by_notebook = defaultdict(list)
    for attempt in pile.good:
        by_notebook[attempt.match.notebook if attempt.match else ""].append(attempt)
    choices = {name: choose(by_notebook[name], handout, name) for name in sorted(by_notebook)}
    chosen = {name: choice.attempt for name, choice in choices.items()}
    warnings = [w for choice in choices.values() for w in (*choice.attempt.warnings, choice.note)]
    doubts = [choice.doubt for choice in choices.values()]
    missing = [name for name in handout.notebooks if name not in chosen]
    warnings += [f"{name}.ipynb is missing, so it earns nothing." for name in missing]
    remarkable = [a for a in pile.other if a.problem and _deserves_a_word(a)]
    remarkable.sort(key=lambda attempt: not attempt.damaged)
    for attempt in remarkable[:_MOST_NAMED]:
        if attempt.damaged and (missing or _may_be_final(attempt, chosen, handout)):
            doubts.append(f"Graded {listed([*chosen.values()])}, but {attempt.problem}")
        else:
            warnings.append(f"Not graded: {attempt.problem}")
    return replace(
        submission,
        notebooks={name: path for name, a in chosen.items() if (path := a.hand_in.entry.path)},
        extra_files={} if handout.defines else _files_beside([*chosen.values()], pile.other),
        doubt=" ".join(filter(None, doubts)),
        warnings=tuple(dict.fromkeys(filter(None, warnings))),
        file=", ".join(attempt.shown for attempt in chosen.values()),
        submitted_at=max((a.submitted_at for a in chosen.values() if a.submitted_at), default=None),
        marked_late=any(attempt.hand_in.label.late for attempt in chosen.values()),
    )


def _refused(submission: Submission, files: Sequence[Attempt]) -> Submission:
    problems = [attempt for attempt in files if attempt.problem]
    problems.sort(key=lambda attempt: (not attempt.damaged, not _deserves_a_word(attempt)))
    first = (problems or files)[0]
    causes = [attempt.problem for attempt in problems[:3]]
    if not causes:
        folder = first.shown.removesuffix(f"/{TIMESTAMP}")
        causes = [f"{folder} holds no notebook. Checkpoints and backup copies are not graded."]
    return replace(
        submission,
        refusal=" ".join(causes),
        warnings=first.warnings,
        file=first.shown,
        submitted_at=first.submitted_at,
        marked_late=first.hand_in.label.late,
    )


def _deserves_a_word(attempt: Attempt) -> bool:
    entry = attempt.hand_in.entry
    return attempt.damaged or bool(entry.problem) or entry.is_notebook


def _may_be_final(damaged: Attempt, chosen: Mapping[str, Attempt], handout: Handout) -> bool:
    for name, attempt in chosen.items():
        if is_blank(attempt, handout, name):
            return True
        if not damaged.is_before(attempt) and (
            attempt.is_before(damaged) or handout.assignment in damaged.traces_of
        ):
            return True
    return False


def _files_beside(chosen: Sequence[Attempt], others: Sequence[Attempt]) -> dict[str, Path]:
    files: dict[str, Attempt] = {}
    for folder in sorted({attempt.hand_in.inner[:-1] for attempt in chosen}):
        for other in others:
            inner, name = other.hand_in.inner, "/".join(other.hand_in.inner[len(folder) :])
            if inner[: len(folder)] != folder or name == TIMESTAMP or is_named_notebook(name):
                continue
            # A student can choose what follows an LMS's prefix, and ".." is no file's name.
            if name.strip(".") and (name not in files or files[name].is_before(other)):
                files[name] = other
    return {name: path for name, other in files.items() if (path := other.hand_in.entry.path)}


def _noting_missing_times(submissions: Sequence[Submission]) -> Iterator[Submission]:
    timed = {submission.assignment for submission in submissions if submission.submitted_at}
    for submission in submissions:
        explained = submission.refusal or any("Lateness" in w for w in submission.warnings)
        if submission.assignment in timed and not submission.submitted_at and not explained:
            warning = "Lateness is unknown, as this submission has no timestamp."
            submission = replace(submission, warnings=(*submission.warnings, warning))
        yield submission
