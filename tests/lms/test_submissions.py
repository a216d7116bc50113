import io
import json
import os
import stat
import tracemalloc
import zipfile
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import nbgrader
import pytest

from autograder import limits
from autograder.course.counting import choose
from autograder.course.entries import Received
from autograder.course.history import History
from autograder.course.lateness import Deadline, LateRule
from autograder.errors import InputError
from autograder.lms.downloads.finding import find_submissions
from autograder.notebooks.reading import read_notebook
from autograder.notebooks.records import Handout

A, B = "03-steps", "01-clocks"
NB = f"{A}.ipynb"
HTML = b"<!DOCTYPE html><html></html>"
STAMP = b"2026-10-02 12:00:00.000000 UTC"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def counted(*arguments):
    """For each student and assignment, the attempt that a new course would count."""
    found, chosen = find_submissions(*arguments), []
    for key, group in groupby(found.submissions, key=lambda own: (own.student, own.assignment)):
        own = list(group)
        attempts = tuple(Received(n, s.attempt, datetime.min) for n, s in enumerate(own))
        history = History(*key, attempts=attempts)
        choice = choose(history, "latest", (), LateRule(history, Deadline(), None, None))
        counts = own[choice.received.number]
        facts = vars(counts) | asdict(counts.attempt)
        extra = [
            name for name in counts.files if name.removesuffix(".ipynb") not in counts.notebooks
        ]
        more = {"doubt": choice.doubt, "attempts": own, "extra_files": extra, "paths": counts.files}
        chosen.append(SimpleNamespace(**facts | more))
    return SimpleNamespace(submissions=chosen, skipped=found.skipped)


@pytest.fixture
def find(tmp_path, course, second_course):
    def find(files, at="", only=None):
        source = write(tmp_path / "class", files) / at
        handouts = [course.handout, second_course.handout]
        return counted(source, handouts, tmp_path / "workspace", only)

    return find


def outcome(submission):
    """The value that the chosen answer returns, or why there is none."""
    if submission.refusal:
        assert not submission.notebooks
        return "refused"
    (name,) = submission.notebooks
    path = submission.paths[f"{name}.ipynb"]
    return read_notebook(path)[0].cells[2].source.split()[-1].strip("'")


def outcomes(found):
    return [(s.student, s.assignment, outcome(s)) for s in found.submissions]


LAYOUTS = {
    "tree": (f"ann/{A}/{NB}", f"bo/{A}/{NB}", "ann", "bo"),
    "folders": (f"ann/{NB}", "bo/work/final.ipynb", "ann", "bo"),
    "by assignment": (f"{A}/ann.ipynb", f"{A}/bo/{NB}", "ann", "bo"),
    "flat": ("ann.ipynb", "bo.b (1).IPYNB", "ann", "bo.b"),
    "flat with titles": (f"ann_{NB}", "03_Steps - bo.ipynb", "ann", "bo"),
    "flat and numbered": ("s_01_03_x.ipynb", "s_2026_10_02.ipynb", "s_01_03_x", "s_2026_10_02"),
    "renamed": ("ann.ipynb.txt", "bo.json", "ann", "bo"),
    "canvas": (f"ann_11_501_{NB}", "bo_LATE_12_502_hw_1_2_x.ipynb", "ann_11", "bo_12"),
    "canvas, one name": (f"ann_11_501_{NB}", f"ann_12_502_{NB}", "ann_11", "ann_12"),
    "canvas, anonymous": (f"anon_aB3_5_{NB}", f"LATE_anon_zz9_6_{NB}", "anon_aB3", "anon_zz9"),
    "moodle": (
        f"Ánn Lee_7_assignsubmission_file/{NB}",
        f"A\u0301nn Lee_8_assignsubmission_file_/sub/{NB}",
        "ann-lee_7",
        "ann-lee_8",
    ),
    "moodle, flat": (
        f"Ann Lee_7_assignsubmission_file_{NB}",
        "李 明_8_assignsubmission_file_hw_1_2_x.ipynb",
        "ann-lee_7",
        "李-明_8",
    ),
    "exchange": (
        f"ann+{A}+2026-10-02 12:00:00.000000 UTC+abc/{NB}",
        f"bo+{A}+2026-10-02 12:00:00.000000 +0200/{NB}",
        "ann",
        "bo",
    ),
}


