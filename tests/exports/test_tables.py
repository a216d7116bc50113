import pytest

from autograder.errors import InputError
from autograder.exports.tables import read_table

HEADER = ("Student", "ID", "Score")
ROWS = (("Müller, Zoë", "007", "1,5"), ("Lee, Ann", "8", ""))


def text(separator):
    rows = [[f'"{c}"' if separator in c else c for c in row] for row in (HEADER, *ROWS)]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(content, expect=()):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, expect)

    return read


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_table_is_read_and_written_back_as_it_was(read, separator, encoding, newline):
    saved = text(separator).replace("\n", newline).encode(encoding)
    table = read(saved)
    assert (table.header, table.rows, table.lines) == (HEADER, ROWS, (2, 3))
    assert table.to_bytes() == saved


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
def test_titles_blanks_and_padding_are_left_out(read, content):
    table = read(content)
    assert (table.header, table.rows) == (HEADER, ROWS)


def test_an_expected_heading_finds_the_header_below_a_wide_title(read):
    table = read("Course,CS 101\nSIS_user-id,Name\n1,Ann\n", expect=["SIS User ID"])
    assert (table.column("login", "sis user id"), table.column("login")) == (0, None)
    assert table.titles == (("Course", "CS 101"),)


def test_text_outside_the_code_page_is_not_lost(read):
    table = read(text(",").encode("cp1252"))
    assert table.to_bytes([["李"]]) == "李\n".encode("utf-8-sig")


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
