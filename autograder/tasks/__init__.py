"""The public names for writing an assignment. See docs/authoring.md.

A notebook can also import its assignment's own code from here: that of `21-my-work` is the module
`autograder.tasks.a21_my_work`.
"""

import sys
from importlib.machinery import ModuleSpec
from typing import Any


class _AssignmentImporter:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, own = name.rpartition(".")
        if package != __name__:
            return None
        from autograder.tasks.catalog import module_named

        module = module_named(own)
        if module:
            return ModuleSpec(name, self, loader_state=module)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, alias: Any) -> None:
        sys.modules[alias.__name__] = alias.__spec__.loader_state


# Last, so that it is asked only for modules that don't exist as files.
sys.meta_path.append(_AssignmentImporter())
