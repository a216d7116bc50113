"""An instructor who has only the wheel has the book's code, and passes it on to no student."""

import os
import zipfile

import pytest

from autograder import bundled
from tests.classroom import FIRST, run


@pytest.mark.course
def test_the_wheel_has_the_book_and_a_bundle_made_from_it_does_not(tmp_path):
    done = run("--wheel", "--no-isolation", "-o", tmp_path, bundled.BOOK.parent, module="build")
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    shipped = {page.name for page in site.glob("autograder/bundled/book/*.md")}
    assert f"{FIRST}.md" in shipped and shipped == {p.name for p in bundled.BOOK.glob("*.md")}

    environment = os.environ | {"PYTHONPATH": str(site)}
    done = run("bundle", "--out", "students.zip", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(tmp_path / "students.zip") as bundle:
        assert not [name for name in bundle.namelist() if "bundled/book" in name]
