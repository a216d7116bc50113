"""What the engine needs to know of a framework. The defaults are right for NumPy."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Any, ClassVar

from autograder.errors import InputError


class Deferred:
    """Stands for a module, and imports it on first use."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = getattr(import_module(self._module), name)
        setattr(self, name, value)  # So that a timed baseline pays for the lookup only once.
        return value


def installed_version(package: str) -> str:
    """Empty if the package is missing."""
    found = (d for name in (package, f"{package}-cpu") for d in metadata.distributions(name=name))
    return next((distribution.version for distribution in found), "")


@dataclass(frozen=True)
class Framework:
    with_keras: bool = False
    for_memory: bool = False

    module: ClassVar[str] = "numpy"
    """The name of its module, of its package, and of Keras's backend for it."""
    uses_gpu: ClassVar[bool] = False

    @property
    def runs_on_gpu(self) -> bool:
        """On a GPU, a framework reserves memory in large blocks, which hides what it needs."""
        return self.uses_gpu and not self.for_memory

    @property
    def packages(self) -> list[str]:
        return sorted({"numpy", self.module, *(["keras"] if self.with_keras else [])})

    def versions(self) -> dict[str, str]:
        return {package: installed_version(package) for package in self.packages}

    def require(self, wanted: Mapping[str, str]) -> None:
        """Raises InputError unless it is installed, and so are the `wanted` versions."""
        for package in sorted({*self.packages, *wanted}):
            found, version = installed_version(package), wanted.get(package)
            if not found or (version and not f"{found}.".startswith(f"{version}.")):
                pin = f'"{package}=={version}.*"' if version else package
                raise InputError(
                    f"This assignment needs {package} {version or 'to be installed'}, but "
                    f"{found or 'none'} is in use. Run `pip install {pin}`, and restart the "
                    "kernel if you are in a notebook."
                )

    def environment(self) -> dict[str, str]:
        """Variables that must be set before the import."""
        return {"KERAS_BACKEND": self.module} if self.with_keras else {}

    def server_environment(self, gpu: bool) -> dict[str, str]:
        """Further ones for a fork server, in which nothing may start the device."""
        return {}

    def allocator_environment(self) -> dict[str, str]:
        """For the start of a fork server. With these, a freed array goes back to the system."""
        returning = {"MALLOC_MMAP_THRESHOLD_": str(2**16), "TF_ENABLE_ONEDNN_OPTS": "0"}
        return returning if self.for_memory else {}

    def load(self) -> None:
        """Imports it. This must not start a device or a thread, since a fork may follow."""
        os.environ.update(self.environment())
        for package in self.packages:
            import_module(package)
        if self.with_keras and (backend := sys.modules["keras"].backend.backend()) != self.module:
            raise InputError(
                f"Keras is running on {backend}, but this task needs {self.module}. Set the "
                f"environment variable KERAS_BACKEND to {self.module}, and restart the kernel."
            )

    def warm_up(self) -> None:
        """Work that every worker would repeat, done once before the fork."""

    def use_device(self, gpu: bool, threads: int) -> None:
        """Called first in a worker. Raises OSError if it can't use the one GPU that it sees."""

    def wait(self) -> None:
        """Returns when the device has finished all the work that is queued on it."""

    def to_host(self, value: Any) -> Any:
        """`value` in a form that NumPy can copy."""
        return value

    def full_precision(self) -> AbstractContextManager[object]:
        """Turns off TF32, the default on recent GPUs, which is coarser than the tolerances."""
        return nullcontext()

    def count_memory(self) -> Callable[[], int]:
        """A function that gives the most bytes allocated from now on, or 0 if that is unknown."""
        return lambda: 0

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError)

    def gpu_hazards(self) -> AbstractContextManager[list[str]]:
        """Afterwards, the list warns of what the block did that is known to fail on a GPU."""
        return nullcontext([])

    def observe(self, play: Callable[[], object]) -> dict[str, int]:
        """Counts of what the framework did during `play`, for hints."""
        return {}
