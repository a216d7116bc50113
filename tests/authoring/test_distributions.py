"""What leaves the repository: wheel, sdist and the students' bundle."""

import os
import re
import tarfile
import zipfile

import pytest

from autograder import bundled
from tests.classroom import FIRST, run

pytestmark = pytest.mark.xdist_group("distributions")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    for done in (
        run("--no-isolation", "--outdir", out, bundled.SOLUTIONS.parent, module="build"),
        run("bundle", "--out", out / "students.zip"),
    ):
        assert done.returncode == 0, done.stdout + done.stderr
    return out


def contents(path):
    if path.suffix == ".gz":
        with tarfile.open(path) as archive:
            return {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("pattern", ["*.whl", "*.tar.gz", "*.zip"])
def test_nothing_private_is_shipped(built, pattern):
    files = contents(next(built.glob(pattern)))
    assert len({name.rpartition("/")[2] for name in files if name.endswith(".ipynb")}) == 10
    solutions = [name for name in files if re.search("solutions/.*[^/]$", name)]
    public = [] if pattern == "*.zip" else [f"{FIRST}.py", "demo.toml"]
    assert sorted(name.rpartition("/")[2] for name in solutions) == public
    marked = {name for name, data in files.items() if b"\n### BEGIN SOLUTION" in data}
    assert {name.rpartition("/")[2] for name in marked} == {"notebook.jinja", *public[:1]}


@pytest.mark.course
def test_the_demo_runs_from_the_wheel_outside_the_checkout(built, tmp_path):
    with zipfile.ZipFile(next(built.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "COLUMNS": "200"}
    environment["AUTOGRADER_CALIBRATIONS"] = str(tmp_path / "calibrations")
    done = run("demo", "--device", "cpu", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert re.search(r"crashing .* 0/4 crash .* 6/10", done.stdout)
    assert re.search(r"fast-but-wrong .* 0/4 weights .* 6/10", done.stdout)
    assert re.search(r"damaged-file .* refused", done.stdout)
    assert re.search(r"two-attempts .* needs review", done.stdout)
    assert re.search(r"two-days-late .* -[\d.]+ ", done.stdout)
    report = (tmp_path / "demo-course" / "reports" / FIRST / "fast-and-right.html").read_text()
    assert "Only public cases were tried" in report
