"""`autograder explain` changes no existing file, whatever the system offers for that."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it simulates the other systems")

NO_VIEW = "shield._can_have_private_view = lambda scratch: False\n"
SYSTEMS = {
    "view": "",
    "landlock": NO_VIEW,
    "neither": NO_VIEW + "shield._forbid_writes = lambda scratch: False\n",
}
NEEDS = {"view": "_can_have_private_view", "landlock": "_forbid_writes"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def offered(tmp_path_factory):
    def works(function):
        scratch = tmp_path_factory.mktemp("probe")
        code = "from autograder.explain.shield import *; from autograder.explain import shield;"
        code += f"print(shield.{function}(Path({str(scratch)!r})))"
        return subprocess.check_output([sys.executable, "-c", code], text=True) == "True\n"

    return {"neither"} | {system for system, function in NEEDS.items() if works(function)}


@pytest.fixture
def explain(tmp_path, offered):
    """Runs a script beside last week's files. The test fails if any of those is changed."""
    work, site = tmp_path / "work", tmp_path / "site"
    (work / "runs").mkdir(parents=True)
    site.mkdir()
    for name in ("runs/best.keras", "train.log", "w.h5", "../outside.txt"):
        (work / name).write_text("precious")
    before = contents(tmp_path)

    def run(system, source, *options):
        if system not in offered:
            pytest.skip(f"this machine has no {system}")
        (site / "sitecustomize.py").write_text(
            f"from autograder.explain import shield\n{SYSTEMS[system]}"
        )
        (work / "train.py").write_text(dedent(source))
        if "--allow-writes" in options:
            before.clear()
        return subprocess.run(
            [sys.executable, "-m", "autograder", "explain", *options, "train.py"],
            cwd=work,
            env=os.environ | {"PYTHONPATH": str(site), "KERAS_BACKEND": "numpy"},
            capture_output=True,
            text=True,
        )

    run.folder = work
    yield run
    assert before.items() <= contents(tmp_path).items()


def test_in_a_private_view_every_write_succeeds_and_none_lasts(explain):
    source = """
        import ctypes, os, shutil, subprocess
        shutil.rmtree("runs")
        os.makedirs("runs")
        open("train.log", "a").write("!")
        subprocess.run(["rm", "../outside.txt"], check=True)
        ctypes.CDLL(None).truncate(b"w.h5", 2)
        print(os.listdir("runs"), open("train.log").read(), open("w.h5").read())
    """
    assert explain("view", source).stdout == "[] precious! pr\n"


@pytest.mark.parametrize("system", ["landlock", "neither"])
def test_otherwise_an_overwrite_goes_to_a_copy_and_a_deletion_stops_the_script(explain, system):
    source = """
        import h5py, os, shutil
        shutil.rmtree("absent", ignore_errors=True)
        os.makedirs("new/run")
        open("new/run/log.txt", "w").write("new")
        open("train.log", "w").write("!")
        h5py.File("w.h5", "w").close()
        print(open("train.log").read(), open("new/run/log.txt").read())
        shutil.rmtree("runs", ignore_errors=True)
        print("went on")
    """
    result = explain(system, source)
    assert (result.returncode, result.stdout) == (2, "! new\n"), result.stderr
    assert "tried to change runs," in result.stderr


def test_with_landlock_the_kernel_refuses_a_child_and_native_code(explain):
    source = """
        import ctypes, subprocess
        print(subprocess.call(["rm", "train.log"]), ctypes.CDLL(None).unlink(b"w.h5"))
    """
    assert explain("landlock", source).stdout == "1 -1\n"


@pytest.mark.parametrize(
    "start",
    ["import os; os.system('rm train.log')", "import subprocess; subprocess.call(['rm', 'w.h5'])"],
)
def test_without_the_kernels_help_the_script_starts_no_program(explain, start):
    result = explain("neither", start)
    assert result.returncode == 2 and "tried to run" in result.stderr


def test_writes_can_be_allowed(explain):
    explain("neither", "import os; os.remove('train.log')", "--allow-writes")
    assert not Path(explain.folder, "train.log").exists()


def test_a_loop_of_its_own_is_named_at_the_first_update_and_saves_over_nothing(explain):
    pytest.importorskip("jax", reason="Keras's NumPy backend needs it")
    source = """
        import sys, keras
        net = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False)])
        sgd = keras.optimizers.SGD()
        for step in range(3):
            sgd.apply([keras.ops.ones([1, 1])], net.trainable_weights)
            print("step", file=sys.stderr)
        net.save("runs/best.keras")
    """
    said = explain("neither", source).stderr
    assert said.count("trains outside fit") == 1
    assert (
        said.index("trains outside fit") < said.index("step\n") < said.index("nothing to explain")
    )
