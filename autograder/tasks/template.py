"""The small, working, timed assignment that `autograder new` writes."""

import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from autograder.errors import InputError
from autograder.files import write_atomically
from autograder.frameworks import FRAMEWORKS
from autograder.tasks.catalog import PUBLIC
from autograder.tasks.code import MODULE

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
    """Returns the new folder."""
    if framework not in FRAMEWORKS:
        raise InputError(f"There is no framework {framework!r}. Choose: {', '.join(FRAMEWORKS)}.")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", id):
        raise InputError(f"{id!r} can't name an assignment. Use letters, digits, - and _: 21-mine.")
    if (folder := solutions / id).exists():
        raise InputError(f"{folder} already exists. Choose another name, or remove it.")
    dialect = _DIALECTS[framework.partition("-")[0]]
    values = dict(zip(("import", "library", "sum", "mean", "tensor"), dialect, strict=True))
    templates = Environment(
        loader=PackageLoader(__package__, "template_files"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    for template, name in {
        "assignment": f"{PUBLIC}/{MODULE}",
        "notebook": f"{id}.py",
        "answers": "answers.py",
        "cases": "cases.toml",
    }.items():
        text = templates.get_template(f"{template}.jinja").render(
            values, id=id, framework=framework
        )
        write_atomically(folder / name, text)
    return folder
