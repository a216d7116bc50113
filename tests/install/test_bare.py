"""The wheel, with no extra, in an empty environment outside the checkout."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from autograder import bundled
from autograder.tasks.catalog import Catalog
from autograder.tasks.plans import plan_assignment
from autograder.tasks.samples import answered, hand_in
from tests.classroom import FIRST

pytestmark = [pytest.mark.site, pytest.mark.xdist_group("bare")]

SOLUTIONS = shlex.quote(str(bundled.SOLUTIONS))


def uv(*arguments):
    line = [Path(sys.executable).with_name("uv"), "--quiet", *arguments]
    done = subprocess.run(line, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Environment:
    def __init__(self, folder, *packages):
        self.folder = folder / "venv"
        uv("venv", "--python", sys.executable, self.folder)
        self.install(*packages)

    def install(self, *packages):
        uv("pip", "install", "--compile-bytecode", "--python", self.folder, *packages)

    def versions(self):
        listed = json.loads(uv("pip", "list", "--format", "json", "--python", self.folder))
        return {package["name"]: package["version"] for package in listed}

    def run(self, command, cwd):
        line = [self.folder / "bin/autograder", *shlex.split(command)]
        return subprocess.run(line, capture_output=True, text=True, timeout=600, cwd=cwd)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    out = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--out-dir", out, bundled.SOLUTIONS.parent)
    return next(out.glob("*.whl"))


@pytest.fixture(scope="module")
def bare(wheel, tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("bare"), wheel)


def test_it_is_small_and_has_no_framework_and_no_jupyter_server(bare):
    packages = bare.versions()
    assert len(packages) <= 60
    assert not packages.keys() & {"tensorflow", "keras", "jax", "torch", "jupyter-server"}
    assert sum(file.lstat().st_size for file in bare.folder.rglob("*")) <= 400e6


def test_it_replaces_none_of_a_users_packages_and_explains_their_training(wheel, tmp_path):
    own = Environment(tmp_path, "keras==3.12.0", "jax", "ipython==7.34.0", "traitlets==5.7.1")
    before = own.versions()
    own.install(wheel)
    assert before.items() <= own.versions().items()
    (tmp_path / "train.py").write_text(
        "import os\n"
        "os.environ['KERAS_BACKEND'] = 'jax'\n"
        "import keras, numpy as np\n"
        "model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])\n"
        "model.compile('sgd', 'mse')\n"
        "model.fit(np.ones((64, 3)), np.ones((64, 1)), epochs=500)\n"
    )
    done = own.run("explain --budget 5 --json found.json train.py", tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "found.json").read_text())["findings"]


def test_it_grades_the_sample_class(bare, tmp_path):
    done = bare.run("demo --device cpu", tmp_path)
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.glob("demo-course/reports/*/fast-and-right.html"))
    for command in ("export --format csv", "report"):
        done = bare.run(f"{command} --course demo-course", tmp_path)
        assert done.returncode == 0, done.stderr


def test_it_takes_a_numpy_assignment_from_its_author_to_a_grade(bare, tmp_path):
    for command in ("new 21-mine --framework numpy", "build", "bundle --assignment 21-mine"):
        done = bare.run(command, tmp_path)
        assert done.returncode == 0, done.stderr
    plan = plan_assignment(Catalog.read(tmp_path / "solutions").find("21-mine"))
    notebook = hand_in(tmp_path / "in", "ann", plan.id, answered(plan, {}))
    (tmp_path / "exercises/21-mine/21-mine.ipynb").write_bytes(notebook.read_bytes())
    for command in ("check exercises/21-mine/21-mine.ipynb", "grade in --course c --device cpu"):
        done = bare.run(f"{command} --json", tmp_path)
        assert json.loads(done.stdout)["submissions"][0]["tasks"][0]["correct"], done.stderr


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        (f"check {shlex.quote(str(bundled.exercise(FIRST)))}", "course"),
        (f"grade . --course course --solutions {SOLUTIONS}", "course"),
        (f"calibrate --solutions {SOLUTIONS}", "course"),
        (f"verify --solutions {SOLUTIONS}", "course"),
        ("keys keys", "cluster"),
        ("serve --course course --port 0", "server"),
        ("demo --serve --port 0", "server"),
        ("alike --course course", "server"),
        ("scheduler tcp://127.0.0.1:0", "cluster"),
        ("worker tcp://127.0.0.1:0", "cluster"),
        ("grade . --course course --slurm", "cluster"),
    ],
)
def test_a_command_names_the_extra_that_it_needs_and_writes_nothing(bare, tmp_path, command, extra):
    done = bare.run(command, tmp_path)
    assert (done.returncode, re.findall(r"extra \[(\w+)\]", done.stderr)) == (2, [extra])
    assert not list(tmp_path.iterdir())
