"""A stranger has only the built site and a package index. For speed, uv often stands in for pip."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from book_site.install import command
from nbformat.v4 import new_code_cell

from autograder.notebooks.records import grade_id
from tests.book.built import SITE, download, shown_command
from tests.classroom import FIRST, sample

pytestmark = pytest.mark.site

WITH_KERAS_2 = "book/03-train-on-batch"
COLAB = ["ipython==7.34.0", "ipykernel==6.17.1", "jupyter-client==7.4.9", "traitlets==5.7.1"]
"""From pip-freeze.txt in the repository googlecolab/backend-info."""
EXPLAIN = """\
model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
model.compile("sgd", "mse")
x, y = np.ones((64, 3), "float32"), np.ones((64, 1), "float32")
print(autograder.explain_fit(model, x, y, epochs=3, budget=3))"""


def uv(*arguments, **options):
    line = [Path(sys.executable).with_name("uv"), "--quiet", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Environment:
    """An empty virtual environment, with a Jupyter kernel."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "venv/bin/python"
        uv("venv", "--seed", "--python", sys.executable, folder / "venv")
        argv = [str(self.python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        (kernel := folder / "kernels/reader").mkdir(parents=True)
        (kernel / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": "reader"}))

    def pip(self, *arguments):
        return uv("pip", *arguments, "--python", self.python, cwd=self.folder)

    def run(self, notebook):
        """The outputs of each code cell. A cell that raises an error fails the test."""
        nbclient.execute(notebook, cwd=str(self.folder), kernel_name="reader", timeout=300)
        return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return Environment(tmp_path)


def assert_that_check_and_explain_fit_work(environment, notebook, address):
    """In the first assignment, up to its first `check`, with a right answer."""
    ids = [grade_id(cell) for cell in notebook.cells]
    notebook.cells[ids.index("honest_timer")].source = sample("honest_timer", "reference")
    notebook.cells[ids.index("check_honest_timer") + 1 :] = [
        new_code_cell(EXPLAIN),
        new_code_cell("print(autograder.__file__)"),
    ]
    *_, checked, explained, home = environment.run(notebook)
    assert checked[-1].data["text/plain"] == "3.0"
    report = "".join(output.get("text", "") for output in explained)
    assert "epoch" in report
    link = re.search(r"Read more: (\S+)", report)[1]
    assert (SITE / link.removeprefix(f"{address}/")).is_file()
    assert home[0].text.startswith(str(environment.folder))


def test_the_landing_pages_command_is_all_that_a_reader_needs(tab, address, empty):
    program, *arguments = shlex.split(shown_command(tab, address))
    assert program == "pip"
    empty.pip(*arguments)

    chapter = nbformat.read(download(tab, address, WITH_KERAS_2, "chapter", empty.folder), 4)
    assert any("import tf_keras" in cell.source for cell in chapter.cells)
    _, *cells = empty.run(chapter)
    outputs = [output for cell in cells for output in cell]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output for output in outputs if output.get("name") == "stderr"]

    empty.pip("uninstall", "inside-fit")  # Now the notebook's own first cell must install it.
    assignment = download(tab, address, f"book/{FIRST}", "assignment", empty.folder)
    assert_that_check_and_explain_fit_work(empty, nbformat.read(assignment, 4), address)


def test_in_colab_the_first_cell_leaves_ipython_alone(tab, address, empty):
    # uv is quicker than the cell's pip, which then has the package itself left to install.
    empty.pip("install", *COLAB, shlex.split(command(address, "colab"))[-1])
    empty.pip("uninstall", "inside-fit")
    notebook = nbformat.read(download(tab, address, f"book/{FIRST}", "assignment", empty.folder), 4)
    notebook.cells.insert(
        0, new_code_cell("type(get_ipython()).__module__ = 'google.colab._shell'")
    )
    assert_that_check_and_explain_fit_work(empty, notebook, address)
    assert set(COLAB) <= set(empty.pip("freeze").split())


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("platform", ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"])
def test_the_command_resolves_on_other_systems(tab, address, tmp_path, platform, python):
    requirement = shlex.split(shown_command(tab, address))[-1]
    target = ["--python-platform", platform, "--python-version", python, "--only-binary", ":all:"]
    resolved = uv("pip", "compile", "-", *target, input=requirement, cwd=tmp_path)
    assert "\ntf-keras==" in resolved and "landlock" not in resolved
