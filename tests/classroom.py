"""Notebooks, programs and commands for the tests of grading."""

import copy
import json
import re
import subprocess
import sys
import textwrap
from functools import cache

import nbformat

from autograder import bundled
from autograder.authoring.solutions import sample_answers
from autograder.grading.plans import plan_assignment
from autograder.intake.records import Program, Statement
from autograder.results import Pair
from autograder.runners.calibrate import Calibrations, store
from autograder.runners.devices import cpu, describe
from autograder.tasks.catalog import find_assignment, find_task
from autograder.timing.calibration import Calibration
from autograder.timing.interval import MIN_SAMPLES

FIRST, THIRD = "01-measuring", "03-train-on-batch"


@cache
def plan_of(assignment):
    return plan_assignment(find_assignment(assignment), bundled.SOLUTIONS)


def task_plan(task_id):
    return next(p for p in plan_of(find_task(task_id)[0].id).tasks if p.id == task_id)


def program(source):
    """As cell 5 of a notebook, after the usual imports."""
    imports = "import os, sys, time, threading\nimport numpy as np\nimport tensorflow as tf"
    return Program((Statement(imports, 0, 1), Statement(textwrap.dedent(source).strip(), 5, 1)))


def sample(task_id, name):
    answers = sample_answers(find_task(task_id)[0], bundled.SOLUTIONS)
    return next(a.source for a in answers if (a.task, a.name) == (task_id, name))


def notebook(assignment, solved=True, **answers):
    """The handout with the reference answers, except for those given by task id."""
    plan = plan_of(assignment)
    made = copy.deepcopy(plan.handout.notebooks[assignment])
    for cell, source in zip(made.cells, plan.source.cells, strict=True):
        id = cell.metadata.get("nbgrader", {}).get("grade_id")
        if id in answers:
            cell.source = textwrap.dedent(answers[id]).strip()
        elif solved and id in plan.handout.defines:
            cell.source = re.search("### BEGIN SOLUTION(.*)### END", source.source, re.S)[1].strip()
    return made


def hand_in(folder, student, assignment, content):
    path = folder / student / assignment / f"{assignment}.ipynb"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else nbformat.writes(content))
    return path


def steady(speedup):
    return (Pair(speedup, 1.0),) * MIN_SAMPLES


def simulate_calibration(assignment, reference):
    """Stores that the reference has this speedup here. At 1, targets are waived and nothing is
    timed, which keeps scores independent of the machine."""
    calibrations = Calibrations(describe(cpu()).fingerprint, baselines=None)
    for plan in plan_of(assignment).tasks:
        if speed := plan.task.speed:
            simulated = Calibration(speed.sizes[0], steady(1), steady(1), steady(reference))
            store(calibrations.path(plan), simulated)


def command(*arguments, module="autograder"):
    return [sys.executable, "-m", module, *map(str, arguments)]


def run(*arguments, module="autograder", **options):
    line = command(*arguments, module=module)
    return subprocess.run(line, capture_output=True, text=True, timeout=900, **options)


def by_student(done):
    assert done.returncode == 0, done.stderr
    return {entry["student"]: entry for entry in json.loads(done.stdout)["submissions"]}
