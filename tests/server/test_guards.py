"""Nobody sees what isn't theirs, and nothing that has a receipt is lost."""

import errno
import http.client
import io
import os
import random
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

import nbformat
import psutil
import pytest
import requests

from autograder.course.directory import Course
from autograder.server import instructor_pages, student_pages
from autograder.server.links import LinkOwner
from autograder.server.serving import open_site
from autograder.server.uploads import UploadRefused
from autograder.workflows.orders import Order
from tests.classroom import command, eventually, listening
from tests.server.hosting import JSON
from tests.server.test_students import WEEK


def test_a_student_sees_nothing_of_others_or_of_the_instructors(server):
    server.settings("leaderboard = true")
    anns = server.graded("ann", why="ANNS-ANSWER")
    bobs = server.graded("bob", 1, 1)
    seed = (server.term.course / "results/week-1/bob.json").read_text().split('"seed": "')[1][:16]
    pages = {name for _, name in student_pages.PAGES | instructor_pages.PAGES}
    for page in pages - {"download"}:
        for id in (anns["receipt"], bobs["receipt"], "../../ann/1"):
            query = {"student": "ann", "id": id, "attempt": 1, "name": "week-1.ipynb", **WEEK}
            reply = server.get("bob", page, **query)
            assert not any(s in reply.text for s in ("ANNS", "Ann Lee", "HIDDEN", seed, '"ann"'))
            assert reply.headers["Referrer-Policy"] == "no-referrer"
            assert reply.status_code in (200, 404, 405)
    own = {"id": bobs["receipt"], **WEEK}
    assert server.get("bob", "file", name="week-1.ipynb", **own).json()["cells"]
    assert server.get("bob", "file", name="../result-1.json", **own).status_code == 404
    form = {"do": "extend", "extension": "9 days"}
    reply = requests.post(
        server.pages("bob") + "decide",
        form,
        params={"student": "bob", **WEEK},
        headers=server.bearer("bob"),
    )
    assert reply.status_code == requests.get(server.url).status_code == 404
    assert [address.ip for address in listening(server.process.pid)] == ["127.0.0.1"]


def test_a_form_from_another_site_is_refused(server):
    for headers, status in [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": server.url}, 201),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "null"}, 201),
    ]:
        reply = server.post("ann", server.term.notebook(), headers=JSON | headers)
        assert reply.status_code == status


def test_students_text_stays_text(server):
    tag = "<img src=x onerror=alert(1)>"
    receipt = server.post("ann", server.term.notebook(why=tag), f"{tag}.ipynb").json()
    server.result(receipt)
    replies = [
        server.post("ann", "{", f"{tag}.ipynb", headers={}),
        server.get("ann", "attempt", id=receipt["receipt"], **WEEK),
        server.get("instructor", "work", student="ann", **WEEK),
    ]
    assert all("&lt;img" in reply.text and "<img" not in reply.text for reply in replies)


def test_an_oversized_upload_is_refused_before_it_is_sent(server):
    link = urlsplit(server.pages("ann"))
    for header, status in {
        ("Content-Length", 10**10): 413,
        ("Transfer-Encoding", "chunked"): 411,
    }.items():
        connection = http.client.HTTPConnection(link.netloc, timeout=60)
        connection.putrequest("POST", f"{link.path}submit")
        connection.putheader(*header)
        connection.putheader(*server.bearer("ann").popitem())
        connection.endheaders()
        assert connection.getresponse().status == status
    for data, kind in [
        ("x", "multipart/form-data"),
        ("x", "multipart/form-data; boundary=b"),
        ("", ""),
    ]:
        reply = requests.post(
            server.pages("ann") + "submit",
            data,
            headers={"Content-Type": kind} | server.bearer("ann"),
        )
        assert reply.status_code in (400, 422)


def test_every_receipt_survives_kills_with_its_time(hosted):
    hosted.settings("attempts_per_day = 500")
    rng, receipts = random.Random(1), []

    def keep_sending(who):
        with suppress(requests.RequestException):
            while True:
                receipts.append(hosted.send(who, len(receipts) / 100, 0))

    for _ in range(3):
        hosted.start()
        with ThreadPoolExecutor() as students:
            enough = len(receipts) + rng.randint(3, 9)
            sending = students.map(keep_sending, ["ann", "bob", "cy"])
            eventually(lambda: len(receipts) >= enough)  # noqa: B023
            hosted.process.kill()
            hosted.process.wait()
            list(sending)
    hosted.start()
    for receipt in receipts:
        own = hosted.result(receipt)
        assert own["status"] == "graded"
        assert datetime.fromisoformat(own["submitted_at"]).isoformat() == receipt["time"]
    assert not any((hosted.term.course / "incoming").iterdir())


def test_uploads_are_taken_while_a_command_has_the_course_or_the_settings_are_broken(server):
    term = server.term
    with Course.open(term.course, {}):
        first = server.send("ann", 1, 0)
        assert "can't be shown" in server.text("ann", "assignment", **WEEK)
        assert not server.status(first)["done"]
    assert server.result(first)["score"] == 1
    server.settings("counts = ")
    second = server.send("ann", 2, 0)
    assert "not valid TOML" in server.text("instructor") and "TOML" not in server.text("ann")
    server.settings("")
    assert server.result(second)["score"] == 2


