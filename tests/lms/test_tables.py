import pytest

from autograder.errors import InputError
from autograder.lms.tables import read_table

HEADER = ("Student", "ID", "Score")
ROWS = (("Müller, Zoë", "007", "1,5"), ("Lee, Ann", "8", ""))


def text(separator):
    rows = [[f'"{c}"' if separator in c else c for c in row] for row in (HEADER, *ROWS)]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(content, expect=("Student", "ID")):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, expect)

    return read


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_table_is_read_however_it_was_saved(read, separator, encoding, newline):
    saved = text(separator).replace("\n", newline).encode(encoding)
    table = read(saved)
    assert (table.header, table.rows, table.lines) == (HEADER, ROWS, (2, 3))
    assert table.separator == separator
    assert table.byte_order_mark == (encoding in ("utf-8-sig", "utf-16"))
    assert len(table.warnings) == (1 if encoding == "cp1252" else 0)


@pytest.mark.parametrize(
    "content",
    [
        "Grades, autumn\n\n" + text(";"),
        "Grades;;\n;;\n" + text(";") + ";;\n\n",
        "Course:,CS 101\n" + text(","),
        "Details,,\n,,Marks\n" + text(","),
        text(";").replace("ü", "u\u0308").replace(" ", "\xa0"),
        "sep=;\n" + text(";"),
        text(",").replace("\n", ",,\n"),
        text(";").replace(";", " ; "),
        text(",").replace("8,\n", "8"),
        text(",") + "Student,ID,Score\n",
    ],
)
@pytest.mark.parametrize("expect", [["Student", "ID"], ["in another language"]])
def test_titles_blanks_and_padding_are_left_out(read, content, expect):
    table = read(content, expect)
    assert (table.header, table.rows) == (HEADER, ROWS)


def test_an_expected_heading_finds_the_header_below_a_wide_title(read):
    table = read("Course,CS 101\nSIS_user-id,Name\n1,Ann\n", expect=["SIS User ID"])
    assert (table.column("login", "sis user id"), table.column("login")) == (0, None)


def test_an_assumed_encoding_is_named(read):
    table = read("Student,ID\nJiří Dvořák,1\n".encode("cp1250"))
    assert table.rows == (("Jiří Dvořák", "1"),)
    assert "table.csv is not valid Unicode, so it was read as cp1250" in table.warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n,,\n", "is empty"),
        (b"PK\x03\x04", "Save it as CSV"),
        ("<html>", "Save it as CSV"),
        (text(",") + "Ng, Bo,9,1\n", "4 cells on line 4"),
        (text(",") + '"Ng,9,1\nLi,10,1\n', "line 4 on: a quotation mark"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)
