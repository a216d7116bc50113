import os

from autograder.runners.calibrate import read, store
from autograder.timing.calibration import Calibration
from tests.classroom import steady


def test_no_other_user_can_read_a_calibration_even_in_an_older_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOGRADER_CALIBRATIONS", str(tmp_path))
    calibration = Calibration(8, steady(1), steady(1), steady(9))
    path, before = tmp_path / "fingerprint" / "task.json", os.umask(0o022)
    try:
        path.parent.mkdir()
        store(path, calibration)
    finally:
        os.umask(before)
    assert [own.stat().st_mode & 0o077 for own in (path, path.parent)] == [0, 0]
    assert read(path).calibration == calibration
