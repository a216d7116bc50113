"""The role {expect}`name`: nothing if the run agrees with the sentence, and a mark if not."""

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.docutils import SphinxRole

from autograder.book.numbers import EXPECTATION
from book_site.executed import executed_notebook, glued

_LOG = logging.getLogger(__name__)


class _Expect(SphinxRole):
    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        mark = nodes.inline(classes=["not-seen"], expectation=self.text)
        self.set_source_info(mark)
        return [mark], []


def _mark(app: Sphinx, doctree: nodes.document) -> None:
    notebook = executed_notebook(app, app.env.docname)
    outcomes = {
        name.removeprefix(EXPECTATION): text
        for name, text in (glued(notebook) if notebook else {}).items()
        if name.startswith(EXPECTATION)
    }
    marks = [node for node in doctree.findall(nodes.inline) if "expectation" in node]
    for unused in outcomes.keys() - {mark["expectation"] for mark in marks}:
        _LOG.warning("no sentence has {expect}`%s`", unused, location=app.env.docname)
    for mark in marks:
        name = mark["expectation"]
        if name not in outcomes:
            _LOG.warning("no cell calls book.expect(%r, ...)", name, location=mark)
        elif outcomes[name]:
            _LOG.info("%s: %s: %s", app.env.docname, name, outcomes[name])
            mark += nodes.Text(outcomes[name])
            continue
        mark.parent.remove(mark)


def register(app: Sphinx) -> None:
    app.add_role("expect", _Expect())
    app.connect("doctree-read", _mark)
