"""A page's notebook with the outputs of its run."""

from pathlib import Path

import nbformat
from jupyter_cache import get_cache
from sphinx.application import Sphinx


def executed_notebook(app: Sphinx, page: str) -> nbformat.NotebookNode | None:
    """`None` for a page that is no notebook, or that failed to run (which MyST-NB reports)."""
    settings = app.env.mystnb_config  # type: ignore[attr-defined]
    written = Path(settings.output_folder, f"{page}.ipynb")
    if not written.exists():
        return None
    # What MyST-NB writes has no outputs if the run came from the cache.
    cache = get_cache(settings.execution_cache_path)
    try:
        return cache.merge_match_into_notebook(nbformat.read(written, 4))[1]
    except KeyError:
        return None
