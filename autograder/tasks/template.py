"""The small, working, timed assignment that `autograder new` writes."""

import re
from pathlib import Path

from jinja2 import StrictUndefined, Template

from autograder.errors import InputError
from autograder.files import write_atomically
from autograder.frameworks import FRAMEWORKS
from autograder.tasks.catalog import MODULE, PUBLIC

# How the notebook imports the framework, its name there, and its sum and mean.
_DIALECTS = {
    "numpy": ("import numpy as np", "np", "np.sum", "np.mean", "np.asarray"),
    "tensorflow": (
        "import tensorflow as tf",
        "tf",
        "tf.reduce_sum",
        "tf.reduce_mean",
        "tf.constant",
    ),
    "jax": ("import jax.numpy as jnp", "jnp", "jnp.sum", "jnp.mean", "jnp.asarray"),
    "torch": ("import torch", "torch", "torch.sum", "torch.mean", "torch.as_tensor"),
    "keras": (
        "import keras",
        "keras",
        "keras.ops.sum",
        "keras.ops.mean",
        "keras.ops.convert_to_tensor",
    ),
}


def write_template(solutions: Path, id: str, framework: str) -> Path:
    """Write a new assignment for this framework, and return its folder."""
    if framework not in FRAMEWORKS:
        raise InputError(f"There is no framework {framework!r}. Choose: {', '.join(FRAMEWORKS)}.")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", id):
        raise InputError(f"{id!r} can't name an assignment. Use letters, digits, - and _: 21-mine.")
    folder = solutions / id
    if folder.exists():
        raise InputError(f"{folder} already exists. Choose another name, or remove it.")
    dialect = _DIALECTS[framework.partition("-")[0]]
    values = dict(zip(("import", "library", "sum", "mean", "tensor"), dialect, strict=True))
    text = Path(__file__).with_suffix(".jinja").read_text(encoding="utf-8")
    template = Template(text, undefined=StrictUndefined, trim_blocks=True)
    context = template.new_context(values | {"id": id, "framework": framework})
    for block, name in {
        "assignment": f"{PUBLIC}/{MODULE}",
        "notebook": f"{id}.py",
        "answers": "answers.py",
        "cases": "cases.toml",
    }.items():
        write_atomically(folder / name, "".join(template.blocks[block](context)))
    return folder