@pytest.mark.parametrize("wrapper", ["", "Homework 3/", "course/submitted/"])
@pytest.mark.parametrize("packing", ["folder", "zip", "zip in a folder"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_students(find, course, layout, packing, wrapper):
    if (layout, wrapper) == ("by assignment", "Homework 3/"):
        wrapper = "downloads/"  # any other name would be a student's
    first, second, *students = LAYOUTS[layout]
    files = {wrapper + first: course.file("one"), wrapper + second: course.file("two")}
    files |= {".DS_Store": b"", f"__MACOSX/{wrapper}._x.ipynb": b"\0\5\26\7"}
    if packing == "folder":
        found = find(files)
    elif layout == "by assignment" and packing != "zip":
        found = find({"submissions.zip": zipped(files)})
    else:
        found = find({"hw.zip": zipped(files)}, at="hw.zip" if packing == "zip" else "")
    assert outcomes(found) == [(students[0], A, "one"), (students[1], A, "two")]
    assert [(s.doubt, s.warnings) for s in found.submissions] == [("", ())] * 2
    assert not found.skipped


@pytest.mark.parametrize("at", ["", "submitted", "submitted/ann", f"submitted/ann/{A}", None])
def test_any_level_of_a_course_may_be_passed(find, course, at):
    files = {f"submitted/ann/{A}/{NB}": course.file(1), f"submitted/ann/{A}/timestamp.txt": STAMP}
    files[f"release/{A}/{NB}"] = course.file()
    (found,) = find(files, at=f"submitted/ann/{A}/{NB}" if at is None else at).submissions
    assert (found.student, found.submitted_at) == ("ann", datetime(2026, 10, 2, 12, tzinfo=UTC))


@pytest.mark.parametrize(
    ("name", "student"),
    [("ann.ipynb", "ann"), (f"ann/{NB}", "ann"), (f"ann_11_501_{NB}", "ann_11")],
)
def test_one_notebook_may_be_passed(find, course, name, student):
    assert outcomes(find({name: course.file(1)}, at=name)) == [(student, A, "1")]


def test_what_the_lms_says_is_kept(find, course):
    files = {f"leeann_LATE_11_501_{NB}": course.file(1)}
    files["Bo Ng_8_assignsubmission_file/work.zip"] = zipped(
        {f"{A}/{NB}": course.file(2), f"{A}/timestamp.txt": STAMP}
    )
    bo, ann = find(files).submissions
    assert (ann.name, ann.lms_id, ann.marked_late) == ("leeann", "11", True)
    assert (bo.name, bo.lms_id, bo.submitted_at) == ("Bo Ng", "8", None)
    assert bo.file == f"Bo Ng_8_assignsubmission_file/work.zip/{A}/{NB}"


@pytest.mark.parametrize(
    "name", ["Bo_9_assignsubmission_file_x.ipynb", "x_bo_attempt_2020-01-01-00-00-00_x.ipynb"]
)
def test_a_students_own_file_name_cannot_change_its_owner(find, course, name):
    (found,) = find({f"ann_11_501_{name}": course.file(1)}).submissions
    assert (found.student, found.submitted_at) == ("ann_11", None)


def test_odd_names_give_safe_and_distinct_ids(find, course):
    names = ["a*b", "a?b", "a_b", "a\nb", "-a", "x" * 200, "x" * 201, os.fsdecode(b"Jos\xe9")]
    found = find({f"{name}.ipynb": course.file(1) for name in names})
    students = {submission.student for submission in found.submissions}
    assert len(students) == len(names)
    assert {"a_b", "José"} < students
    assert not any(set(student) & set("*?\n/") or len(student) > 140 for student in students)


def test_the_worked_copy_beats_the_blank_original_and_the_litter(find, course):
    files = {NB: course.file(), f"{A} (1).ipynb": course.file(1), f"{A}.html": HTML}
    files |= {f".ipynb_checkpoints/{A}-checkpoint.ipynb": course.file(2), f"{NB}~": course.file(3)}
    (found,) = find({f"ann/{A}/{name}": data for name, data in files.items()}).submissions
    assert (outcome(found), found.doubt, len(found.attempts)) == ("1", "", 2)
    assert found.file.endswith(f"{A} (1).ipynb")


def test_the_later_upload_is_graded(find, course):
    files = {f"ann_11_999_{NB}": course.file("old"), f"ann_11_1000_{A}-1.ipynb": course.file("new")}
    (found,) = find(files).submissions
    assert (outcome(found), found.doubt) == ("new", "")


def test_the_later_timestamp_is_graded_with_its_own_time(find, course):
    files = {f"ann+{A}+2026-10-02 12:00:00 +0000/{NB}": course.file("new")}
    files[f"ann+{A}+2026-10-02 13:00:00 +0200/{NB}"] = course.file("old")
    (found,) = find(files).submissions
    assert (outcome(found), found.submitted_at.hour) == ("new", 12)


def test_differing_attempts_in_no_known_order_are_doubted(find, course):
    (found,) = find({"ann.ipynb": course.file(1), "ann (1).ipynb": course.file(2)}).submissions
    assert outcome(found) == "2"
    assert "ann.ipynb has different answers" in found.doubt


def test_attempts_that_differ_only_in_scratch_work_are_not_doubted(find, course):
    scratch = course.notebook(after=["print(1)"], fast="def make_trainer(model):\n    return 1")
    files = {"ann.ipynb": course.file(1), "ann copy.ipynb": json.dumps(scratch).encode()}
    assert not find(files).submissions[0].doubt


@pytest.mark.parametrize(
    ("good", "bad", "cut", "doubted"),
    [
        ("ann_11_501_a.ipynb", "ann_11_502_b.ipynb", 0, True),
        ("ann_11_502_a.ipynb", "ann_11_501_b.ipynb", -50, False),
        (f"ann/{A}/a.ipynb", f"ann/{A}/b.ipynb", -50, True),
        (f"ann/{A}/a.ipynb", f"ann/{A}/Untitled.ipynb", 0, False),
    ],
)
def test_a_damaged_file_is_doubted_if_it_may_be_the_final_one(
    find, course, good, bad, cut, doubted
):
    (found,) = find({good: course.file(1), bad: course.file(2)[:cut]}).submissions
    assert (outcome(found), bool(found.doubt)) == ("1", doubted)
    assert bad in found.doubt + "".join(found.warnings)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (f"bo/{A}/x.ipynb", b"", "is empty"),
        (f"bo/{A}/{A}.pdf", b"%PDF", "PDF"),
        (f"bo/{A}/timestamp.txt", STAMP, "holds no notebook"),
        (f"bo/{A}/.ipynb_checkpoints/{NB}", b"{}", "holds no notebook"),
        (f"bo/{A}/x.ipynb", b'{"cells": [{"source": "1"}]}', "neither the cells nor the answers"),
        ("bo.ipynb", HTML, "HTML"),
        ("bo.html", HTML, "HTML"),
        ("bo_12_502_x.zip", b"PK\3\4", "damaged or truncated"),
        ("bo_12_502_x.zip", zipped({"x.py": b""}), "holds no notebook"),
        ("bo_12_502_x.zip", zipped({NB: b"{}"}, zipfile.ZIP_BZIP2), "unusual method"),
        ("bo_12_502_x.rar", b"Rar!", "not a ZIP"),
        ("bo_12_link.html", HTML, "HTML"),
        ("Bo_8_assignsubmission_onlinetext/onlinetext.html", HTML, "HTML"),
    ],
    ids=range(13),
)
def test_whoever_handed_in_something_is_refused_alone_with_the_cause(
    find, course, name, content, cause
):
    found = find({"ann.ipynb": course.file(1), name: content})
    assert [entry[1:] for entry in outcomes(found)] == [(A, "1"), (A, "refused")]
    assert cause in found.submissions[1].refusal


