import json
import os
import re
import subprocess
import sys

import nbformat
import pytest

from autograder import limits
from autograder.errors import InputError
from autograder.notebooks.reading import read_notebook

TEXT = "café – naïve"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "work.ipynb"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        notebook, warnings = read_notebook(path)
        nbformat.validate(notebook)
        nbformat.writes(notebook).encode()
        return notebook, warnings

    return read


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_unicode_encoding_gives_the_same_notebook(read, course, encoding, newline):
    clean = course.file(TEXT)
    text = clean.decode().replace("\n", newline).replace("\\n", json.dumps(newline)[1:-1])
    assert read(text.encode(encoding)) == (read(clean)[0], ())


@pytest.mark.parametrize("encoding", ["cp1252", "cp1250", "mac_roman"])
def test_a_code_page_is_read_with_a_warning_that_names_it(read, course, encoding):
    saved = course.file("Renée Müller").decode().encode(encoding)
    notebook, (warning,) = read(saved)
    assumed = re.search(r"read as (\w+)", warning)[1]
    assert notebook == read(saved.decode(assumed).encode())[0]


def test_outputs_are_dropped_however_odd(read, course):
    notebook = course.notebook()
    notebook.cells[2].outputs = ["HUGE", None, {"data": float("nan")}]
    cell = read(json.dumps(notebook).replace('"HUGE"', "9" * 5000).encode())[0].cells[2]
    assert (cell.outputs, cell.execution_count) == ([], None)


def test_nbformat_3_is_converted(read):
    cells = [
        {"cell_type": "heading", "source": ["T"]},
        {"cell_type": "code", "input": ["a\n", "b"]},
    ]
    notebook, warnings = read({"nbformat": 3, "worksheets": [{"cells": cells}]})
    found = [(cell.cell_type, cell.source) for cell in notebook.cells]
    assert found == [("markdown", "# T"), ("code", "a\nb")]
    assert "nbformat 3" in warnings[0]


@pytest.mark.parametrize(
    "odd", [None, 7, "x y", [], [[]], {"a": None}, "cell-1", "\ud800"], ids=ascii
)
def test_odd_ids_and_metadata_are_repaired(read, odd):
    marks = dict.fromkeys(["schema_version", "points", "checksum", "cell_type"], odd)
    marks |= {"schema_version": 1 if odd == 7 else odd, "grade": True, "grade_id": "a"}
    cells = [
        {"id": odd, "cell_type": odd, "source": "\ud800", "metadata": odd, "attachments": odd},
        {"id": odd, "source": None, "metadata": {"nbgrader": odd, "tags": odd, "editable": odd}},
        {"cell_type": "code", "source": "x", "metadata": {"nbgrader": marks, "tags": [odd, odd]}},
    ]
    notebook, _ = read({"cells": cells, "metadata": {"kernelspec": {"name": odd}}})
    assert len({cell.id for cell in notebook.cells}) == 3
    assert notebook.cells[2].metadata.nbgrader.schema_version == 3


def test_a_picture_in_a_written_answer_is_kept(read):
    attachments = {"plot.png": {"image/png": "AAAA"}}
    cell = {"cell_type": "markdown", "source": "", "attachments": attachments}
    assert read({"cells": [cell]})[0].cells[0].attachments == attachments


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (bytes(500), "is empty"),
        (b"\n<!DOCTYPE html>", "HTML"),
        (b"# coding: utf-8\nimport keras\n", "not a notebook: it begins '# coding"),
        (b"%PDF-1.7", "PDF"),
        (b"PK\x03\x04", "ZIP"),
        (b"see my email", "it begins 'see my email'"),
        (b'{"cells": [\n<<<<<<< HEAD\n]}', "merge conflict on line 2"),
        (b'{"cells": [,], "nbformat": 4}', "invalid on line 1"),
        (b'{"cells": [],\n}', "damaged: its JSON is invalid"),
        (b"[" * 100_000, "too deeply nested"),
        ([], "not a notebook"),
        ({"cells": []}, "no cells"),
        ({"cells": [1]}, "not a cell"),
        ({"cells": [{"source": [1]}]}, "not text"),
        ({"cells": [{}] * 5001}, "too many cells"),
        ({"cells": [{"source": "\n" * 500_001}]}, "too long"),
        ({"nbformat": 5, "cells": [{}]}, r"newer notebook format \(nbformat 5\)"),
        ({"cells": [{"metadata": {"nbgrader": {"schema_version": 4}}}]}, "newer nbgrader metadata"),
    ],
    ids=range(20),
)
def test_what_is_not_a_notebook_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=f"^work.ipynb .*{cause}"):
        read(content)


def test_a_notebook_cut_anywhere_is_called_truncated(read, course):
    whole = course.file(TEXT)
    for end in range(1, len(whole), 7):
        with pytest.raises(InputError, match="truncated"):
            read(whole[:end])


def test_huge_files_and_pipes_are_refused_unread(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    for name, cause in {"pipe": "regular file", "huge": "too large", "no": "not exist"}.items():
        with pytest.raises(InputError, match=cause):
            read_notebook(tmp_path / name)


def test_reading_does_not_import_tensorflow():
    code = "import sys, autograder.notebooks.reading; print({'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
