import pytest

from autograder.course.final import Final
from autograder.errors import InputError
from autograder.lms.rosters import read_class_table
from autograder.lms.sheets import fill
from autograder.lms.systems import canvas, moodle

ANN = Final("lab", "ann", 3.0, "graded", raw_score=1.0, email="a@example.org", lms_user_id="41")
CANVAS = "Student;ID;Section;lab (7);Quiz (8)\nPoints Possible;;;{};\nAnn Lee;41;Zoë;;{}\n"
MOODLE = "ID;E-Mail;Bewertung;Bestwertung;Kommentar\nTeilnehmer/in41;a@example.org;;{};{}\n"


@pytest.fixture(params=[(canvas, CANVAS), (moodle, MOODLE)], ids=["canvas", "moodle"])
def export(request, tmp_path):
    def export(maximum, other="", encoding="utf-8"):
        lms, text = request.param
        (tmp_path / "t.csv").write_text(text.format(maximum, other), encoding)
        sheet = lms.grade_sheet(read_class_table(tmp_path / "t.csv"), [ANN], "", {})
        filled = fill(sheet, [ANN], lambda final: ())
        return filled.text.splitlines()[-1].split(";")[sheet.columns["lab"].index], filled.warnings

    return export


@pytest.mark.parametrize(
    ("maximum", "score"),
    [
        *((text, "333.33") for text in ["1000", "1,000.00", "1'000.00", "1’000", "1000.000"]),
        *((text, "333,33") for text in ["1000,00", "1.000,00", "1 000,00", "1\u202f000,0"]),
        ("1,00,000.00", "33333.33"),
        ("1.000.000", "333333,33"),
        ("0,750", "0,25"),
    ],
)
def test_scores_are_scaled_and_keep_the_decimal_mark(export, maximum, score):
    assert export(maximum)[0] == score


@pytest.mark.parametrize("export", [(canvas, CANVAS)], indirect=True)
def test_other_scores_show_the_mark_where_the_maximum_has_none(export):
    assert export("10", other="7,25")[0] == "3,33"


@pytest.mark.parametrize("maximum", ["1,000", "1.000"])
def test_an_ambiguous_maximum_is_refused(export, maximum):
    with pytest.raises(InputError, match="can mean 1 or 1000"):
        export(maximum)


@pytest.mark.parametrize("maximum", ["ten", "10 pts", "1,0,0", "-5", "1,000,00"])
def test_an_unreadable_maximum_is_refused(export, maximum):
    with pytest.raises(InputError, match=r"is not a number|a maximum grade in points"):
        export(maximum)


@pytest.mark.parametrize("export", [(canvas, CANVAS)], indirect=True)
@pytest.mark.parametrize("maximum", ["", "0.00"])
def test_scores_that_cannot_be_scaled_get_a_warning(export, maximum):
    score, warnings = export(maximum)
    assert score == "1"
    assert "the scores are out of 3" in warnings[-1]


def test_an_assumed_encoding_reaches_the_exports_warnings(export):
    assert "not valid Unicode" in export("3", other="é", encoding="cp1252")[1][0]


WITH_A_GAP = (
    "Identifier;Email;Grade;Maximum Grade\nParticipant 40;;;\nParticipant 41;a@example.org;;{}\n"
)


@pytest.mark.parametrize("export", [(moodle, WITH_A_GAP)], indirect=True)
def test_a_row_without_the_maximum_does_not_stop_the_scaling(export):
    assert export("30")[0] == "10"
