"""Opening nbgrader's gradebook, and changing it all at once or not at all."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from nbgrader import api, dbutil
from sqlalchemy import URL, create_engine, insert, inspect, make_url, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from autograder.course.layout import Layout
from autograder.errors import InputError


@contextmanager
def storage_errors(root: Path) -> Iterator[None]:
    """Turns a full disk, a locked gradebook and their like into a message that names the fix."""
    resume = "then run the same command again. What was already stored is safe."
    full = f"The disk that holds {root} is full. Free some space, {resume}"
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(full) from error
        cause = f"{error.filename or root}: {error.strerror or error}"
        raise InputError(f"Cannot use {cause}. Fix that, {resume}") from error
    except (DBAPIError, api.InvalidEntry) as error:
        cause = str(getattr(error, "orig", error)).splitlines()[0]
        code = getattr(getattr(error, "orig", None), "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            problem = f"is locked by another program. Close that, {resume}"
        elif code == sqlite3.SQLITE_FULL:
            raise InputError(full) from error
        elif code == sqlite3.SQLITE_ERROR:  # A table or a column is missing.
            problem = f"may be from an older nbgrader ({cause}). Run `nbgrader db upgrade` there."
        else:
            problem = f"cannot be used: {cause}. Check the file and the free space, {resume}"
        raise InputError(f"The gradebook in {root} {problem}") from error


def open_gradebook(layout: Layout) -> api.Gradebook:
    url, course_id = make_url(layout.nbgrader.db_url), layout.nbgrader.course_id
    if url.get_backend_name() == "sqlite" and url.database:
        path = layout.root / url.database
        url = url.set(database=str(path))
        if not path.exists() or path.stat().st_size == 0:
            # Built aside, since nbgrader takes a file with any table in it for a finished one.
            partial = path.with_name(f".{path.name}.partial")
            partial.unlink(missing_ok=True)
            _create_tables(url.set(database=str(partial)), course_id)
            partial.replace(path)
    else:
        _create_tables(url, course_id)
    return api.Gradebook(url, course_id)


def _create_tables(url: URL, course_id: str) -> None:
    """As nbgrader would, except that it needs the `alembic` command on PATH."""
    engine = create_engine(url)
    try:
        with engine.begin() as connection:
            if inspect(connection).get_table_names():
                return
            api.Base.metadata.create_all(connection)
            MigrationContext.configure(connection).stamp(
                ScriptDirectory(dbutil.ALEMBIC_DIR), "head"
            )
            if course_id:
                connection.execute(insert(api.Course).values(id=course_id))
    finally:
        engine.dispose()


@contextmanager
def transaction(gradebook: api.Gradebook, write: bool = True) -> Iterator[Session]:
    """A fresh view, so that formgrader's changes show. Gradebook's own methods commit each step."""
    session = gradebook.db()
    try:
        if write and gradebook.engine.dialect.name == "sqlite":
            # Meet another program's lock now, before any file has changed.
            session.execute(text("BEGIN EXCLUSIVE"))
        yield session
        session.commit()
    finally:
        gradebook.db.remove()


def find_assignment(session: Session, name: str) -> api.Assignment | None:
    return session.query(api.Assignment).filter_by(name=name).one_or_none()


def find_entry(session: Session, student: str, assignment: str) -> api.SubmittedAssignment | None:
    """The gradebook's row for one submission."""
    entries = session.query(api.SubmittedAssignment).filter_by(student_id=student)
    return entries.join(api.Assignment).filter(api.Assignment.name == assignment).one_or_none()
