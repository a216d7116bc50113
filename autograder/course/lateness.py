"""Due dates, extensions and penalties, from course.toml into the gradebook.

What course.toml doesn't set is left as nbgrader has it, so dates from formgrader count too.
"""

import json
import math
from collections.abc import Mapping
from datetime import timedelta

from nbgrader import api, preprocessors, utils
from sqlalchemy.orm import Session

from autograder.course.layout import QUIET, Layout
from autograder.files import write_atomically
from autograder.gradebook.stored import StoredResults
from autograder.intake.records import AssignmentSettings
from autograder.results import SubmissionResult


class Deadlines:
    def __init__(self, layout: Layout, settings: Mapping[str, AssignmentSettings]) -> None:
        self.settings = dict(settings)
        self._layout = layout
        self._stored = StoredResults(layout)
        # What course.toml set last time, to tell a line that was deleted from one never written.
        self._memo = layout.bookkeeping / "deadlines.json"
        try:
            self._applied = json.loads(self._memo.read_bytes())
        except (FileNotFoundError, ValueError):
            self._applied = {}
        penalties = preprocessors.AssignLatePenalties(config=layout.config, log=QUIET)
        self._stock = penalties.plugin_class(parent=penalties, log=QUIET)

    def apply_to_course(self, session: Session) -> None:
        """Assignments that only stock nbgrader has ever dealt with are left alone."""
        for assignment in session.query(api.Assignment):
            name = assignment.name
            has_results = (self._layout.root / "results" / name).exists()
            if has_results or name in self.settings or name in self._applied:
                self.apply_to_assignment(assignment)
        session.flush()
        session.expire_all()

    def apply_to_assignment(self, assignment: api.Assignment) -> None:
        due = self._rules(assignment).due
        if due or self._applied.get(assignment.name, {}).get("due"):
            assignment.duedate = utils.parse_utc(due)
        for entry in assignment.submissions:
            self.apply_to_submission(entry, self._stored.get(entry.student_id, assignment.name))

    def apply_to_submission(
        self, entry: api.SubmittedAssignment, result: SubmissionResult | None
    ) -> None:
        rules = self._rules(entry.assignment)
        names = {entry.student_id.casefold()}
        names |= {result.lms_id.casefold(), result.name.casefold()} if result else set()
        granted = [time for name, time in rules.extensions.items() if name.casefold() in names]
        extension = max(granted, default=None)
        earlier = self._applied.get(entry.assignment.name, {}).get("extensions", [])
        if extension is not None or names & set(earlier):
            entry.extension = extension
        if entry.assignment.duedate is None:
            entry.extension = None  # nbgrader would add it to None and crash
        late = timedelta(seconds=entry.total_seconds_late)
        days = math.ceil(late / timedelta(days=1))
        if result and result.marked_late and not (result.submitted_at and entry.duedate):
            # All that is known is that it missed the original date, which an extension excuses.
            days = max(days, 0 if extension or entry.extension else 1)
        for notebook in entry.notebooks:
            penalty = None
            if days and rules.late_penalty_per_day:
                penalty = notebook.score * days * rules.late_penalty_per_day
            elif late:
                penalty = self._stock.late_submission_penalty(
                    entry.student_id, notebook.score, late.total_seconds()
                )
            if penalty is not None:
                penalty = min(max(round(penalty, 6), 0.0), notebook.score)
            notebook.late_submission_penalty = penalty

    def remember(self) -> None:
        """Call once the changes are committed."""
        applied = {
            name: {
                "due": rules.due is not None,
                "extensions": sorted(student.casefold() for student in rules.extensions),
            }
            for name, rules in self.settings.items()
        }
        if applied != self._applied:
            write_atomically(self._memo, json.dumps(applied))
            self._applied = applied

    def _rules(self, assignment: api.Assignment) -> AssignmentSettings:
        return self.settings.get(assignment.name, AssignmentSettings())