def test_an_export_holds_back_an_upload_that_the_server_has_not_looked_at(server):
    server.graded("ann", 1, 0)
    with Course.open(server.term.course, {}):
        server.send("ann", 5, 0)
        server.process.kill()
        server.process.wait()
    assert server.term.scores()["ann"] == "needs_review"
    server.term.run("regrade", "ann")
    assert server.term.scores()["ann"] == 5


def test_commands_and_formgrader_work_beside_a_busy_server(server):
    server.graded("ann", why="Because.")
    done = threading.Event()

    def browse():
        while not done.is_set():
            server.text("ann")

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(browse) for _ in range(3)]
        try:
            for points in (1, 2):
                server.term.by_hand("ann", "why", points)
                assert f"{10 + points} of 12 points" in server.text("ann")
                server.term.run("report")
                assert server.term.scores()["ann"] == 10 + points
        finally:
            done.set()
        assert [reader.result() for reader in readers] == [None] * 3
    assert "Another server" in server.term.run("serve", "--port", 0, status=2).stderr


def test_a_full_disk_refuses_the_upload_and_leaves_nothing(hosted, monkeypatch):
    def full(file):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    term = hosted.term
    files = [("a.ipynb", io.BytesIO(nbformat.writes(term.notebook()).encode()))]
    with open_site(Order(None, term.course, term.root / "solutions"), print) as site:
        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(UploadRefused, match=r"disk is full.*Nothing was handed in"):
            site.uploads.take(LinkOwner("ann"), files, "", datetime.now(UTC))
    assert not any((term.course / "incoming").iterdir()) and not site.grader.queue.waiting()


def test_real_runners_grade_come_back_after_a_crash_and_end_with_the_server(hosted):
    server = hosted.start("--device", "cpu", module="autograder")
    cell = (
        "def second_1(n): return 42 if n < 900 else n\nfrom autograder import submit\nsubmit('x')"
    )
    own = server.graded("ann", 42, cell)
    assert own["score"] == 6 and own["runner"]["protection"] and not own["warnings"]
    assert "978" not in str([task["message"] for task in own["tasks"]])
    children = psutil.Process(server.process.pid).children()
    (runners,) = (child for child in children if "spawn_main" in " ".join(child.cmdline()))
    runners.kill()
    assert server.graded("ann")["score"] == 10
    family = psutil.Process(server.process.pid).children(recursive=True)
    server.process.kill()

    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    eventually(lambda: not any(map(is_alive, family)))


def test_a_clusters_runner_is_waited_for_and_tells_its_progress(hosted):
    with ExitStack() as stack:

        def start(*arguments):
            process = subprocess.Popen(command(*arguments), text=True, stderr=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        said = start("scheduler", "tcp://127.0.0.1:0").stderr
        address = next(line for line in said if "Listening" in line).split()[-1].rstrip(".")
        server = hosted.start("--scheduler", address, module="autograder")
        slow = "import time\ndef second_1(n): return time.sleep(1) or 42"
        receipt = server.send("ann", 42, slow)
        assert server.status(receipt)["place"] == 1
        start("worker", address, "--device", "cpu")
        eventually(lambda: "Grading task 1 of 2" in server.status(receipt)["text"])
        assert server.result(receipt)["score"] == 10
        server.stop()


def test_https(hosted, monkeypatch):
    subprocess.run(
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 1 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1",
        shell=True,
        cwd=hosted.term.root,
        check=True,
        capture_output=True,
    )
    server = hosted.start("--https-cert", "cert.pem", "--https-key", "key.pem")
    to = "--to", server.link("ann")
    assert "can't be trusted" in server.submit(server.term.notebook(), *to, status=2).stderr
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(server.term.root / "cert.pem"))
    assert server.submit(server.term.notebook(), *to, "--json").own["score"] == 10


def test_quiet_connections_are_closed_and_never_keep_an_upload_out(hosted, monkeypatch):
    def connect(sent=b""):
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60))
        connection.sendall(sent)
        return connection

    def is_closed(connection):
        with suppress(ConnectionResetError):
            while connection.recv(65536):
                pass
        return True

    with ExitStack() as stack:
        server = hosted.start(before=("prlimit", "--nofile=256"))
        first, *_ = [connect() for _ in range(300)]
        assert server.graded("ann")["score"] == 10 and is_closed(first)
        server.stop()
        assert "Too many open files" not in (server.term.root / "server.log").read_text()

        monkeypatch.setenv("QUIET_SECONDS", "0.5")
        server.start()
        path, bearer = urlsplit(server.pages("ann")).path, server.bearer("ann")["Authorization"]
        head = f"POST {path}submit HTTP/1.1\r\nHost: a\r\nAuthorization: {bearer}\r\n"
        form = "Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 900\r\n\r\n--b"
        quiet = [connect(sent.encode()) for sent in ("", head, *[head + form] * 4)]
        assert all(map(is_closed, quiet))
        assert server.graded("ann", 1)["attempt"] == 2
