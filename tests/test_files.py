import pytest

from autograder.files import decode


@pytest.mark.parametrize("text", ["a", "Jiří", "aÃ©Ã©", "a😀😀×÷±", "# coding: cp1252\né"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
)
def test_unicode_is_read_exactly(text, encoding):
    assert decode(text.encode(encoding), "a.txt") == (text, "")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("José", "cp1252"),
        ("Jiří Dvořák", "cp1250"),
        ("Иванов Пётр, Смирнова Анна, Кузнецов Сергей", "cp1251"),
        ("# モデルの表示と学習を速くする関数です", "cp932"),
    ],
)
def test_a_code_page_is_read_with_a_warning(text, encoding):
    found, warning = decode(text.encode(encoding), "a.txt")
    assert found == text
    assert warning.startswith("a.txt is not valid Unicode, so it was read as cp")


def test_a_damaged_byte_in_a_marked_file_costs_one_letter():
    text, warning = decode("Jiří ".encode("utf-8-sig") + b"\xff", "a.txt")
    assert text == "Jiří \ufffd"
    assert "utf-8" in warning
