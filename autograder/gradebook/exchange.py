"""What `nbgrader release_feedback` needs in feedback/, for work that came through the exchange."""

import re

from nbgrader import utils

from autograder.course import replaced
from autograder.course.attempts import SECRET
from autograder.course.directory import Course
from autograder.course.final import Final
from autograder.files import write_atomically
from autograder.gradebook.submitted import stamp
from autograder.lms.downloads.layouts import TIMESTAMP
from autograder.trees import digest


def secret_of(course: Course, final: Final) -> bytes:
    """Of the attempt that counts, or else of the student's last one. Empty without an exchange."""
    if not (final.assignment and final.attempts and final.lateness.submitted_at):
        return b""
    key, layout = (final.student, final.assignment), course.layout
    tried = sorted(final.attempts, key=lambda own: (not own.counts, -own.received.number))
    stored = (layout.attempts(*key) / str(own.received.number) / "files" for own in tried)
    # Earlier releases didn't store it with the attempt.
    for path in (folder / SECRET for folder in (*stored, layout.submitted(*key))):
        if path.is_file() and not path.is_symlink() and path.stat().st_size:
            return path.read_bytes()
    return b""


def write_feedback(course: Course, final: Final, page: str, secret: bytes) -> None:
    """A page that `nbgrader generate_feedback` wrote stays until there is something new to say."""
    key, layout = (final.student, final.assignment), course.layout
    is_timed = bool(course.assignments.get(final.assignment))
    if not (is_timed or layout.config.GenerateFeedback.get("force")):
        return  # nbgrader would take ours for its own, and write none.
    (counting,) = (tried.received.attempt for tried in final.attempts if tried.counts)
    # A student fetches a page by their own name for the notebook.
    names = re.findall(r"([^/]+?)\.ipynb(?:, |$)", counting.file) or [final.assignment]
    folder, memo = layout.feedback(*key), layout.memo(*key, "feedback")
    is_current = memo.exists() and memo.read_text() == digest(page, secret)
    beside = {TIMESTAMP: stamp(utils.parse_utc(final.lateness.submitted_at)), SECRET: secret}
    pages = {f"{name}.html": page.encode(errors="replace") for name in names}
    for name, content in (beside | pages).items():
        if not (is_current and (folder / name).exists()):
            replaced.replace(layout.root, folder / name, content)
            (folder / name).chmod(0o644)  # The exchange's copy keeps the mode.
    if not is_current:
        write_atomically(memo, digest(page, secret))
