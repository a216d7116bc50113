"""What an assignment declares. See docs/authoring.md."""

from autograder.engine.spec import Assignment, Case, Player, SpeedTarget, Step, Task
from autograder.errors import BrokenContract

__all__ = ["Assignment", "BrokenContract", "Case", "Player", "SpeedTarget", "Step", "Task"]