def test_a_damaged_file_is_attributed_by_name_content_or_only(find, course, second_course):
    files = {"a.ipynb": course.file(1), "b.ipynb": second_course.file(1), "e.ipynb": b""}
    files |= {f"c_{B}.ipynb": b"", "d.ipynb": course.file(1)[:-50]}
    assert [s.assignment for s in find(files).submissions] == [A, B, B, A, ""]
    assert [s.student for s in find(files, only=B).submissions] == ["b", "c", "e"]


def test_a_notebook_is_recognised_without_its_metadata_or_name(find, second_course):
    notebook = {"cells": [{"cell_type": "code", "source": "def time_it(f):\n    pass"}]}
    (found,) = find({"ann.ipynb": json.dumps(notebook).encode()}).submissions
    assert (found.assignment, list(found.notebooks)) == (B, [B])


def test_a_misfiled_notebook_counts_for_its_own_assignment(find, second_course):
    found = find({f"ann/{A}/{NB}": second_course.file(1)})
    assert outcomes(found) == [("ann", B, "1"), ("ann", A, "refused")]
    assert f"notebook of {B}, not of {A}" in found.submissions[1].refusal


def test_a_misfiled_notebook_does_not_replace_one_filed_rightly(find, second_course):
    files = {f"ann/{A}/{NB}": second_course.file(1), f"ann/{B}/x.ipynb": second_course.file(2)}
    assert outcomes(find(files)) == [("ann", B, "2"), ("ann", A, "refused")]


