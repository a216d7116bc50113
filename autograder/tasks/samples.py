"""Answers and notebooks as students would write them, for the demo, benchmarks and tests."""

import copy
import linecache
import re
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import nbformat

from autograder.files import write_atomically
from autograder.notebooks.records import Notebook, grade_id
from autograder.tasks.plans import AssignmentPlan
from autograder.tasks.solutions import BEGIN, END, SampleAnswer


def answered(plan: AssignmentPlan, answers: Mapping[str, str], solved: bool = True) -> Notebook:
    """Fill the handout with answers, by cell. With `solved`, other tasks get their reference."""
    notebook = copy.deepcopy(plan.release)
    for cell, source in zip(notebook.cells, plan.source.cells, strict=True):
        id = grade_id(cell)
        if id in answers:
            cell.source = textwrap.dedent(answers[id]).strip()
        elif solved and id in plan.handout.defines:
            blocks = re.findall(f"{BEGIN}(.*?){END}", source.source, flags=re.DOTALL)
            cell.source = "\n".join(blocks).strip()
    return notebook


def defined_by(answer: SampleAnswer, name: str) -> Any:
    """Run an author's own sample answer in this process, with source that AutoGraph can find."""
    module = ModuleType(f"{answer.task}_{answer.name}")
    file, sys.modules[module.__name__] = f"<{module.__name__}>", module
    linecache.cache[file] = (0, None, answer.source.splitlines(keepends=True), file)
    exec(compile(answer.source, file, "exec"), vars(module))
    return getattr(module, name)


def hand_in(folder: Path, student: str, assignment: str, content: Notebook | str) -> Path:
    """Write a notebook into nbgrader's `<student>/<assignment>/` tree."""
    path = folder / student / assignment / f"{assignment}.ipynb"
    write_atomically(path, content if isinstance(content, str) else nbformat.writes(content))
    return path
