"""The sample class that `autograder demo` grades, from the demo.toml of a public assignment."""

import tomllib
from pathlib import Path

import nbformat

from autograder import bundled
from autograder.assignments.catalog import Catalog
from autograder.assignments.plans import plan_assignment
from autograder.authoring.samples import answered
from autograder.course.settings import SETTINGS_FILE
from autograder.errors import InputError
from autograder.files import write_atomically
from autograder.submissions.layouts import TIMESTAMP


def write_sample_class(inbox: Path, course: Path) -> None:
    """The class goes into nbgrader's `<student>/<assignment>/` tree, and its dates to `course`."""
    if not bundled.demos():
        raise InputError("This copy of the package has no demo. A students' bundle leaves it out.")
    id, path = min(bundled.demos().items())
    demo, plan = tomllib.loads(path.read_text()), plan_assignment(Catalog.read().find(id))
    for attempt in demo["attempt"]:
        folder = inbox / attempt["student"] / id
        text = nbformat.writes(answered(plan, attempt.get("answers", {})))
        write_atomically(
            folder / attempt.get("file", f"{id}.ipynb"), text[: attempt.get("cut_after")]
        )
        write_atomically(folder / TIMESTAMP, attempt.get("time", demo["on_time"]))
    if not (course / SETTINGS_FILE).exists():
        write_atomically(course / SETTINGS_FILE, demo["settings"])
