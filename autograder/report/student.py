"""The page that one student gets for one submission."""

import statistics

from autograder.report.pages import render
from autograder.results import SubmissionResult


def student_report(result: SubmissionResult) -> str:
    """Self-contained HTML. It shows neither `private_detail` nor the seed."""
    return render("student.html", result=result, median=statistics.median)
