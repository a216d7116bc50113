"""Turns each executed chapter into a notebook that reads well in Jupyter, which knows no MyST."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
from sphinx.application import Sphinx
from sphinx.util import logging

PREFACE = (
    "*A chapter of **Inside fit()**. To run it, install the `inside-fit` package. The bold numbers "
    "in the text come from the run that built the book: running the cells renews only the outputs. "
    "Links work between chapters that you keep in one folder.*"
)
_BOX = re.compile(
    r"^:::\{(admonition|note|warning|dropdown)\} *([^\n]*)\n(?::\w+:[^\n]*\n)*(.*?)^:::$",
    re.MULTILINE | re.DOTALL,
)
_LINK = re.compile(r"\[([^\]]+)\]\((?!https?:)([^)#]*)(#[^)]*)?\)")
_MYST = re.compile(r"\{[\w:]+\}`|^(?::::|```)+\{.*", re.MULTILINE)


def _box(match: re.Match[str]) -> str:
    kind, title, body = match.groups()
    if kind == "dropdown":
        title = re.sub(r"`([^`]+)`", r"<code>\1</code>", title)
        return f"<details><summary>{title}</summary>\n\n{body}\n</details>"
    lines = [f"**{title or kind.capitalize()}**", "", *body.splitlines()]
    return "\n".join(f"> {line}".rstrip() for line in lines)


def _link(match: re.Match[str]) -> str:
    chapter = re.fullmatch(r"(\d\d-[\w-]+)\.md", match[2])
    return f"[{match[1]}]({chapter[1]}.ipynb)" if chapter else match[1]


def plain_markdown(myst: str, glued: Mapping[str, str]) -> str:
    """The same text without MyST's roles and directives. Raises `ValueError` on an unknown one."""
    text = re.sub(
        r"\{glue:text\}`(\w+)`", lambda m: f"**{glued[m[1]]}**" if m[1] in glued else m[0], myst
    )
    text = re.sub(r"\{download\}`([^<`]+?)\s*<[^`]+>`", r"`\1` (from `autograder start`)", text)
    text = re.sub(r"^\([\w-]+\)=\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"(?<=\S)\n: ", ": ", text)
    text = _LINK.sub(_link, _BOX.sub(_box, text))
    if left := _MYST.search(text):
        raise ValueError(f"a notebook can't show {text[left.start() :][:40]!r}")
    return text


def _shown(outputs: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    # nb_merge_streams has appended all later printing to the first, but left the later in place.
    printed = next((output for output in outputs if output.get("name") == "stdout"), None)
    return [output for output in outputs if output.output_type != "stream" or output is printed]


def standalone(executed: nbformat.NotebookNode, glued: Mapping[str, str]) -> nbformat.NotebookNode:
    """The chapter with its outputs, its numbers written in, and its plotting code folded."""
    cells = [nbformat.v4.new_markdown_cell(PREFACE)]
    for cell in executed.cells:
        if cell.cell_type != "code":
            cells.append(nbformat.v4.new_markdown_cell(plain_markdown(cell.source, glued)))
            continue
        folded = {"remove-input", "remove-cell", "hide-input"} & {*cell.metadata.get("tags", [])}
        cells.append(
            nbformat.v4.new_code_cell(
                cell.source,
                execution_count=cell.execution_count,
                outputs=_shown(cell.outputs),
                metadata={"jupyter": {"source_hidden": True}} if folded else {},
            )
        )
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


def _replace_download(app: Sphinx, page: str, _: str, context: dict[str, Any], __: object) -> None:
    if "ipynb_source" not in context:
        return
    download = Path(app.outdir, "_sources", context["ipynb_source"])
    glue_file = Path(app.env.mystnb_config.output_folder, f"{page}.glue.json")  # type: ignore[attr-defined]
    outputs = json.loads(glue_file.read_text(encoding="utf-8")) if glue_file.exists() else {}
    glued = {name: output["data"]["text/plain"] for name, output in outputs.items()}
    try:
        nbformat.write(standalone(nbformat.read(download, 4), glued), download)
    except ValueError as error:
        logging.getLogger(__name__).warning("%s", error, location=page)


def register(app: Sphinx) -> None:
    # Late, because the theme copies the executed notebook there during the same event.
    app.connect("html-page-context", _replace_download, priority=900)
