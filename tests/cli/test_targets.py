"""What calibration does to a target reaches the instructor, and never costs a student."""

import pytest

from autograder.tasks.catalog import Catalog
from autograder.tasks.plans import plan_assignment
from autograder.tasks.samples import answered, hand_in
from tests.classroom import by_student, call, simulate_calibration


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOGRADER_CALIBRATIONS", str(tmp_path / "calibrations"))
    call("new", "mine", "--framework", "numpy", cwd=tmp_path)
    return plan_assignment(Catalog.read(tmp_path / "solutions").find("mine"))


@pytest.mark.parametrize("course", [(), ("--course", "course")])
def test_bundle_warns_of_a_target_that_is_waived_lowered_or_unmeasured(plan, tmp_path, course):
    def said():
        done = call("bundle", "--assignment", "mine", *course, cwd=tmp_path)
        assert done.returncode == 0
        return done.stderr

    assert "Not calibrated yet: row_energies" in said()
    simulate_calibration(plan, reference=1)
    assert "is waived" in said() and "Every right answer gets those speed points (3)" in said()
    simulate_calibration(plan, reference=2.5)
    assert "lowered from 3x to 2x" in said() and "Every right answer" not in said()
    simulate_calibration(plan, reference=50)
    assert "row_energies" not in said()


@pytest.mark.parametrize("steps", ["[[3, 3]]", "[[2, 2], [4, 1]]"])
def test_an_answer_that_fails_only_at_a_doubled_size_goes_to_review(plan, tmp_path, steps):
    (tmp_path / "course").mkdir()
    settings = f"[assignments.mine.tasks.row_energies]\nsteps = {steps}"
    (tmp_path / "course" / "course.toml").write_text(settings)
    simulate_calibration(plan, reference=50, size=32000)
    answer = "def row_energies(x):\n    return (x * x).sum(axis=1)[:{}]"
    for name, rows in (("to-20000", 20000), ("to-100", 100)):
        notebook = answered(plan, {"row_energies": answer.format(rows)}, solved=False)
        hand_in(tmp_path / "inbox", name, "mine", notebook)
    results = by_student(call("grade", "inbox", "--course", "course", "--json", cwd=tmp_path))
    assert (results["to-100"]["score"], results["to-20000"]["status"]) == (0, "needs_review")
    assert "is right on smaller rounds" in results["to-20000"]["tasks"][0]["message"]