def test_the_wrong_notebook_in_a_download_is_refused_under_only(find, course, second_course):
    files = {f"{name}_{n}_50{n}_x.ipynb": course.file(1) for n, name in enumerate("ab", 1)}
    found = find(files | {"c_3_503_x.ipynb": second_course.file(1)}, only=A)
    assert outcomes(found)[2] == ("c_3", A, "refused")


def test_a_zipped_course_folder_hands_in_one_assignment(find, course, second_course):
    everything = zipped({f"{A}/{NB}": course.file(1), f"{B}/{B}.ipynb": second_course.file(1)})
    found = find({"ann_11_501_all.zip": everything, f"bo_12_502_{NB}": course.file(2)})
    assert outcomes(found) == [("ann_11", A, "1"), ("bo_12", A, "2")]


def test_only_leaves_out_students_of_other_assignments(find, course, second_course):
    files = {f"ann/{A}/{NB}": course.file(1), f"bo/{B}/x.ipynb": second_course.file(1)}
    files |= {"bo/notes.txt": b"", "cy/essay/x.ipynb": b"", "ann/essay/x.ipynb": b""}
    found = find(files, only=A)
    assert outcomes(found) == [("ann", A, "1")]
    assert not found.submissions[0].warnings
    assert found.skipped == [
        f"{s}/essay is not the folder of an assignment." for s in ("ann", "cy")
    ]
    assert outcomes(find(files))[-1] == ("cy", "", "refused")


def test_files_of_nobody_are_listed(find, course):
    files = {"ann.ipynb": course.file(1), NB: course.file(), "roster.csv": b"", "data/x.npy": b""}
    found = find(files)
    assert outcomes(found) == [("ann", A, "1")]
    assert sorted(message.split()[0] for message in found.skipped) == [
        NB,
        "data/x.npy",
        "roster.csv",
    ]


@pytest.mark.parametrize(
    ("stamp", "said"), [(b"soon", "'soon'"), (b"", "empty"), (None, "no time")]
)
def test_an_unknown_time_gets_a_message_and_the_work_is_graded(find, course, stamp, said):
    files = {f"{student}/{A}/{NB}": course.file(1) for student in ("ann", "bo")}
    files[f"ann/{A}/timestamp.txt"] = STAMP.decode().encode("utf-16")
    if stamp is not None:
        files[f"bo/{A}/timestamp.txt"] = stamp
    ann, bo = find(files).submissions
    assert (ann.submitted_at.hour, bo.submitted_at, outcome(bo)) == (12, None, "1")
    assert said in bo.warnings[0]


def test_paths_cannot_leave_the_workspace(find, course, tmp_path):
    link = zipfile.ZipInfo("link.ipynb")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    names = ["../../out.ipynb", f"{tmp_path}/out.ipynb", "..\\..\\out.ipynb", link]
    found = find({"ann_11_501_x.zip": zipped(dict.fromkeys(names, course.file(1)))})
    assert outcomes(found) == [("ann_11", "", "refused")]
    assert "leads out of its archive" in found.submissions[0].refusal
    assert not list(tmp_path.rglob("*.ipynb"))


def test_links_and_pipes_are_not_opened(find, course, tmp_path):
    root = write(tmp_path / "class", {f"ann/{A}/{NB}": course.file(1)})
    for student in ("bo", "cy"):
        (root / student / A).mkdir(parents=True)
    (root / "bo" / A / NB).symlink_to(root / "ann" / A / NB)
    os.mkfifo(root / "cy" / A / NB)
    (root / "di").mkdir()
    (root / "di" / A).symlink_to(root)
    _, bo, cy, di = find({}).submissions
    assert "is a link" in bo.refusal
    assert "not a regular file" in cy.refusal
    assert (di.assignment, "is a link" in di.refusal) == (A, True)


def nested(content, depth):
    return content if depth == 0 else zipped({"inner.zip": nested(content, depth - 1)})


