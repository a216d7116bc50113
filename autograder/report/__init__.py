"""Terminal, notebook and HTML views of results."""

from autograder.report.classroom import class_report
from autograder.report.student import student_report
from autograder.report.task import TaskView, task_view
from autograder.report.terminal import print_class_table, print_task
from autograder.report.wording import printable

__all__ = [
    "TaskView",
    "class_report",
    "print_class_table",
    "print_task",
    "printable",
    "student_report",
    "task_view",
]
