"""Runs a training script as Python would, and explains its first `fit` instead of running it.

    python -P -m autograder.explain.script REQUEST SCRIPT [ARGS]

`autograder explain` starts this in a new process, with a `ScriptRequest` as JSON. It must load no
framework before the script does, which may first set the variables that those read as they load.
"""

import atexit
import json
import multiprocessing
import os
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any, NoReturn

from autograder.errors import InputError
from autograder.explain import explain_fit, views


@dataclass(frozen=True)
class ScriptRequest:
    script: str
    budget: float | None
    html_file: str | None
    json_file: str | None
    """Both are absolute, because the script may change its folder."""


class FitCatcher:
    """An import hook that replaces `Model.fit` as soon as the script has imported a Keras."""

    def __init__(self, request: ScriptRequest) -> None:
        self._request = request

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in ("keras", "tf_keras") else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_catch(keras: ModuleType) -> None:
            load(keras)
            if hasattr(keras, "Model"):
                self._catch(keras)

        loader.exec_module = load_and_catch
        return spec

    def _catch(self, keras: Any) -> None:
        real_fit = keras.Model.fit

        def fit(model: Any, *args: Any, **kwargs: Any) -> NoReturn:
            # The script may have sent its own output to a log.
            sys.stdout.flush()
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
            try:
                _refuse_keras_2(keras)
                if type(model).fit is not keras.Model.fit:
                    _say(
                        f"{type(model).__name__} has a fit of its own. The report is about the "
                        "call that it makes to Keras's fit, and leaves out the rest of its work."
                    )
                keras.Model.fit = real_fit
                # The arguments have been through a subclass's fit, and must not go through again.
                model.fit = MethodType(real_fit, model)
                _explain(self._request, model, args, kwargs)
            except (InputError, OSError) as error:
                _stop(2, f"Error: {error}")
            except KeyboardInterrupt:
                _stop(130, "Interrupted.")
            except BaseException:
                traceback.print_exc()
                _stop(1, f"Error: the first fit of {self._request.script} failed, as shown above.")
            _stop(0, f"Stopped {self._request.script} at its first fit. Nothing after it has run.")

        fit.__wrapped__ = real_fit  # type: ignore[attr-defined]  # for code that reads its signature
        keras.Model.fit = fit


def _refuse_keras_2(keras: Any) -> None:
    if keras.__name__ == "tf_keras" or keras.__version__.startswith("2."):
        raise InputError(
            f"The script trains a Keras 2 model ({keras.__name__} {keras.__version__}), and only "
            "Keras 3 can be explained. Use `import keras`, and do not set TF_USE_LEGACY_KERAS."
        )


def _explain(
    request: ScriptRequest, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:

    budget: dict[str, Any] = {"budget": request.budget} if request.budget else {}
    report = explain_fit(model, *args, **kwargs, **budget)
    print(report, flush=True)
    if request.json_file:
        _write(request.json_file, json.dumps(report.to_dict(), indent=1))
    if request.html_file:
        title = f"Where the time goes in {Path(request.script).name}"
        _write(request.html_file, views.html("page", report, title))


def _write(file: str, text: str) -> None:
    Path(file).write_text(text, encoding="utf-8", errors="replace")
    _say(f"Wrote {file}.")


def _say(message: str) -> None:
    print(message, file=sys.__stderr__, flush=True)


def _stop(status: int, message: str) -> NoReturn:
    """End the process here and now.

    An exception would run the script's `except` and `finally` blocks and its exit handlers, and
    one of those may save the untrained model over a trained one.
    """
    try:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        _say(message)
        for child in multiprocessing.active_children():
            child.terminate()
    finally:
        os._exit(status)


def run(request: ScriptRequest, arguments: list[str]) -> None:
    script = request.script
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = os.path.abspath(script)
    sys.argv = [script, *arguments]
    sys.path.insert(0, str(Path(script).resolve().parent))
    sys.meta_path.insert(0, FitCatcher(request))
    ending = (
        2,
        f"Error: {script} ended without calling Keras's Model.fit, so there is nothing to explain. "
        "A training loop of your own, or a fit in another process, is not seen.",
    )
    # At exit, because a thread of the script's may still call fit.
    atexit.register(lambda: _stop(*ending))
    try:
        exec(compile(Path(script).read_bytes(), main.__file__, "exec"), vars(main))
    except KeyboardInterrupt:
        _stop(130, "Interrupted.")
    except SystemExit as stop:
        if stop.code:
            ending = 1, f"Error: {script} exited before its first fit, with {stop.code!r}."
    except BaseException as error:
        own_frames = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(error.with_traceback(own_frames))
        ending = 1, f"Error: {script} failed before its first fit, as shown above."


if __name__ == "__main__":
    run(ScriptRequest(sys.argv[2], **json.loads(sys.argv[1])), sys.argv[3:])
