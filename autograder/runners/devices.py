"""Finding devices without starting CUDA, and naming the hardware that a result came from."""

import hashlib
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path

import pynvml

from autograder.errors import InputError
from autograder.frameworks import Framework
from autograder.results import Runner

MAX_THREADS = 4
"""The tasks are small. More threads add only noise, and make hosts less alike."""


class DeviceChoice(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    GPU = "gpu"


@dataclass(frozen=True)
class Device:
    name: str
    card: str = ""
    """The GPU's UUID, or empty for the CPU."""
    driver: str = ""

    @property
    def kind(self) -> str:
        return "gpu" if self.card else "cpu"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu() -> Device:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return Device(line.partition(":")[2].strip())
    return Device(platform.machine())


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def visible(cards: list[Device], setting: str | None) -> list[Device]:
    """`cards` under CUDA_VISIBLE_DEVICES. As in CUDA, an entry that names no card ends the list.

    Numbers count in NVML's order, which `nvidia-smi` shows. Workers are then given UUIDs, so the
    card that is watched is the card that is used, even where CUDA would number them otherwise.
    """
    if setting is None:
        return cards
    chosen: list[Device] = []
    for entry in map(str.strip, setting.split(",")):
        if entry.startswith("MIG-"):
            raise InputError(
                "CUDA_VISIBLE_DEVICES names a MIG slice, which the grader doesn't support. "
                "Name a whole card, or use --device cpu."
            )
        named = [card for card in cards if entry.startswith("GPU-") and card.card.startswith(entry)]
        found = cards[int(entry) :][:1] if entry.isdecimal() else named
        if len(found) != 1 or found[0] in chosen:
            break
        chosen += found
    return chosen


def _cards() -> list[Device]:
    with _nvml():
        driver = pynvml.nvmlSystemGetDriverVersion()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [
            Device(pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle), driver)
            for handle in handles
        ]


def find_devices(choice: DeviceChoice) -> list[Device]:
    """One timing slot each. `auto` takes the CPU only where there is no sign of a GPU."""
    if choice is DeviceChoice.CPU:
        return [cpu()]
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        cards = _cards()
        lack = f"CUDA_VISIBLE_DEVICES={setting!r} hides every card" if cards else "there is no card"
    except pynvml.NVMLError as error:
        cards, lack = [], f"NVIDIA's driver doesn't answer ({error})"
        absent = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        if error.value not in absent:
            choice = DeviceChoice.GPU  # A broken driver is no reason to grade on other hardware.
    if chosen := visible(cards, setting):
        return chosen
    if choice is DeviceChoice.GPU:
        raise InputError(f"No GPU can be used: {lack}. Check `nvidia-smi`, or use --device cpu.")
    return [cpu()]


def other_users(device: Device) -> list[int]:
    """The processes on a card. Ask before starting any worker on it."""
    if device.card:
        with suppress(pynvml.NVMLError), _nvml():
            handle = pynvml.nvmlDeviceGetHandleByUUID(device.card)
            running = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            running += pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle)
            return sorted({process.pid for process in running})
    return []


def describe(device: Device, framework: Framework) -> Runner:
    """The fingerprint covers the machine's identity too, so a shared home folder is harmless."""
    versions = {"inside-fit": version("inside-fit"), **framework.versions()}
    versions["python"] = platform.python_version()
    if device.driver:
        versions["driver"] = device.driver
    hardware = ", ".join(
        [*([device.name] if device.card else []), f"{cpu().name}, {cores()} cores"]
    )
    threads, machine = min(cores(), MAX_THREADS), ""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_text()
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS")]
    facts = repr((platform.node(), machine, device.card, hardware, threads, versions, flags))
    fingerprint = hashlib.sha256(facts.encode()).hexdigest()[:16]
    return Runner(platform.node(), device.kind, hardware, threads, versions, (), fingerprint)
