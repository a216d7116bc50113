"""One framework on one device: its fork server, its warm baselines and its calibrations."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from autograder.errors import InputError
from autograder.frameworks import ADAPTERS
from autograder.results import Runner
from autograder.runners.baselines import Baselines
from autograder.runners.calibrate import Calibrations, goal_of
from autograder.runners.calibration_files import calibration_folder
from autograder.runners.contained import Contained
from autograder.runners.devices import Device, describe
from autograder.runners.needs import Needs
from autograder.runners.turns import Turns
from autograder.sandbox.launcher import ForkServer, ServerLost, Setting
from autograder.sandbox.watch import Limits
from autograder.sandbox.worker import Worker
from autograder.tasks.catalog import PublicCode
from autograder.tasks.plans import TaskPlan
from autograder.timing.calibration import Goal
from autograder.trees import digest


def _compile_cache(device: Device) -> Path | None:
    """One for each model of card and driver, so that a cluster's equal nodes share it."""
    if device.card:
        folder = calibration_folder() / "compiled" / digest(device.name, device.driver)[:16]
        with suppress(OSError):  # A read-only home only costs time.
            folder.mkdir(parents=True, exist_ok=True)
            return folder.resolve()
    return None


class Slot:
    def __init__(
        self, device: Device, framework: str, contained: bool, private: tuple[Path, ...] = ()
    ) -> None:
        ADAPTERS[framework].require({})
        self.device, self._description = device, describe(device, ADAPTERS[framework])
        private += (calibration_folder(),)
        threads, cache = self._description.threads, _compile_cache(device)
        setting = Setting(device.card, threads, contained, private, framework, cache)
        self.server = ForkServer("autograder.runners.service", setting)
        self.turns = Turns(device.card or "cpu")
        self.baselines = Baselines(self.server, self.turns)
        self.calibrations = Calibrations(self._description, self.baselines)
        self.needs = Needs(self.baselines)

    @cached_property
    def runner(self) -> Runner:
        """Starts a worker to see. Raises InputError if this host can't give what was asked."""
        try:
            with self.turns.shared(), Worker(self.server, Limits(memory_mb=16384)) as worker:
                return replace(
                    self._description, protection=worker.protection, landlock=worker.landlock
                )
        except ServerLost as error:
            raise InputError(f"This runner can't grade. {error}") from None

    def kernel(self, code: PublicCode, limits: Limits, files: Mapping[str, bytes]) -> Contained:
        return Contained(self.server, self.turns, code, limits, files)

    def goal(self, plan: TaskPlan) -> Goal | None:
        """What an answer has to reach here. A task's first use calibrates it."""
        return goal_of(plan, self.calibrations.of(plan)) if plan.task.speed else None

    def close(self) -> None:
        self.server.close()
        self.baselines.discard()
