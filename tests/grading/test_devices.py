"""Device discovery against a simulated NVML, and the real thing where there is a card."""

from contextlib import closing
from types import SimpleNamespace

import pynvml
import pytest

from autograder.errors import InputError
from autograder.grading.versions import require_versions
from autograder.runners import devices
from autograder.runners import pool as runners
from autograder.runners.devices import DeviceChoice, describe, find_devices, other_users
from autograder.runners.jobs import Job
from autograder.runners.slot import Slot
from autograder.sandbox.launcher import Setting, environment
from autograder.sandbox.watch import Limits
from tests.classroom import THIRD, plan_of, program

CARDS = ["GPU-aa11", "GPU-bb22", "GPU-bb33"]


@pytest.fixture
def nvml(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, fake in {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "570.1",
        "nvmlDeviceGetCount": lambda: len(CARDS),
        "nvmlDeviceGetHandleByIndex": CARDS.__getitem__,
        "nvmlDeviceGetHandleByUUID": str,
        "nvmlDeviceGetName": lambda card: "Simulated card",
        "nvmlDeviceGetUUID": str,
        "nvmlDeviceGetComputeRunningProcesses": lambda c: (
            [SimpleNamespace(pid=7)] * (c == CARDS[1])
        ),
        "nvmlDeviceGetGraphicsRunningProcesses": lambda card: [],
    }.items():
        monkeypatch.setattr(pynvml, name, fake)
    return monkeypatch


def failing_with(code):
    def init():
        raise pynvml.NVMLError(code)

    return init


@pytest.mark.parametrize(
    ("setting", "expected"),
    [(None, [0, 1, 2]), ("2, 0", [2, 0]), ("GPU-bb2", [1]), ("0,-1,1", [0]), ("1,7,0", [1])],
)
def test_each_visible_card_is_one_device(nvml, setting, expected):
    if setting:
        nvml.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert [d.card for d in find_devices(DeviceChoice.GPU)] == [CARDS[i] for i in expected]


@pytest.mark.parametrize("setting", ["", "-1", "GPU-bb", "9"])
def test_asking_for_a_gpu_never_gives_the_cpu(nvml, setting):
    nvml.setenv("CUDA_VISIBLE_DEVICES", setting)
    with pytest.raises(InputError, match="hides every card"):
        find_devices(DeviceChoice.GPU)
    assert find_devices(DeviceChoice.AUTO) == [devices.cpu()]


def test_auto_takes_the_cpu_without_a_driver_but_not_with_a_broken_one(nvml):
    nvml.setattr(pynvml, "nvmlInit", failing_with(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    assert find_devices(DeviceChoice.AUTO) == [devices.cpu()]
    nvml.setattr(pynvml, "nvmlInit", failing_with(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH))
    with pytest.raises(InputError, match="driver doesn't answer"):
        find_devices(DeviceChoice.AUTO)


def test_each_card_and_host_has_its_own_fingerprint(nvml):
    found = [*find_devices(DeviceChoice.GPU), devices.cpu()]
    prints = {describe(device).fingerprint for device in found}
    nvml.setattr(devices.platform, "node", lambda: "another-host")
    assert len(prints | {describe(devices.cpu()).fingerprint}) == 5
    assert [other_users(device) for device in found] == [[], [7], [], []]


def test_a_fork_server_is_given_its_one_card_before_it_starts(tmp_path):
    assert environment(Setting(card="GPU-aa11"), tmp_path)["CUDA_VISIBLE_DEVICES"] == "GPU-aa11"
    assert environment(Setting(), tmp_path)["CUDA_VISIBLE_DEVICES"] == ""


def test_a_busy_card_is_reported_and_one_that_tensorflow_cannot_use_is_refused(nvml):
    nvml.setenv("CUDA_VISIBLE_DEVICES", "1")
    said = []
    with runners.local_runners(DeviceChoice.GPU, True, (), said.append) as local:
        assert [slot.lanes for slot in local.slots] == [1]
        with pytest.raises(InputError, match="TensorFlow sees 0 GPUs"):
            local.capacity()
    assert "process 7 is using that card" in said[1]


def test_auto_says_so_when_it_passes_over_a_card_that_tensorflow_cannot_use(nvml):
    nvml.setenv("CUDA_VISIBLE_DEVICES", "0")
    said = []
    with runners.local_runners(DeviceChoice.AUTO, True, (), said.append) as local:
        assert [slot.device.kind for slot in local.slots] == ["cpu"]
    assert "takes the CPU" in said[1] and "`gpu` extra" in said[1]


def test_a_wrong_version_is_named_with_the_fix():
    with pytest.raises(InputError, match=r"needs Keras 3\.16, but 3\.1\.0 is in use.*pip install"):
        require_versions("2.22.0", "3.1.0")


@pytest.fixture(scope="module")
def card():
    try:
        device = find_devices(DeviceChoice.GPU)[0]
    except InputError as error:
        pytest.skip(str(error))
    with closing(Slot(device, contained=True)) as slot:
        yield slot


@pytest.mark.gpu
def test_a_contained_worker_computes_on_its_card_in_full_precision(card):
    source = """
        assert "GPU" in (tf.ones((2, 2)) @ tf.ones((2, 2))).device
        assert not tf.config.experimental.tensor_float_32_execution_enabled()
        assert tf.config.experimental.get_memory_growth(tf.config.list_physical_devices("GPU")[0])
        time_call = lambda *a: 0.0
    """
    job = Job("seed", Limits(), ((plan_of("01-measuring").tasks[0], program(source)),))
    assert card.grade(job).tasks[0].failure == "seconds"


@pytest.mark.gpu
def test_the_references_are_right_after_an_answer_has_exhausted_the_card(card):
    plans = plan_of(THIRD).tasks
    greedy = program("make_trainer = lambda m: [tf.random.normal([2**28]) for _ in range(999)]")
    answers = ((plans[0], greedy), *((plan, plan.reference) for plan in plans))
    first, *others = card.grade(Job("seed", Limits(seconds=120), answers)).tasks
    assert first.failure == "memory"
    assert [task.correct for task in others] == [True] * 3
