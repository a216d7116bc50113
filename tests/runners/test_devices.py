"""Device discovery against a simulated NVML, and the real thing where there is a card."""

from contextlib import closing
from types import SimpleNamespace

import pynvml
import pytest

from autograder.errors import InputError
from autograder.frameworks import FRAMEWORKS
from autograder.runners import devices
from autograder.runners.devices import DeviceChoice, describe, find_devices, other_users
from autograder.runners.jobs import Job
from autograder.runners.pool import LocalRunners
from autograder.sandbox.launcher import Setting, environment
from autograder.sandbox.watch import Limits
from tests.classroom import THIRD, plan_of, program, task_plan

TENSORFLOW = FRAMEWORKS["tensorflow"]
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
    prints = {describe(device, TENSORFLOW).fingerprint for device in found}
    nvml.setattr(devices.platform, "node", lambda: "another-host")
    assert len(prints | {describe(devices.cpu(), TENSORFLOW).fingerprint}) == 5
    assert [other_users(device) for device in found] == [[], [7], [], []]


def test_a_fork_server_is_given_its_one_card_before_it_starts(tmp_path):
    assert environment(Setting(card="GPU-aa11"), tmp_path)["CUDA_VISIBLE_DEVICES"] == "GPU-aa11"
    assert environment(Setting(), tmp_path)["CUDA_VISIBLE_DEVICES"] == ""


def test_a_card_that_the_framework_cannot_use_is_refused_or_with_auto_passed_over(nvml):
    nvml.setenv("CUDA_VISIBLE_DEVICES", "1")
    said = []
    with closing(LocalRunners(DeviceChoice.AUTO, True, (), said.append)) as local:
        assert local.capacity() == 1 and "process 7 is using that card" in said[1]
        with pytest.raises(InputError, match="JAX sees no GPU"):
            local.slot("jax", needs_gpu=True)
        assert local.slot("numpy").device.kind == "cpu" and len(said) == 2
        assert local.slot("jax").device.kind == local.slot("jax").device.kind == "cpu"
    assert len(said) == 3 and "takes the CPU" in said[2]


@pytest.mark.course
def test_asking_for_a_card_that_tensorflow_cannot_use_names_the_fix(nvml):
    local = LocalRunners(DeviceChoice.GPU, True, (), print)
    with closing(local), pytest.raises(InputError, match=r"TensorFlow sees 0 GPUs.*`gpu` extra"):
        local.slot("tensorflow")


def test_a_wrong_version_is_named_with_the_fix():
    with pytest.raises(
        InputError, match=r"needs keras 3\.1, but 3\.16\.\d+ is in use.*pip install"
    ):
        TENSORFLOW.require({"keras": "3.1"})


@pytest.fixture(scope="module")
def card():
    try:
        runners = LocalRunners(DeviceChoice.GPU, True, (), print)
    except InputError as error:
        pytest.skip(str(error))
    with closing(runners):
        yield runners


@pytest.mark.gpu
def test_a_contained_worker_computes_on_its_card_in_full_precision(card):
    source = """
        assert "GPU" in (tf.ones((2, 2)) @ tf.ones((2, 2))).device
        assert not tf.config.experimental.tensor_float_32_execution_enabled()
        assert tf.config.experimental.get_memory_growth(tf.config.list_physical_devices("GPU")[0])
        time_call = lambda *a: 0.0
    """
    plan = task_plan("honest_timer")
    job = Job("seed", Limits(), program(plan.task, source), (plan,))
    assert card.grade(job).tasks[0].failure == "seconds"


@pytest.mark.gpu
def test_the_references_are_right_after_an_answer_has_exhausted_the_card(card):
    plans, limits = plan_of(THIRD).tasks, Limits(seconds=120)
    greedy = "make_trainer = lambda m: [tf.random.normal([2**28]) for _ in range(999)]"
    job = Job("seed", limits, program(plans[0].task, greedy), plans[:1])
    assert card.grade(job).tasks[0].failure == "memory"
    for plan in plans:
        assert card.grade(Job("seed", limits, plan.reference, (plan,))).tasks[0].correct
