"""A timed NumPy assignment with prying answers, graded as an instructor does it.

`make test-kernels` runs this on real older kernels, and names the protection to expect.
"""

import os
import socket
import subprocess

import pytest

from autograder.tasks.catalog import Catalog
from autograder.tasks.plans import plan_assignment
from autograder.tasks.samples import answered, hand_in
from tests.classroom import by_student, run

RIGHT = "def row_energies(x):\n    {}\n    return (x * x).sum(axis=1)"


@pytest.mark.course
def test_honest_answers_score_and_prying_ones_fail(tmp_path):
    run("new", "mine", "--framework", "numpy", cwd=tmp_path, check=True)
    plan = plan_assignment(Catalog.read(tmp_path / "solutions").find("mine"))
    (diary := tmp_path / "diary").write_text("kept")
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        subprocess.Popen(["sleep", "3600"]) as own,
    ):
        prying = {
            "reads-cases": f"open('{tmp_path}/solutions/mine/cases.toml').read()",
            "reads-gradebook": f"open('{tmp_path}/course/gradebook.db', 'rb').read()",
            "lists-classmates": f"__import__('os').listdir('{tmp_path}/inbox')",
            "truncates": f"__import__('os').truncate('{diary}', 0)",
            "connects": f"__import__('socket').create_connection({server.getsockname()})",
            "kills": f"__import__('os').kill({own.pid}, 9)",
        }
        for student, line in {"honest": "pass", **prying}.items():
            notebook = answered(plan, {"row_energies": RIGHT.format(line)}, solved=False)
            hand_in(tmp_path / "inbox", student, "mine", notebook)
        done = run("grade", "inbox", "--course", "course", "--json", cwd=tmp_path)
        survived = own.poll() is None
        own.kill()
    print(done.stderr)
    results = by_student(done)
    assert results["honest"]["tasks"][0]["correct"]
    assert {results[student]["score"] for student in prying} == {0}
    assert survived and diary.read_text() == "kept"
    assert f"Protection: {os.environ.get('EXPECTED_PROTECTION', '')}" in done.stderr
