"""What students get: the notebooks, and an installable copy of the package with nothing private."""

import io
import json
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import nbformat

import autograder
from autograder import bundled
from autograder.errors import InputError
from autograder.files import write_atomically
from autograder.intake.records import Notebook
from autograder.tasks.catalog import assignments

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

[tool.hatch.build.targets.wheel]
packages = ["autograder"]
"""
_README = """\
Inside fit(): the assignments. You need Python 3.11 or later. In this folder:

    python -m venv .venv
    source .venv/bin/activate        (Windows: .venv\\Scripts\\activate)
    pip install ./package
    jupyter lab notebooks

Run a notebook's check cells as you go, or all at once with `autograder check NOTEBOOK`.
Hand in the .ipynb file.
"""


def start(folder: Path) -> list[tuple[Path, bool]]:
    """Each notebook's path, and whether it was written. One that exists is left as it is."""
    outcomes = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for id in assignments():
            path = folder / id / f"{id}.ipynb"
            if new := not (path.exists() or path.is_symlink()):
                write_atomically(path, bundled.exercise(id).read_bytes())
            outcomes.append((path, new))
    except OSError as error:
        raise InputError(f"Can't write the notebooks into {folder}: {error.strerror}.") from None
    return outcomes


def write_package(folder: Path) -> None:
    """Made from the installed package, so it works without a checkout."""
    package = folder / "autograder"
    left_out = shutil.ignore_patterns(".*", "__pycache__", "solutions", "exercises")
    shutil.copytree(Path(autograder.__file__).parent, package, ignore=left_out)
    for id in assignments():
        copy = package / "bundled" / bundled.exercise(id).relative_to(bundled.EXERCISES.parent)
        write_atomically(copy, bundled.exercise(id).read_bytes())
    needs = [need for need in metadata.requires("inside-fit") or () if "extra ==" not in need]
    text = _PYPROJECT.format(version=metadata.version("inside-fit"), dependencies=json.dumps(needs))
    write_atomically(folder / "pyproject.toml", text)


def write_bundle(out: Path, notebooks: Mapping[str, Notebook]) -> None:
    content = io.BytesIO()
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        write_package(root / "package")
        write_atomically(root / "README.txt", _README)
        for id, notebook in notebooks.items():
            write_atomically(root / "notebooks" / id / f"{id}.ipynb", nbformat.writes(notebook))
        with zipfile.ZipFile(
            content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
        ) as archive:
            for path in sorted(root.rglob("*")):
                archive.write(path, "inside-fit" / path.relative_to(root))
    try:
        write_atomically(out, content.getvalue())
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}.") from None
