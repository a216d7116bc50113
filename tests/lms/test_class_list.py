import pytest

from autograder.errors import InputError
from autograder.lms.rosters import enrol, read_roster
from autograder.workflows.session import open_course

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Week 1 (77)
,,,,,Manual Posting
    Points Possible,,,,,12.00
"One, Zoë",101,0071,one,A,
"Two, Student",102,,,A,
"Student, Test",199,,0123456789abcdef0123456789abcdef01234567,A,
"""
WORKSHEET = """\
Identifier,Full name,Email address,Status,Grade,Maximum Grade
Participant 7,Zoë One,one@example.org,Submitted,,12.00
Participant 8,Student Two,two@example.org,Submitted,,12.00
"""
ADDRESSES = ["one@example.org", "two@example.org"]


def read(folder, text):
    (folder / "roster.csv").write_text(text)
    return read_roster(folder / "roster.csv")[0]


def enrolled(term, text):
    with open_course(term.course, None, create=True) as session:
        return [member.student for member in enrol(session.course, read(term.root, text))]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("id,first_name,last_name\none,Zoë,One\ntwo,Student,Two\n", ["one", "two"]),
        ("id,first_name,last_name,section\none,Zoë,One,A\ntwo,Student,Two,A\n", ["one", "two"]),
        (CANVAS, ["one", "twostudent_102"]),
        (
            "LastName,FirstName,ID,SIS Login ID,Section\nOne,Zoë,1,a,A\nTwo,Student,2,b,A",
            ["a", "b"],
        ),
        (
            "First name,Last name,Email address,Groups\n"
            "Zoë,One,one@example.org,A\nStudent,Two,two@example.org,\n",
            ADDRESSES,
        ),
        (
            "First name;Surname;Username;ID number;Email address;Course total (Real)\n"
            "Zoë;One;one;71;one@example.org;-\nStudent;Two;two;;two@example.org;-\n",
            ["one", "two"],
        ),
        (
            "Vorname,Nachname,E-Mail-Adresse\nZoë,One,one@example.org\nStudent,Two,two@example.org",
            ADDRESSES,
        ),
        (WORKSHEET, ADDRESSES),
        (
            WORKSHEET.replace("Identifier,Full name,Email address", "ID,Voller Name,E-Post"),
            ADDRESSES,
        ),
    ],
)
def test_each_kind_of_list_gives_the_same_people(tmp_path, text, ids):
    members = read(tmp_path, text)
    assert [member.student for member in members] == ids
    assert [member.name for member in members] == ["Zoë One", "Student Two"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,last_name\none,One\nONE,Other\n", "'ONE' on line 2, and again on line 3"),
        ("id,email\na,x@example.org\nb,X@example.org\n", "address .* again on line 3"),
        ("id,last_name\none,One\n,Two\n", "no student id on line 3"),
        (CANVAS.replace(",102,", ",101,"), "LMS id '101' on line 4, and again on line 5"),
        (CANVAS.replace(",102,", ",1.02E+13,"), "line 5 that a spreadsheet has rounded"),
        ("first_name,last_name\nZoë,One\n", "no column that says who"),
        ("id,last_name\n", "lists no student"),
    ],
)
def test_a_doubtful_row_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_what_a_spreadsheet_or_a_chat_adds_is_no_part_of_the_class(tmp_path):
    (member,) = read(tmp_path, "```\nid,lms_user_id\n12.0,4101.0\n```\n")
    assert (member.student, member.lms_user_id) == ("12", "4101")


def test_an_id_never_leaves_its_folder(tmp_path):
    (member,) = read(tmp_path, "id,name\n../one,Zoë One\n")
    assert "/" not in member.student and not member.student.startswith(".")


def test_canvas_students_are_the_same_before_and_after_a_download(term):
    term.grade(term.download("first", {"twostudent_102_5001_work.ipynb": term.notebook(1, 1)}))
    text = CANVAS.replace("102,,,", "102,,two,")
    assert enrolled(term, text) == ["one", "twostudent_102"]
    term.grade(term.download("second", {"onezoe_101_5002_work.ipynb": term.notebook()}))
    assert term.scores() == {"one": 10, "twostudent_102": 2}
    done = term.run("export", "--format", "canvas", "--template", term.write("t.csv", text))
    assert "0071,one,A,10\n" in done.stdout


def test_enrolling_again_blanks_nothing(term):
    term.grade(term.download("first", {"One.ipynb": term.notebook()}))
    assert enrolled(term, "id,name,email\none,Zoë One,one@example.org\n") == ["One"]
    assert enrolled(term, "id,name,email\none,,\n") == ["One"]
    assert enrolled(term, WORKSHEET) == ["One", "two@example.org"]
    row = term.rows()["One"]
    assert (row["name"], row["email"]) == ("Zoë One", "one@example.org")


def test_a_name_alone_gives_nobody_another_students_work(term):
    term.grade(term.download("a", {"Zoë One_7_assignsubmission_file/a.ipynb": term.notebook()}))
    assert enrolled(term, "id,name\none,Zoë One\n") == ["one"]
    assert enrolled(term, WORKSHEET) == ["zoe-one_7", "two@example.org"]


def test_canvas_roster_report_gives_the_number_in_the_downloads(tmp_path):
    row = "Zoë One,101,0071,one@example.org,{}\n"
    header = "Student Name,Student ID,Student SIS ID,Email,Section Name\n"
    (member,) = read(tmp_path, header + row.format("A") + row.format("B"))
    assert (member.name, member.lms_user_id) == ("Zoë One", "101")
