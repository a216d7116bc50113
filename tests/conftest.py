import os
import sys
from contextlib import closing
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """No calibration of the user's is touched, and kernels and nbgrader find this Python."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOGRADER_CALIBRATIONS", str(tmp_path_factory.mktemp("calibrations")))
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        yield


@pytest.fixture(scope="session")
def slot(own_environment):
    from autograder.runners.devices import cpu
    from autograder.runners.slot import Slot

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LMS_TOKEN", "the-instructors-secret")
        made = Slot(cpu(), contained=True)
    with closing(made):
        yield made


pytest_plugins = ["tests.handouts"]
