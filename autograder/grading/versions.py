"""The course describes the internals of one TensorFlow and one Keras, and refuses others."""

from importlib.metadata import PackageNotFoundError, version

from autograder.errors import InputError

REQUIRED = {"TensorFlow": "2.22", "Keras": "3.16"}


def _installed(*names: str) -> str:
    for name in names:
        try:
            return version(name)
        except PackageNotFoundError:
            continue
    return ""


def tensorflow_version() -> str:
    return _installed("tensorflow", "tensorflow-cpu")


def require_versions(tensorflow: str | None = None, keras: str | None = None) -> None:
    """Checks the given versions, which default to those installed."""
    found = {
        "TensorFlow": tensorflow or tensorflow_version(),
        "Keras": keras or _installed("keras"),
    }
    for name, wanted in REQUIRED.items():
        if not found[name].startswith(f"{wanted}."):
            pins = " ".join(f'"{n.lower()}~={v}.0"' for n, v in REQUIRED.items())
            raise InputError(
                f"This course needs {name} {wanted}, but {found[name] or 'none'} is in use. "
                f"Run `pip install {pins}`, and restart the kernel if you are in a notebook."
            )
