"""Bringing the gradebook and results/ into line with the attempts, and telling of each change."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace

from nbgrader import api
from sqlalchemy.orm import Session, selectinload

from autograder.course import replaced
from autograder.course.counting import Choice, choose
from autograder.course.final import Final, Marks, ToDo, final_score
from autograder.course.history import History, Shown
from autograder.course.layout import Layout
from autograder.course.names import from_lms
from autograder.course.settings import Settings
from autograder.course.store import Store
from autograder.files import write_if_changed
from autograder.gradebook import grades
from autograder.gradebook.deadlines import Deadlines
from autograder.gradebook.sources import Sources
from autograder.gradebook.students import as_member
from autograder.gradebook.submitted import write_submitted
from autograder.results import Status, TaskResult, to_json

Key = tuple[str, str]
"""A student and an assignment."""


def names_of(final: Final) -> set[str]:
    """All that an extension may call a student."""
    in_download = final.lms_id and from_lms(final.name_in_download, final.lms_id).id
    ids = (final.student, final.lms_id, final.lms_user_id, in_download)
    return {name.casefold() for name in (*ids, final.name, final.name_in_download) if name}


class Scoring:
    """One pass, in one transaction. `commit_files` must follow the transaction."""

    def __init__(
        self, session: Session, layout: Layout, settings: Settings, store: Store, sources: Sources
    ) -> None:
        self._session, self._layout, self._settings = session, layout, settings
        self._store, self._sources = store, sources
        self._deadlines = Deadlines(layout, settings)
        self._done: list[tuple[History, Shown, Shown, Final]] = []
        self._is_whole = False
        self._assignments = {row.name: row for row in session.query(api.Assignment)}
        for assignment in self._assignments.values():
            self._deadlines.apply_due_date(assignment)

    def everyone(self) -> list[Final]:
        """For every assignment, and every student whom the gradebook or an attempt knows."""
        self._is_whole = True
        keys = set(self._store.keys())
        entries = {(e.student_id, e.assignment.name): e for e in self._entries()}
        students = {row.id for row in self._session.query(api.Student)} | {s for s, _ in keys}
        finals = {
            key: self.one(key, entries.get(key))
            for assignment in sorted({*self._assignments, *(name for _, name in keys)})
            for key in ((student, assignment) for student in sorted(students))
            if assignment or key in keys
        }
        return list(_with_unmatched(finals))

    def some(self, keys: Collection[Key], restore: bool) -> list[Final]:
        row = api.SubmittedAssignment
        entries = self._entries(
            row.student_id.in_({student for student, _ in keys}),
            row.assignment.has(api.Assignment.name.in_({assignment for _, assignment in keys})),
        )
        found = {(entry.student_id, entry.assignment.name): entry for entry in entries}
        return [self.one(key, found.get(key), restore) for key in dict.fromkeys(keys)]

    def _entries(self, *conditions: object) -> list[api.SubmittedAssignment]:
        notebooks, row = selectinload(api.SubmittedAssignment.notebooks), api.SubmittedNotebook
        loading = notebooks.selectinload(row.grades), notebooks.selectinload(row.comments)
        return (
            self._session.query(api.SubmittedAssignment).options(*loading).filter(*conditions).all()
        )

    def one(self, key: Key, entry: api.SubmittedAssignment | None, restore: bool = False) -> Final:
        """With `restore`, scores that `nbgrader autograde` has replaced are put back."""
        history = self._store.history(*key)
        blank = self._blank(history, entry)
        before = shown = self._store.shown(history)
        marks = entry and grades.read_marks(entry, _tasks(history, shown))
        choice = None
        if history.attempts:
            if entry and marks and before.score is None and not before.held:
                before = shown = _as_found(shown, entry, marks)
            if marks and not marks.foreign:
                history = self._keep_settlements(history, shown, marks)
            by_hand = marks.staying(_tasks(history, shown)) if marks else None
            choice = choose(history, self._settings.of(key[1]).counts, blank.deadline, by_hand)
            number = choice.received.number
            wanted = replace(shown, attempt=number, grading=len(history.gradings[number]))
            is_lost = entry is None or (restore and marks and marks.foreign)
            if not choice.waiting and key[1] in self._assignments and (wanted != shown or is_lost):
                entry, shown = self._show(history, choice, entry, shown), wanted
                marks = entry and grades.read_marks(entry, _tasks(history, shown))
        final = final_score(blank, history, choice, marks)
        # What only stock nbgrader has ever dealt with is left alone.
        if entry and (history.attempts or key[1] in self._settings.assignments):
            if not (choice and choice.waiting):
                grades.write_lateness(entry, final)
        elif entry:
            stock = {row.name: row.late_submission_penalty for row in entry.notebooks}
            final = replace(final, penalties=stock)
        if history.attempts:
            self._done.append((history, before, shown, final))
        return final

    def _blank(self, history: History, entry: api.SubmittedAssignment | None) -> Final:
        blank = Final(
            history.assignment,
            history.student,
            0.0,
            course=str(self._layout.root),
            name=history.name,
            name_in_download=history.name,
            lms_id=history.lms_id,
        )
        if known := self._session.get(api.Student, history.student):
            member = as_member(known)
            # Canvas's file names have it as one word, such as "leeann".
            is_better = known.first_name and any(r.attempt.canvas_user for r in history.attempts)
            name = member.name if is_better else blank.name or member.name
            blank = replace(blank, name=name, email=member.email, lms_user_id=member.lms_user_id)
        if row := self._assignments.get(history.assignment):
            deadline = self._deadlines.of(history, names_of(blank), row, entry)
            return replace(blank, max_score=row.max_score, deadline=deadline)
        return blank

    def _keep_settlements(self, history: History, shown: Shown, marks: Marks) -> History:
        """A score for a task under review belongs to that attempt, and not to the next one."""
        undecided = {task.id for task in _tasks(history, shown) if task.needs_review}
        scores = {
            m.task: m.score - m.extra for m in marks.cells if m.task in undecided and not m.is_open
        }
        settled = history.decisions.settled
        if not undecided or scores == settled.get(shown.attempt, {}):
            return history
        decisions = replace(history.decisions, settled={**settled, shown.attempt: scores})
        self._store.decide(history, decisions)
        return replace(history, decisions=decisions)

    def _show(
        self, history: History, choice: Choice, entry: api.SubmittedAssignment | None, shown: Shown
    ) -> api.SubmittedAssignment | None:
        chosen, settled = choice.received, history.decisions.settled
        grading = history.grading(chosen.number)
        if grading and entry is None:
            assignment = self._assignments[history.assignment]
            entry = grades.new_entry(self._session, assignment, history.student, history.name)
        if entry is None:
            return None
        manual: dict[str, float | None] = {}
        is_other_work = False
        if chosen.number != shown.attempt:
            manual = dict.fromkeys(settled.get(shown.attempt, {}))
            earlier = [r.attempt.work for r in history.attempts if r.number == shown.attempt]
            is_other_work = earlier != [chosen.attempt.work]
        tasks = grading.result.tasks if grading else ()
        own = settled.get(chosen.number, {})
        manual |= {task.id: own[task.id] for task in tasks if task.needs_review and task.id in own}
        submitted = self._store.notebooks(history, chosen.number)
        notebooks = self._sources.restored(history.assignment, submitted) if grading else {}
        grades.show(self._session, entry, tasks, notebooks, manual, is_other_work)
        return entry

    def commit_files(self) -> Iterator[str]:
        """Yields a line for each settled score that has changed."""
        for history, before, shown, final in self._done:
            if shown.attempt != before.attempt and not history.find(shown.attempt).attempt.refusal:
                files = self._store.files(history, shown.attempt)
                write_submitted(self._layout, history, history.find(shown.attempt), files, final)
            assert final.result
            document = json.dumps(to_json([final.result]), indent=1)
            write_if_changed(self._layout.result(final.student, final.assignment), document)
            after = replace(shown, held=final.score is None)
            if final.score is not None:
                after = replace(after, score=final.score, by_hand=final.marks.by_hand)
                source = (shown.attempt, shown.grading)
                after = replace(after, penalty=final.late_penalty or 0.0, scored_from=source)
            if before.score is not None and (
                after.score != before.score or after.held > before.held
            ):
                # nbgrader would keep a page with the old score.
                for page in self._layout.feedback(final.student, final.assignment).glob("*.html"):
                    replaced.remove(self._layout.root, page)
                yield _change(history, before, after, final)
            elif before.score is not None and before.held > after.held:
                yield f"No longer held back: {final.label} has {before.score:g}, as before."
            if after != self._store.shown(history):
                self._store.note_shown(history, after)
        self._deadlines.remember(for_everyone=self._is_whole)


def _tasks(history: History, shown: Shown) -> tuple[TaskResult, ...]:
    gradings = history.gradings.get(shown.attempt, ())[: shown.grading]
    return gradings[-1].result.tasks if gradings else ()


def _as_found(shown: Shown, entry: api.SubmittedAssignment, marks: Marks) -> Shown:
    """For a score that stock nbgrader or the first release settled, and we never told."""
    if any(mark.is_open and not mark.by_hand for mark in marks.cells):
        return shown
    penalty = sum(row.late_submission_penalty or 0.0 for row in entry.notebooks)
    score = round(sum(mark.score for mark in marks.cells) - penalty, 6)
    source = shown.attempt, shown.grading
    return replace(shown, score=score, by_hand=marks.by_hand, penalty=penalty, scored_from=source)


def _change(history: History, before: Shown, after: Shown, final: Final) -> str:
    start = f"Changed: {final.label} from {before.score:g} to"
    if final.score is None:
        return f"{start} held back. {final.cause}"
    reasons = []
    if after.attempt != before.scored_from[0]:
        file = history.find(after.attempt).attempt.file
        reasons.append(f"attempt {after.attempt} ({file}) counts now, since {final.why}")
    else:
        newer = history.gradings[after.attempt][before.scored_from[1] :]
        if why := next((grading.reason for grading in reversed(newer) if grading.reason), ""):
            reasons.append(f"it was graded again, since {why}")
    if after.by_hand != before.by_hand:
        reasons.append(f"grades by hand add {after.by_hand:g} (before: {before.by_hand:g})")
    if after.penalty != before.penalty:
        reasons.append(f"the late penalty is {after.penalty:g} (before: {before.penalty:g})")
    text = "; ".join(reasons) or "the automatic scores in the gradebook were replaced"
    return f"{start} {final.score:g}: {text}."


def _with_unmatched(finals: dict[Key, Final]) -> Iterator[Final]:
    """A file that matched no assignment may be any missing one, until later work is found."""
    in_use = {final.assignment for final in finals.values() if final.marks.cells}
    found: dict[str, list[Final]] = {}
    for final in finals.values():
        found.setdefault(final.student, []).append(final)
    for (student, assignment), final in finals.items():
        stray = finals.get((student, ""))
        times = [tried.received.found_at for own in found[student] for tried in own.attempts]
        if stray is None or stray.attempts[-1].received.found_at < max(times):
            if assignment:
                yield final
        elif assignment and final.marks.cells:
            note = ToDo("This student also handed in a file that matched no assignment.")
            yield replace(final, to_do=(*final.to_do, note))
        elif assignment in in_use and not final.attempts:
            yield replace(final, status=Status.REFUSED, to_do=stray.to_do)
        else:
            yield final
