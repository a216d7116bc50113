"""The students' pages in the ZIP file that an LMS takes back. Its names say whose each one is."""

import re
from collections.abc import Mapping

import nbformat

from autograder.course.final import Final
from autograder.course.names import name_words
from autograder.errors import InputError
from autograder.lms.matching import match_all, moodle_number
from autograder.lms.sheets import Filled, Sheet
from autograder.pages.reports import student_report
from autograder.trees import zipped

FORMATS = ("canvas-feedback", "moodle-feedback")
_PAGE = "feedback.html"
Entry = tuple[str, bytes]


def archive(format: str, finals: list[Final], worksheet: Sheet | None) -> tuple[bytes, Filled]:
    """Moodle's `worksheet` gives the numbers of those whose work didn't come in its download."""
    if len(assignments := sorted({final.assignment for final in finals})) > 1:
        raise InputError(
            f"Feedback is for one assignment. Choose with --assignment: {', '.join(assignments)}."
        )
    numbers = {}
    if worksheet:
        for final, match in zip(finals, match_all(finals, worksheet.people), strict=True):
            # A page is private, so a name alone doesn't say whose it is.
            if len(match.rows) == 1 and not match.remark:
                numbers[final.student] = worksheet.people[match.rows[0]].lms_id
    lms, files, filled = format.partition("-")[0].title(), dict[str, bytes](), Filled()
    for final in finals:
        entry = _for_canvas(final) if lms == "Canvas" else _for_moodle(final, numbers)
        if entry is None:
            filled.unmatched.append(f"{final.label} has no file from {lms}'s download")
        elif not final.is_waiting:
            files[entry[0]] = entry[1]
    if not files:
        advice = " Give the grading worksheet with --template." if lms == "Moodle" else ""
        raise InputError(
            f"No graded submission of {assignments[0]} came from a {lms} download.{advice}"
        )
    filled.scores = len(files)
    return zipped(files), filled


def _for_canvas(final: Final) -> Entry | None:
    """Canvas reads the first two numbers: the user's, and that of a file which they uploaded."""
    attempts = (tried.received.attempt for tried in final.attempts)
    uploads = [attempt for attempt in attempts if attempt.upload and not attempt.slot]
    if not (last := max(uploads, key=lambda attempt: attempt.upload, default=None)):
        return None
    if last.lms_id:
        name = "".join(name_words(last.name))[:60]
        owner = f"{name if name.isalpha() and name != 'anon' else 'student'}_{last.lms_id}"
    elif anonymous := re.search(rf"anon_[A-Za-z0-9]+(?=_{last.upload}_)", last.file):
        owner = anonymous[0]
    else:
        return None
    # The student gets it under the name of their own file, so it must open as that kind of file.
    page, start = student_report(final), f"{owner}_{last.upload}_feedback"
    if ".zip" in last.file.lower().rpartition(f"_{last.upload}_")[2]:
        return f"{start}.zip", zipped({_PAGE: _encoded(page)})
    if last.file.lower().endswith(".ipynb"):
        output = nbformat.v4.new_output("display_data", {"text/html": page})
        cell = nbformat.v4.new_code_cell("# Your feedback", id="feedback", outputs=[output])
        return f"{start}.ipynb", _encoded(nbformat.writes(nbformat.v4.new_notebook(cells=[cell])))
    return f"{start}.html", _encoded(page)


def _for_moodle(final: Final, numbers: Mapping[str, str]) -> Entry | None:
    """Moodle splits at underscores: any name, the participant's or team's number, a plugin."""
    if not (number := moodle_number(final) or numbers.get(final.student)):
        return None
    name = "-".join(name_words(final.name or final.student))[:60] or "student"
    return f"{name}_{number}_assignsubmission_file_{_PAGE}", _encoded(student_report(final))


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
