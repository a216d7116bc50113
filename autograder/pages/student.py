"""The page that one student gets for one assignment: the final score, and how it came about."""

from autograder.course.final import Final
from autograder.pages.rendering import render


def student_report(final: Final) -> str:
    """Self-contained HTML. It shows neither `private_detail` nor the seed."""
    return render("student.html", final=final, result=final.result)
