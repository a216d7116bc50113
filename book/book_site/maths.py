"""Maths as MathML, made at build time: browsers draw it with no script."""

import re

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator


def _mathml(node: nodes.Element, display: str) -> str:
    mathml = convert(node.astext(), display=display)
    if unknown := re.search(r"\\[a-zA-Z]+", mathml):
        logging.getLogger(__name__).warning("no MathML for %s", unknown[0], location=node)
    return mathml


def _inline(page: HTML5Translator, node: nodes.math) -> None:
    page.body.append(_mathml(node, "inline"))
    raise nodes.SkipNode


def _block(page: HTML5Translator, node: nodes.math_block) -> None:
    page.body.append(f"{page.starttag(node, 'div', CLASS='formula')}{_mathml(node, 'block')}</div>")
    raise nodes.SkipNode


def register(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_inline, None), (_block, None))
