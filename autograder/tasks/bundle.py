"""What students get: some assignments, and an installable package with nothing of the others."""

import json
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

import autograder
from autograder import bundled
from autograder.errors import InputError, requirements_of
from autograder.files import write_atomically
from autograder.notebooks.records import Notebook
from autograder.tasks.build import leaks, students_files
from autograder.tasks.catalog import Catalog, Folder
from autograder.tasks.notebooks import published_handout
from autograder.trees import files_in, read_files, zipped

Released = Sequence[tuple[Folder, Notebook]]
"""Assignments, each with its notebook as students get it."""

_PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "inside-fit"
version = "{version}"
requires-python = ">=3.11"
dependencies = {dependencies}
scripts = {{ autograder = "autograder.cli:main" }}

[project.optional-dependencies]
{extras}

[tool.hatch.build.targets.wheel.force-include]
"{code}" = "autograder"
"""
_README = """\
Inside fit(): the assignments. You need Python 3.11 or later. The first time, run in this folder:

    python -m venv .venv
    source .venv/bin/activate        (Windows: .venv\\Scripts\\activate)
    pip install ./package

Then open the notebooks with `jupyter lab notebooks`. In later weeks, activate the same environment:
you don't have to install again. Keep each notebook in its folder, with the files beside it.
In Colab, install ./colab instead of ./package: it is the same, but leaves Colab's Jupyter alone.

Run a notebook's check cells as you go, or all at once with `autograder check NOTEBOOK`.
Hand in the .ipynb file: on your course's page, or with `autograder submit NOTEBOOK --to LINK`.
"""


def start(folder: Path) -> list[tuple[Path, bool]]:
    """Write the files that are missing. Return each notebook's path, and whether it is new."""
    outcomes = []
    try:
        for name, original in files_in(bundled.EXERCISES).items():
            path = folder / name
            new = not (path.exists() or path.is_symlink())
            if new:
                write_atomically(path, original.read_bytes())
            if original == bundled.exercise(original.parent.name):
                outcomes.append((path, new))
    except OSError as error:
        raise InputError(f"Can't write the notebooks into {folder}: {error.strerror}.") from None
    return outcomes


def as_published(folders: Sequence[Folder]) -> Released:
    return [(folder, published_handout(folder).notebooks[folder.id]) for folder in folders]


def chosen(catalog: Catalog, ids: Sequence[str], need_solutions: bool) -> list[Folder]:
    """Find the assignments with these ids, or else all."""
    ids = ids or [
        *catalog.problems,
        *(i for i, f in catalog.folders.items() if f.private or not need_solutions),
    ]
    return [catalog.find(id) for id in dict.fromkeys(ids)]


def _under(folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"{folder}/{name}": content for name, content in files.items()}


def _exercises(released: Released) -> dict[str, bytes]:
    own = (_under(folder.id, students_files(folder, notebook)) for folder, notebook in released)
    return {name: content for files in own for name, content in files.items()}


def _pyproject(released: Released, extras: Sequence[str], code: str) -> bytes:
    """Describe a package that needs these extras, and all that the released assignments need."""
    own = metadata.metadata("inside-fit")
    needs = {need for need in own.get_all("Requires-Dist", []) if "extra ==" not in need}
    needs.update(need for extra in extras for need in requirements_of(extra))
    for folder, _ in released:
        needs.update(name for task in folder.assignment.tasks for name in task.adapter.packages)
        pins = folder.assignment.requires.items()
        needs.update(f"{name}=={version}.*" if version else name for name, version in pins)
    offered = (
        f"{extra} = {json.dumps(requirements_of(extra))}"
        for extra in own.get_all("Provides-Extra", [])
    )
    return _PYPROJECT.format(
        version=own["Version"],
        dependencies=json.dumps(sorted(needs)),
        extras="\n".join(offered),
        code=code,
    ).encode()


def package(released: Released) -> dict[str, bytes]:
    """Copy the installed package, so that no checkout is needed, with only these assignments.

    It brings TensorFlow and JupyterLab, so that a student installs once for the whole course.
    """
    engine = {
        name: path
        for name, path in files_in(Path(autograder.__file__).parent).items()
        if not name.startswith(("bundled/book/", "bundled/exercises/", "bundled/solutions/"))
    }
    return {
        "pyproject.toml": _pyproject(released, ("tensorflow", "nbgrader"), "autograder"),
        **_under("autograder", read_files(engine)),
        **_under("autograder/bundled/exercises", _exercises(released)),
    }


def bundle_of(released: Released) -> bytes:
    leaked = [leak for folder, _ in released if folder.private for leak in leaks(folder, {})]
    if leaked:
        raise InputError(" ".join(leaked))
    files = {
        "README.txt": _README.encode(),
        "colab/pyproject.toml": _pyproject(released, ("tensorflow",), "../package/autograder"),
    }
    files |= _under("package", package(released)) | _under("notebooks", _exercises(released))
    return zipped(dict(sorted(_under("inside-fit", files).items())))


def write_bundle(out: Path, released: Released) -> None:
    content = bundle_of(released)
    try:
        write_atomically(out, content)
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from None
