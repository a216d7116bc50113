"""Which assignment each of a student's files belongs to, readable or not."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from autograder.intake.records import Handout
from autograder.notebooks.recognition import Match, Recogniser
from autograder.submissions.layouts import HandIn
from autograder.submissions.listing import is_zip
from autograder.submissions.uploads import Attempt, is_blank


@dataclass
class Pile:
    """One student's files for one assignment."""

    good: list[Attempt] = field(default_factory=list)
    other: list[Attempt] = field(default_factory=list)


class Sorter:
    def __init__(
        self,
        handouts: Mapping[str, Handout],
        recogniser: Recogniser,
        only: str | None,
        hand_ins: Sequence[HandIn],
        attempts: Iterable[Attempt],
    ) -> None:
        self.skipped: list[str] = []
        self._handouts, self._recogniser, self._only = handouts, recogniser, only
        filed = [hand_in for hand_in in hand_ins if hand_in.label.assignment]
        self._trees = {hand_in.batch for hand_in in filed}
        self._filers = {hand_in.label.student.id for hand_in in filed}
        self._is_one_file = len(hand_ins) == 1
        self._usual = _usual_assignments(attempts)

    def piles(self, attempts: Sequence[Attempt]) -> dict[str, Pile]:
        """By assignment, or under "" where nothing tells which. The attempts are one student's."""
        piles: dict[str, Pile] = defaultdict(Pile)
        matched = self._meant_as_work([(a, a.match) for a in attempts if a.match])
        strays = []
        for attempt, match in matched:
            if (attempt.hand_in.label.assignment or self._only) in (None, match.assignment):
                piles[match.assignment].good.append(self._with_remarks(attempt, match))
            else:
                strays.append((attempt, match))
        graded = set(piles)
        unplaced = []
        for attempt in attempts:
            if attempt.match is None and (assignment := self._place(attempt, graded)):
                piles[assignment].other.append(attempt)
            elif attempt.match is None:
                unplaced.append(attempt)
        for attempt, match in strays:
            self._place_stray(attempt, match.assignment, piles, graded)
        self._place_the_rest(unplaced, piles, has_strays=bool(strays))
        return {name: pile for name, pile in piles.items() if self._only in (None, name)}

    def _meant_as_work(self, matched: list[tuple[Attempt, Match]]) -> list[tuple[Attempt, Match]]:
        """A student who zips the whole course folder has not handed in every assignment anew."""
        assignments = {match.assignment for _, match in matched}
        kept, left = [], []
        for attempt, match in matched:
            hand_in = attempt.hand_in
            expected = self._only or self._usual.get(hand_in.batch)
            extra = len(assignments) > 1 and not hand_in.label.assignment
            extra = extra and match.assignment != expected
            zipped = any(map(is_zip, hand_in.entry.parts[len(hand_in.batch) :]))
            if extra and zipped and hand_in.label.student.lms_id and expected in assignments:
                left.append(
                    f"{attempt.shown} is of {match.assignment}, in an upload for {expected}."
                )
            elif (extra or hand_in.unnamed) and is_blank(
                attempt, self._handouts[match.assignment], match.notebook
            ):
                left.append(f"{attempt.shown} is a blank handout.")
            else:
                kept.append((attempt, match))
        if not kept and len(assignments) > 1:
            return matched
        self.skipped += left
        return kept

    def _place(self, attempt: Attempt, graded: Collection[str]) -> str:
        if filed_under := attempt.hand_in.label.assignment:
            return filed_under
        if (graded and not attempt.damaged) or self._is_in_unknown_folder(attempt):
            return ""
        if named := self._recogniser.by_name("/".join(attempt.hand_in.inner)):
            return named
        return next(iter(attempt.traces_of)) if len(attempt.traces_of) == 1 else ""

    def _is_in_unknown_folder(self, attempt: Attempt) -> bool:
        """In a <student>/<assignment>/ tree, it was handed in for something else."""
        hand_in = attempt.hand_in
        if hand_in.batch not in self._trees or len(hand_in.inner) < 2 or attempt.traces_of:
            return False
        return not is_zip(hand_in.inner[0]) and not self._recogniser.by_name(hand_in.inner[0])

    def _place_stray(
        self, attempt: Attempt, actual: str, piles: dict[str, Pile], graded: Collection[str]
    ) -> None:
        """The notebook of one assignment, where that of another was expected."""
        filed_under = attempt.hand_in.label.assignment
        expected = filed_under or self._only or ""
        problem = f"{attempt.shown} is the notebook of {actual}, not of {expected}."
        if filed_under or self._is_one_file or self._usual.get(attempt.hand_in.batch) == expected:
            piles[expected].other.append(replace(attempt, match=None, problem=problem))
        elif expected not in graded:
            self.skipped.append(problem)
        if expected not in graded and actual not in graded:
            warning = f"{attempt.shown} was handed in for {expected}, but holds {actual}."
            piles[actual].good.append(replace(attempt, warnings=(*attempt.warnings, warning)))

    def _place_the_rest(
        self, unplaced: Sequence[Attempt], piles: dict[str, Pile], has_strays: bool
    ) -> None:
        elsewhere = [attempt for attempt in unplaced if self._is_in_unknown_folder(attempt)]
        loose = [attempt for attempt in unplaced if not self._is_in_unknown_folder(attempt)]
        if loose and not piles:
            hand_in = loose[0].hand_in
            is_known = has_strays or hand_in.label.student.id in self._filers
            if not is_known or any(attempt.damaged for attempt in loose):
                sole = next(iter(self._handouts)) if len(self._handouts) == 1 else ""
                piles[self._only or self._usual.get(hand_in.batch) or sole] = Pile()
        for attempt in loose:
            # One unreadable file of no known assignment does not put them all in doubt.
            shared = replace(attempt, damaged=False) if len(piles) > 1 else attempt
            for pile in piles.values():
                pile.other.append(shared)
        if elsewhere and not piles and self._only is None:
            piles[""].other += elsewhere
        else:
            folders = {
                "/".join(a.hand_in.entry.parts[: 1 - len(a.hand_in.inner)]) for a in elsewhere
            }
            self.skipped += [
                f"{name} is not the folder of an assignment." for name in sorted(folders)
            ]

    def _with_remarks(self, attempt: Attempt, match: Match) -> Attempt:
        hand_in, remarks = attempt.hand_in, []
        usual = self._usual.get(hand_in.batch, match.assignment)
        if hand_in.label.student.lms_id and usual != match.assignment:
            remarks.append(f"{attempt.shown} came in a download that is mostly of {usual}.")
        if hand_in.unnamed:
            remarks.append(f"{attempt.shown} names no student. Rename it to <student>.ipynb.")
        return replace(attempt, warnings=(*attempt.warnings, *remarks))


def _usual_assignments(attempts: Iterable[Attempt]) -> dict[tuple[str, ...], str]:
    """For each batch, the assignment that leads, if most of its students handed that one in."""
    students: dict[tuple[str, ...], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for attempt in attempts:
        if attempt.match:
            hand_in = attempt.hand_in
            students[hand_in.batch][hand_in.label.student.id].add(attempt.match.assignment)
    usual = {}
    for batch, handed_in in students.items():
        counts = Counter(name for names in handed_in.values() for name in names)
        (leader, count), *others = counts.most_common(2)
        if 2 * count > len(handed_in) and all(count > other for _, other in others):
            usual[batch] = leader
    return usual
