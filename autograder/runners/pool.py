"""Where jobs go. This machine's devices are one such place; `cluster` has the other."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import Protocol

from autograder.errors import InputError
from autograder.grading.versions import require_versions
from autograder.runners.devices import Device, DeviceChoice, cpu, find_devices, other_users
from autograder.runners.jobs import Graded, Job
from autograder.runners.slot import Slot

Say = Callable[[str], None]
"""Tells the instructor something."""


class Runners(Protocol):
    def capacity(self) -> int:
        """How many jobs can be under way at once. Raises InputError if none can."""

    def submit(self, job: Job) -> Future[Graded]: ...


class LocalRunners:
    def __init__(self, slots: list[Slot], threads: ThreadPoolExecutor) -> None:
        self.slots, self._threads = slots, threads
        self._free: SimpleQueue[Slot] = SimpleQueue()
        for slot in slots:
            for _ in range(slot.lanes):
                self._free.put(slot)

    def capacity(self) -> int:
        working = [slot for slot in self.slots if slot.runner]  # Asking starts a first worker.
        return sum(slot.lanes for slot in working)

    def grade(self, job: Job) -> Graded:
        slot = self._free.get()
        try:
            return slot.grade(job)
        finally:
            self._free.put(slot)

    def submit(self, job: Job) -> Future[Graded]:
        return self._threads.submit(self.grade, job)


def _usable(slots: list[Slot], say: Say) -> bool:
    try:
        return all(slot.runner for slot in slots)
    except InputError as error:
        say(f"Warning: the GPU can't be used, so --device auto takes the CPU. {error}")
        return False


@contextmanager
def local_runners(
    choice: DeviceChoice, contained: bool, private: tuple[Path, ...], say: Say
) -> Iterator[LocalRunners]:
    require_versions()
    with ExitStack() as stack:

        def slot_on(device: Device) -> Slot:
            say(f"Using the {device.kind.upper()}: {device.name}.")
            if others := other_users(device):
                say(
                    f"Warning: process {', '.join(map(str, others))} is using that card, and will "
                    "disturb the timings."
                )
            return stack.enter_context(closing(Slot(device, contained, private)))

        slots = [slot_on(device) for device in find_devices(choice)]
        if choice is DeviceChoice.AUTO and slots[0].device.card and not _usable(slots, say):
            stack.close()
            slots = [slot_on(cpu())]
        threads = ThreadPoolExecutor(sum(slot.lanes for slot in slots))
        # Without waiting: closing the slots ends the workers, and so the jobs under way.
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        yield LocalRunners(slots, threads)
