"""What makes `nbgrader export` and `nbgrader generate_feedback` give the final score."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
from nbgrader import api, utils
from nbgrader.plugins import ExportPlugin
from nbgrader.preprocessors import NbGraderPreprocessor

from autograder.course.directory import Course
from autograder.course.final import NOT_SUBMITTED, Final
from autograder.course.locks import CourseInUse
from autograder.files import write_atomically
from autograder.lms.spreadsheet import as_csv, as_text
from autograder.notebooks.records import Notebook
from autograder.tasks.catalog import Catalog
from autograder.text import printable
from autograder.workflows.copies import publish, publish_student

_COLUMNS = (
    "assignment,duedate,timestamp,student_id,last_name,first_name,email,"
    "raw_score,late_submission_penalty,score,max_score"
)


def _open(root: str, log: Any) -> Any:
    return Course.open(Path(root), Catalog.read().task_ids(), lambda t: log.warning(printable(t)))


class Export(ExportPlugin):
    """nbgrader's own rows and columns, with three differences.

    Late penalties follow course.toml and later manual grades, a score that is refused or waits for
    review is blank, and fields are quoted.
    """

    def export(self, gradebook: api.Gradebook) -> None:
        students = {row.id: (row.last_name, row.first_name) for row in gradebook.students}
        gradebook.db.remove()  # Or its reading would keep us from writing.
        with _open(self.parent.coursedir.root, self.log) as course:
            finals = filter(self._is_chosen, publish(course))
        rows = [self._row(final, students.get(final.student, ("", ""))) for final in finals]
        destination = Path(self.to or "grades.csv")
        self.log.info("Exporting grades to %s", destination)
        write_atomically(destination, as_csv(map(as_text, r) for r in [_COLUMNS.split(","), *rows]))

    def _is_chosen(self, final: Final) -> bool:
        choices = ((self.assignment, final.assignment), (self.student, final.student))
        return all(name and (not chosen or name in map(str, chosen)) for chosen, name in choices)

    def _row(self, final: Final, names: tuple[str, str]) -> list[str]:
        scores = [final.raw_score, final.late_penalty, final.score]
        if final.status == NOT_SUBMITTED:
            scores = [0.0, 0.0, 0.0]
        elif final.score is None:
            cause = f"No score for {final.student} in {final.assignment}: {final.note}"
            self.log.warning(printable(cause))
        times = map(utils.parse_utc, (final.deadline.due, final.lateness.submitted_at))
        row = [
            final.assignment,
            *times,
            final.student,
            *names,
            final.email,
            *scores,
            final.max_score,
        ]
        return ["" if value is None else str(value) for value in row]


class Refresh(NbGraderPreprocessor):
    """Before a feedback page is written, applies manual grades and course.toml to its penalty."""

    def preprocess(self, nb: Notebook, resources: Any) -> tuple[Notebook, Any]:
        about = resources["nbgrader"]
        key = about["student"], about["assignment"]
        # A command that has the course keeps it up to date itself.
        with suppress(CourseInUse), _open(self.config.CourseDirectory.root, self.log) as course:
            publish_student(course, course.finals([key])[0])
            if (path := course.layout.autograded(*key) / f"{about['notebook']}.ipynb").exists():
                nb = nbformat.read(path, as_version=4)
        return nb, resources
