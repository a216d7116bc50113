"""Due dates and extensions, between course.toml and the gradebook.

What course.toml doesn't set is left as nbgrader has it, so dates from formgrader count too.
"""

import json
from collections.abc import Collection
from datetime import UTC
from functools import partial

from nbgrader import api, preprocessors, utils

from autograder.course.history import History
from autograder.course.lateness import Deadline
from autograder.course.layout import QUIET, Layout
from autograder.course.settings import Settings
from autograder.files import write_if_changed


class Deadlines:
    def __init__(self, layout: Layout, settings: Settings) -> None:
        self._settings = settings
        # What course.toml set last time, to tell a line that was deleted from one never written.
        self._memo = layout.bookkeeping / "deadlines.json"
        self._applied = json.loads(self._memo.read_bytes()) if self._memo.exists() else {}
        penalties = preprocessors.AssignLatePenalties(config=layout.config, log=QUIET)
        self._stock = penalties.plugin_class(parent=penalties, log=QUIET)

    def apply_due_date(self, assignment: api.Assignment) -> None:
        due = self._settings.of(assignment.name).due
        if due or self._applied.get(assignment.name, {}).get("due"):
            assignment.duedate = utils.parse_utc(due)

    def of(
        self,
        history: History,
        names: Collection[str],
        assignment: api.Assignment,
        entry: api.SubmittedAssignment | None,
    ) -> Deadline:
        """`names` are all that an extension may call the student, in lower case."""
        rules = self._settings.of(assignment.name)
        extension = rules.extension_of(names, history.decisions.extension)
        withdrawn = set(self._applied.get(assignment.name, {}).get("extensions", [])) & set(names)
        if extension is None and entry and not withdrawn:
            extension = entry.extension
        due = assignment.duedate and assignment.duedate.replace(tzinfo=UTC)
        stock = partial(self._stock.late_submission_penalty, history.student)
        return Deadline(due, extension, rules.late_penalty_per_day, stock)

    def remember(self, for_everyone: bool) -> None:
        """Call once the deadlines are committed.

        An extension that was taken out is remembered until every student's has been looked at.
        """
        applied = {}
        for name in sorted({*self._settings.assignments, *self._applied}):
            rules = self._settings.of(name)
            earlier = [] if for_everyone else self._applied.get(name, {}).get("extensions", [])
            extensions = {*earlier, *(student.casefold() for student in rules.extensions)}
            applied[name] = {"due": rules.due is not None, "extensions": sorted(extensions)}
        write_if_changed(self._memo, json.dumps(applied))
