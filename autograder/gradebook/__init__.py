"""The course directory: nbgrader's folders and gradebook, stored results, and exports."""

from autograder.gradebook.course import Course
from autograder.gradebook.exports import Exported, export
from autograder.gradebook.exports.gradescope import gradescope_zip
from autograder.gradebook.ordinary import score_ordinary

__all__ = ["Course", "Exported", "export", "gradescope_zip", "score_ordinary"]
