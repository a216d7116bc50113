"""Grades one submission, and is killed at one point after another.

Run as a module with a prepared course (or a path that doesn't exist), a folder and a stride.
It leaves one damaged course in that folder for each point.
"""

import itertools
import os
import shutil
import signal
import sqlite3
import sys
from functools import partial
from pathlib import Path

from sqlalchemy import Engine, event
from sqlalchemy.orm import configure_mappers

from tests.course.classroom import graded, install, opened, store


def grade(course):
    install(course)
    store(course, graded("ada"), code="second = 2")


def die_at(point):
    """Counts each change to a file, and each statement that changes a database."""
    steps = itertools.count()

    def step(*_):
        if next(steps) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_file(name, arguments):
        if name in ("os.rename", "os.rmdir", "shutil.copyfile") or (
            name == "os.remove" and not str(arguments[0]).endswith(".partial")
        ):
            step()

    def on_statement(connection, cursor, statement, *_):
        if statement.lstrip().startswith(("INSERT", "UPDATE", "DELETE", "CREATE TABLE grade")):
            step()

    def before_commit(connect, *arguments, **options):
        connection = connect(*arguments, **options)
        if "record.db" in str(arguments[0]):
            connection.set_trace_callback(lambda sql: sql.startswith("INSERT") and step())
        return connection

    sqlite3.connect = partial(before_commit, sqlite3.connect)
    sys.addaudithook(on_file)
    event.listen(Engine, "after_cursor_execute", on_statement)
    event.listen(Engine, "commit", step)


def main(start, folder, stride):
    configure_mappers()
    for point in itertools.count(0, stride):
        path = folder / str(point) / "course"
        if start.exists():
            shutil.copytree(start, path)
        if (child := os.fork()) == 0:
            die_at(point)
            with opened(path) as course:
                grade(course)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(status)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
