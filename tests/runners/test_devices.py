"""Device discovery against a simulated NVML, and the real thing where there is a card."""

from contextlib import closing

import pynvml
import pytest

from autograder.errors import InputError
from autograder.frameworks import FRAMEWORKS
from autograder.runners import devices
from autograder.runners.devices import DeviceChoice, describe, find_devices, other_users
from autograder.runners.jobs import Job
from autograder.runners.pool import LocalRunners
from autograder.sandbox.launcher import WorkerSettings, environment
from autograder.sandbox.watch import Limits
from tests.classroom import THIRD, plan_of, program, task_plan
from tests.hosts import card

TENSORFLOW = FRAMEWORKS["tensorflow"]
CARDS = ["GPU-aa11", "GPU-bb22", "GPU-bb33"]


@pytest.fixture
def nvml(nvml):
    nvml.cards = [card(CARDS[0]), card(CARDS[1], pids=[7]), card(CARDS[2])]
    return nvml


def found(choice=DeviceChoice.GPU, say=print):
    return [device.card for device in find_devices(choice, say)]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [(None, [0, 1, 2]), ("2, 0", [2, 0]), ("GPU-bb2", [1]), ("0,-1,1", [0]), ("1,7,0", [1])],
)
def test_each_visible_card_is_one_device(nvml, monkeypatch, setting, expected):
    if setting:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert [d.card for d in find_devices(DeviceChoice.GPU)] == [CARDS[i] for i in expected]


@pytest.mark.parametrize("setting", ["", "-1", "GPU-bb", "9"])
def test_asking_for_a_gpu_never_gives_the_cpu(nvml, monkeypatch, setting):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    with pytest.raises(InputError, match="hides every GPU"):
        find_devices(DeviceChoice.GPU)
    assert find_devices(DeviceChoice.AUTO) == [devices.cpu()]


def test_auto_takes_the_cpu_without_a_driver_but_not_with_a_broken_one(nvml):
    nvml.error = pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
    assert find_devices(DeviceChoice.AUTO) == [devices.cpu()]
    nvml.error = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    with pytest.raises(InputError, match="driver doesn't respond"):
        find_devices(DeviceChoice.AUTO)


def test_each_card_and_host_has_its_own_fingerprint(nvml, monkeypatch):
    every = [*find_devices(DeviceChoice.GPU), devices.cpu()]
    prints = {describe(device, TENSORFLOW).fingerprint for device in every}
    monkeypatch.setattr(devices.platform, "node", lambda: "another-host")
    assert len(prints | {describe(devices.cpu(), TENSORFLOW).fingerprint}) == 5
    assert [other_users(device) for device in every] == [[], [7], [], []]


def test_a_fork_server_is_given_its_one_card_before_it_starts(tmp_path):
    assert (
        environment(WorkerSettings(card="GPU-aa11"), tmp_path)["CUDA_VISIBLE_DEVICES"] == "GPU-aa11"
    )
    assert environment(WorkerSettings(), tmp_path)["CUDA_VISIBLE_DEVICES"] == ""


@pytest.mark.parametrize("error", [pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_GPU_IS_LOST])
def test_a_card_that_does_not_answer_hides_no_other_and_has_no_number(nvml, monkeypatch, error):
    nvml.cards[0].error, said = error, []
    assert found(say=said.append) == CARDS[1:]
    assert len(said) == (error == pynvml.NVML_ERROR_GPU_IS_LOST)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert found() == [CARDS[1]]


def test_a_job_that_was_given_no_card_grades_on_the_cpu_only_with_auto(nvml):
    for own in nvml.cards:
        own.error = pynvml.NVML_ERROR_NO_PERMISSION
    assert found(DeviceChoice.AUTO) == [""]
    with pytest.raises(InputError, match=r"GPU 0 doesn't respond \(Insufficient Permissions\)"):
        found()


def test_a_card_in_exclusive_mode_is_passed_over_with_the_fix(nvml, monkeypatch):
    nvml.cards[0].mode, said = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, []
    assert found(say=said.append) == CARDS[1:] and "exclusive-process mode" in said[0]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert found(DeviceChoice.AUTO, said.append) == [""] and len(said) == 2
    with pytest.raises(InputError, match=r"exclusive-process mode.*--compute-mode=DEFAULT"):
        found()


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (None, ["MIG-s1", "MIG-s2", *CARDS[1:]]),
        ("MIG-s2", ["MIG-s2"]),
        ("MIG-s2,1", ["MIG-s2", CARDS[1]]),
        ("0", ["MIG-s1"]),
    ],
)
def test_a_mig_slice_is_a_device(nvml, monkeypatch, setting, expected):
    of_another_job = card("MIG-s0", error=pynvml.NVML_ERROR_NO_PERMISSION)
    nvml.cards[0].slices = [of_another_job, card("MIG-s1"), card("MIG-s2", pids=[9])]
    if setting:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert found() == expected
    assert other_users(devices.Device("", "MIG-s2")) == [9]


def test_a_card_in_mig_mode_without_a_slice_is_named(nvml):
    nvml.cards = [card("GPU-aa11", slices=[])]
    with pytest.raises(InputError, match="MIG mode, with no slice"):
        found()


def test_a_wrong_version_is_named_with_the_fix():
    with pytest.raises(
        InputError, match=r"needs keras 3\.1, but 3\.16\.\d+ is in use.*pip install"
    ):
        TENSORFLOW.require({"keras": "3.1"})


@pytest.fixture(scope="module")
def real_card():
    try:
        runners = LocalRunners(DeviceChoice.GPU, True, (), print)
    except InputError as error:
        pytest.skip(str(error))
    with closing(runners):
        yield runners


@pytest.mark.gpu
def test_a_contained_worker_computes_on_its_card_in_full_precision(real_card):
    source = """
        assert "GPU" in (tf.ones((2, 2)) @ tf.ones((2, 2))).device
        assert not tf.config.experimental.tensor_float_32_execution_enabled()
        assert tf.config.experimental.get_memory_growth(tf.config.list_physical_devices("GPU")[0])
        time_call = lambda *a: 0.0
    """
    plan = task_plan("honest_timer")
    job = Job("seed", Limits(), program(plan.task, source), (plan,))
    assert real_card.grade(job).tasks[0].failure == "seconds"


@pytest.mark.gpu
def test_the_references_are_right_after_an_answer_has_exhausted_the_card(real_card):
    plans, limits = plan_of(THIRD).tasks, Limits(seconds=120)
    greedy = "make_trainer = lambda m: [tf.random.normal([2**28]) for _ in range(999)]"
    job = Job("seed", limits, program(plans[0].task, greedy), plans[:1])
    assert real_card.grade(job).tasks[0].failure == "memory"
    for plan in plans:
        assert real_card.grade(Job("seed", limits, plan.reference, (plan,))).tasks[0].correct
