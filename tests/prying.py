"""Running a few lines in a worker."""

import textwrap

from autograder.sandbox.reports import cell_report

DENIED = ("PermissionError", "FileNotFoundError", "OSError")
"""Under Landlock a file is forbidden. In a root of the worker's own, it is absent or read-only."""


def outcome(worker, source, seconds=None):
    """The name of the exception that `source` raises, or the text of its value."""
    source = "import ctypes, os, socket, resource, signal, time\n" + textwrap.dedent(source)
    reply = worker.request(
        {"do": "run_cell", "cell": {"source": source, "number": 1}}, seconds=seconds
    )
    last = cell_report(reply.body).outputs[-1:]
    return last and (last[0].get("ename") or last[0]["data"]["text/plain"])
