"""From what an instructor passes to one submission per student and assignment."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from autograder.errors import InputError
from autograder.intake.attempts import Attempt, choose, is_blank, listed
from autograder.intake.inspection import inspect
from autograder.intake.layouts import TIMESTAMP, Layout, is_named_notebook
from autograder.intake.listing import list_source
from autograder.intake.recognition import Recogniser
from autograder.intake.records import Found, Handout, Submission

_MOST_NAMED = 5


@dataclass
class _Pile:
    """One student's files for one assignment."""

    good: list[Attempt] = field(default_factory=list)
    other: list[Attempt] = field(default_factory=list)


def find_submissions(
    source: Path, handouts: Sequence[Handout], workspace: Path, only: str | None = None
) -> Found:
    """Archives are unpacked under `workspace`, which must outlive the submissions' paths."""
    by_id = {handout.assignment: handout for handout in handouts}
    if only is not None and only not in by_id:
        raise InputError(f"There is no assignment {only!r}. Choose from: {', '.join(by_id)}.")
    source = _folder_of_submissions(Path(os.path.abspath(source)))
    layout, recogniser = Layout(handouts), Recogniser(handouts)
    by_student = defaultdict(list)
    for hand_in in layout.hand_ins(source, list_source(source, Path(workspace))):
        filed_under = hand_in.label.assignment
        if only is None or filed_under in ("", only):
            attempt = inspect(hand_in, recogniser, filed_under or only or "")
            by_student[hand_in.label.student.id].append(attempt)
    sorter = _Sorter(by_id, recogniser, only, [a for own in by_student.values() for a in own])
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


class _Sorter:
    """Puts each of a student's files with an assignment."""

    def __init__(
        self,
        handouts: Mapping[str, Handout],
        recogniser: Recogniser,
        only: str | None,
        everything: Sequence[Attempt],
    ) -> None:
        self.skipped: list[str] = []
        self._handouts, self._recogniser, self._only = handouts, recogniser, only
        self._is_one_file = len(everything) == 1
        students = defaultdict(set)
        for attempt in everything:
            if attempt.match:
                hand_in = attempt.hand_in
                students[hand_in.batch].add((hand_in.label.student.id, attempt.match.assignment))
        self._usual = {}
        for batch, pairs in students.items():
            assignment, count = Counter(name for _, name in pairs).most_common(1)[0]
            if 2 * count > len(pairs):
                self._usual[batch] = assignment

    def piles(self, attempts: Sequence[Attempt]) -> dict[str, _Pile]:
        piles: dict[str, _Pile] = defaultdict(_Pile)
        strays = []
        for attempt in attempts:
            if (match := attempt.match) is None:
                continue
            handout = self._handouts[match.assignment]
            if attempt.hand_in.unnamed and is_blank(attempt, handout, match.notebook):
                self.skipped.append(f"{attempt.shown} is a blank handout, and names no student.")
            elif (attempt.hand_in.label.assignment or self._only) in (None, match.assignment):
                piles[match.assignment].good.append(self._noting_if_unusual(attempt))
            else:
                strays.append(attempt)
        graded = sorted(piles)
        unplaced = []
        for attempt in attempts:
            if attempt.match is None:
                if assignment := self._place(attempt, graded):
                    piles[assignment].other.append(attempt)
                else:
                    unplaced.append(attempt)
        for attempt in strays:
            self._place_stray(attempt, piles, graded)
        if unplaced and not piles and (not strays or any(a.damaged for a in unplaced)):
            piles[self._best_guess(unplaced[0])] = _Pile()
        for attempt in unplaced:
            if attempt.damaged and len(piles) > 1:
                attempt = replace(attempt, damaged=False)
            for pile in piles.values():
                pile.other.append(attempt)
        return {name: pile for name, pile in piles.items() if self._only in (None, name)}

    def _place(self, attempt: Attempt, graded: Sequence[str]) -> str:
        if filed_under := attempt.hand_in.label.assignment:
            return filed_under
        if not attempt.damaged and graded:
            return ""
        if named := self._recogniser.by_name("/".join(attempt.hand_in.inner)):
            return named
        return next(iter(attempt.traces_of)) if len(attempt.traces_of) == 1 else ""

    def _best_guess(self, attempt: Attempt) -> str:
        sole = next(iter(self._handouts)) if len(self._handouts) == 1 else ""
        return self._only or self._usual.get(attempt.hand_in.batch) or sole

    def _place_stray(
        self, attempt: Attempt, piles: dict[str, _Pile], graded: Sequence[str]
    ) -> None:
        """The notebook of one assignment, where that of another was expected."""
        assert attempt.match is not None
        actual, filed_under = attempt.match.assignment, attempt.hand_in.label.assignment
        expected = filed_under or self._only or ""
        problem = f"{attempt.shown} is the notebook of {actual}, not of {expected}."
        meant = self._usual.get(attempt.hand_in.batch) == expected or self._is_one_file
        if filed_under or meant:
            piles[expected].other.append(replace(attempt, match=None, problem=problem))
        elif expected not in graded:
            self.skipped.append(problem)
        if expected not in graded and actual not in graded:
            warning = f"{attempt.shown} was handed in for {expected}, but holds {actual}."
            piles[actual].good.append(replace(attempt, warnings=(*attempt.warnings, warning)))

    def _noting_if_unusual(self, attempt: Attempt) -> Attempt:
        hand_in, notes = attempt.hand_in, []
        usual = self._usual.get(hand_in.batch)
        if (
            hand_in.label.student.lms_id
            and attempt.match
            and usual not in (None, attempt.match.assignment)
        ):
            notes.append(f"{attempt.shown} came in a download that is mostly of {usual}.")
        if hand_in.unnamed:
            notes.append(
                f"{attempt.shown} does not name its student. Rename it to <student>.ipynb."
            )
        return replace(attempt, warnings=(*attempt.warnings, *notes))


def _submission(assignment: str, pile: _Pile, handout: Handout | None) -> Submission:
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
    return attempt.damaged or bool(entry.problem) or is_named_notebook(entry.parts[-1])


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
