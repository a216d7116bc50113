"""The exporter behind `nbgrader export`. Courses' configuration files name it: it must stay."""

from pathlib import Path

from nbgrader import api
from nbgrader.plugins import ExportPlugin

from autograder.course.gradebook.database import transaction
from autograder.course.lateness import Deadlines
from autograder.course.layout import Layout
from autograder.course.settings import read_settings
from autograder.exports.spreadsheet import as_csv, as_text
from autograder.files import write_atomically
from autograder.gradebook.standings import NOT_SUBMITTED, Standing, standings
from autograder.gradebook.stored import StoredResults
from autograder.report import printable

_COLUMNS = (
    "assignment,duedate,timestamp,student_id,last_name,first_name,email,"
    "raw_score,late_submission_penalty,score,max_score"
)


class Export(ExportPlugin):
    """nbgrader's own rows and columns, with three differences.

    Late penalties follow course.toml and later manual grades, a score that is refused or waits for
    review is blank, and fields are quoted.
    """

    def export(self, gradebook: api.Gradebook) -> None:
        layout = Layout(Path(self.parent.coursedir.root), self.config)
        deadlines = Deadlines(layout, read_settings(layout.root))
        rows = [_COLUMNS.split(",")]
        with transaction(gradebook) as session:
            deadlines.apply_to_course(session)
            for standing in standings(session, StoredResults(layout)):
                student = session.get(api.Student, standing.student)
                if student is not None and self._is_chosen(standing):
                    rows.append(self._row(standing, student))
        deadlines.remember()
        destination = Path(self.to or "grades.csv")
        self.log.info("Exporting grades to %s", destination)
        write_atomically(destination, as_csv(map(as_text, row) for row in rows))

    def _is_chosen(self, standing: Standing) -> bool:
        choices = ((self.assignment, standing.assignment), (self.student, standing.student))
        return all(not chosen or name in map(str, chosen) for chosen, name in choices)

    def _row(self, standing: Standing, student: api.Student) -> list[str]:
        scores = [standing.raw_score, standing.late_penalty, standing.score]
        if standing.status == NOT_SUBMITTED:
            scores = [0.0, 0.0, 0.0]
        elif standing.score is None:
            self.log.warning(
                printable(f"No score for {student.id} in {standing.assignment}: {standing.note}")
            )
        times = [standing.due, standing.submitted_at]
        names = [student.id, student.last_name, student.first_name, student.email]
        row = [standing.assignment, *times, *names, *scores, standing.max_score]
        return ["" if value is None else str(value) for value in row]