@pytest.mark.parametrize(
    ("limit", "value", "archive", "cause"),
    [
        ("STUDENT_ARCHIVE_BYTES", 10_000, zipped({NB: b" " * 20_000}), "too large"),
        ("FILE_BYTES", 10_000, zipped({NB: b" " * 20_000}), "too large"),
        ("STUDENT_ARCHIVE_ENTRIES", 2, zipped({f"{n}.ipynb": b"" for n in "abc"}), "many entries"),
        ("ARCHIVE_DEPTH", 3, nested(zipped({NB: b""}), 3), "nested too deeply"),
        ("FOLDER_DEPTH", 20, zipped({"a/" * 500 + NB: b""}), "nested too deeply"),
    ],
    ids=range(5),
)
def test_an_archive_beyond_a_limit_costs_its_student_alone(
    find, course, monkeypatch, limit, value, archive, cause
):
    monkeypatch.setattr(limits, limit, value)
    ann, bo = find({f"ann_11_501_{NB}": course.file(1), "bo_12_502_x.zip": archive}).submissions
    assert outcome(ann) == "1"
    assert cause in bo.refusal


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({f"data/{n}": b"" for n in range(5_000)}, "too many entries"),
        ({f".git/{n}": b"" for n in range(5_000)}, "too many entries"),
        ({"big.ipynb": bytes(limits.UPLOAD_BYTES)}, "too large"),
    ],
    ids=["files", "litter", "bytes"],
)
def test_an_upload_beyond_a_limit_is_refused_before_it_is_unpacked(course, tmp_path, extra, cause):
    source = write(tmp_path / "submitted/ann", {"all.zip": zipped({NB: course.file(1), **extra})})
    found = find_submissions(source, [course.handout], tmp_path / "read", is_upload=True)
    (submission,) = found.submissions
    assert cause in submission.attempt.refusal
    assert not (tmp_path / "read").exists()


def test_a_download_that_cannot_be_used_is_an_error(find, course, monkeypatch):
    whole = zipped({f"ann_11_501_{NB}": course.file(1), "zeros": bytes(1_000_000)})
    files = {"cut.zip": whole[:200], "whole.zip": whole, "all.tar.gz": b""}
    monkeypatch.setattr(limits, "STUDENT_ARCHIVE_BYTES", 1000)
    causes = {"cut.zip": "truncated", "all.tar.gz": "Unpack it", "nowhere": "does not exist"}
    for at, cause in (causes | {"whole.zip": "times its size"}).items():
        with pytest.raises(InputError, match=cause):
            find(files, at=at)
    with pytest.raises(InputError, match=f"Choose from: {A}"):
        find(files, only="03")


def test_memory_does_not_grow_with_the_notebooks_of_a_class(find, course):
    notebook = course.notebook(after=["# " + "x" * 300_000])
    find({f"s{n}.ipynb": json.dumps(notebook).encode() for n in range(30)})
    tracemalloc.start()
    found = find({})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found.submissions) == 30
    assert peak < 10 * 300_000


GUIDE = Path(nbgrader.__file__).parent / "docs/source/user_guide"


@pytest.fixture(scope="module")
def ordinary():
    def handout(name):
        paths = (GUIDE / "source" / name).glob("*.ipynb")
        return Handout(name, {path.stem: read_notebook(path)[0] for path in paths})

    return [handout("ps1_autotest"), handout("ps1")]


def test_nbgraders_example_course(ordinary, tmp_path):
    found = counted(GUIDE, ordinary, tmp_path).submissions
    assert [(s.student, s.assignment) for s in found] == [("bitdiddle", "ps1"), ("hacker", "ps1")]
    for submission in found:
        assert {name: submission.paths[f"{name}.ipynb"].stem for name in submission.notebooks} == {
            "problem1": "problem1",
            "problem2": "problem2",
        }
        assert (list(submission.extra_files), submission.warnings) == (["jupyter.png"], ())
    assert found[0].submitted_at == datetime(2015, 2, 2, 22, 58, 23, 948203, tzinfo=UTC)


def test_nbgraders_example_download_with_its_misnamed_notebook(ordinary, tmp_path):
    archive = GUIDE / "downloaded/ps1/archive"
    hacker = counted(archive / "notebooks.zip", ordinary, tmp_path).submissions[1]
    assert hacker.paths["problem1.ipynb"].name.endswith("myproblem1.ipynb")
    hacker = counted(archive, ordinary, tmp_path).submissions[1]
    assert hacker.paths["problem1.ipynb"].name.endswith("20-30-10_problem1.ipynb")
    assert (len(hacker.notebooks), hacker.submitted_at.hour) == (2, 20)


def test_an_ordinary_assignment_keeps_its_data_and_notes_a_missing_notebook(ordinary, tmp_path):
    first = (GUIDE / "submitted/hacker/ps1/problem1.ipynb").read_bytes()
    files = {"mine.ipynb": first, "data/x.csv": b"1", "data.zip": zipped({"y.csv": b"2"})}
    write(tmp_path / "class/ann/ps1", files)
    write(tmp_path / "class/bo/ps1", {"problem1.ipynb": first, "problem2.ipynb": b""})
    ann, bo = counted(tmp_path / "class", ordinary, tmp_path).submissions
    assert sorted(ann.extra_files) == ["data.zip", "data/x.csv"]
    assert ann.warnings == ("problem2.ipynb is missing, so it earns nothing.",)
    assert "problem2.ipynb is empty" in bo.doubt
