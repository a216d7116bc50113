"""The site's notebooks: assignments, and chapters for Jupyter, which knows no MyST."""

import json
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import nbformat
from sphinx.application import Sphinx
from sphinx.util import logging

from autograder.book.numbers import EXPECTATION
from book_site.executed import executed_notebook, glued, is_glue
from book_site.install import install_cell

PREFACE = (
    "*A chapter of **Inside fit()**. The bold numbers in the text were measured when the book was "
    "built. When you run the cells, their outputs change, but those numbers stay. Links between "
    "chapters work if you keep the notebooks in one folder.*"
)
_GUIDE = "docs/install"
_OFFER = (
    '<p class="run-this-page"><strong>Run this page yourself.</strong> Download '
    '<a href="{url}" download>{name}</a>. Open it in Jupyter, or in Colab with File &gt; Upload '
    'notebook. Its first cell installs what it needs. <a href="{guide}">The install page</a> '
    "has the steps.</p>"
)
_SEE_FIRST_CELL = "*The install command is in the first cell of this notebook.*"
_BOX = re.compile(
    r"^:::\{(admonition|note|warning|dropdown)\} *([^\n]*)\n(?::\w+:[^\n]*\n)*(.*?)^:::$",
    re.MULTILINE | re.DOTALL,
)
_LINK = re.compile(r"\[([^\]]+)\]\((?!https?:)([^)#]*)(#[^)]*)?\)")
_MYST = re.compile(r"\{[\w:]+\}`|^(?::::|```)+\{.*", re.MULTILINE)


def notebook_name(page: str) -> str:
    """A chapter's assignment is NN-name.ipynb, so the chapter needs another name."""
    return re.sub(r"^(?=\d\d-)", "chapter-", f"{PurePosixPath(page).name}.ipynb")


def _box(match: re.Match[str]) -> str:
    kind, title, body = match.groups()
    if kind == "dropdown":
        title = re.sub(r"`([^`]+)`", r"<code>\1</code>", title)
        return f"<details><summary>{title}</summary>\n\n{body}\n</details>"
    lines = [f"**{title or kind.capitalize()}**", "", *body.splitlines()]
    return "\n".join(f"> {line}".rstrip() for line in lines)


def _link(match: re.Match[str]) -> str:
    chapter = re.fullmatch(r"(\d\d-[\w-]+)\.md", match[2])
    return f"[{match[1]}]({notebook_name(chapter[1])})" if chapter else match[1]


def _filled(role: re.Match[str], texts: Mapping[str, str]) -> str:
    name = EXPECTATION + role[2] if role[1] == "expect" else role[2]
    if name not in texts:
        return role[0]
    space = " " if role[1] == "expect" else ""
    return f"{space}**{texts[name]}**" if texts[name] else ""


def plain_markdown(myst: str, texts: Mapping[str, str]) -> str:
    """The same text without MyST's roles and directives. Raises `ValueError` on an unknown one."""
    text = re.sub(r"\{(glue:text|expect)\}`(\w+)`", lambda role: _filled(role, texts), myst)
    text = re.sub(r"\{download\}`([^<`]+?)\s*<[^`]+>`", r"`\1` (on this chapter's page)", text)
    text = re.sub(r"^:::\{install\}\s*:::$", _SEE_FIRST_CELL, text, flags=re.MULTILINE)
    text = re.sub(r"^\([\w-]+\)=\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"(?<=\S)\n: ", "\n- ", text)
    text = _LINK.sub(_link, _BOX.sub(_box, text))
    if left := _MYST.search(text):
        raise ValueError(f"a notebook can't show {text[left.start() :][:40]!r}")
    return text


def standalone(executed: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """The chapter with its outputs, its numbers written in, and its plotting code folded."""
    texts = glued(executed)
    cells = [nbformat.v4.new_markdown_cell(PREFACE)]
    for cell in executed.cells:
        if cell.cell_type != "code":
            cells.append(nbformat.v4.new_markdown_cell(plain_markdown(cell.source, texts)))
            continue
        folded = {"remove-input", "remove-cell", "hide-input"} & {*cell.metadata.get("tags", [])}
        cells.append(
            nbformat.v4.new_code_cell(
                cell.source,
                execution_count=cell.execution_count,
                outputs=[o for o in cell.outputs if o.get("name") != "stderr" and not is_glue(o)],
                metadata={"jupyter": {"source_hidden": True}} if folded else {},
            )
        )
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


def publish(notebook: nbformat.NotebookNode, address: str, path: Path) -> None:
    """With the install cell first. install.js loads the second file, to correct the address."""
    notebook.cells.insert(0, install_cell(address))
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)
    script = f"saveNotebook({json.dumps(path.name)}, {json.dumps(notebook)});\n"
    Path(f"{path}.js").write_text(script, encoding="utf-8")


def _offer_chapter(app: Sphinx, page: str, _: str, context: dict[str, Any], __: object) -> None:
    executed = executed_notebook(app, page)
    if executed is None:
        return
    name = PurePosixPath(page).with_name(notebook_name(page))
    try:
        publish(standalone(executed), app.config.site_address, Path(app.outdir, "_sources", name))
    except ValueError as error:
        logging.getLogger(__name__).warning("%s", error, location=page)
    else:
        # The theme lists this under its download button.
        context["ipynb_source"] = str(name)
        context["body"] += _OFFER.format(
            url=context["pathto"](f"_sources/{name}", True),
            name=name.name,
            guide=context["pathto"](_GUIDE),
        )


def _offer_assignments(app: Sphinx, error: Exception | None) -> None:
    for source, (_, name) in app.env.dlfiles.items():
        if source.endswith(".ipynb"):
            notebook = nbformat.read(Path(app.srcdir, source), 4)
            publish(notebook, app.config.site_address, Path(app.outdir, "_downloads", name))


def register(app: Sphinx) -> None:
    app.connect("html-page-context", _offer_chapter)
    app.connect("build-finished", _offer_assignments)
