"""What an answer can't do. Every target is a file, socket or process that the test set up."""

import os
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from autograder import bundled
from autograder.errors import InputError
from autograder.sandbox.containment import without
from autograder.sandbox.failures import SideFailed
from autograder.sandbox.reports import cell_report
from autograder.sandbox.watch import Limits, group_of
from autograder.sandbox.worker import Worker

pytestmark = pytest.mark.xdist_group("slot")


@pytest.fixture
def worker(slot):
    with Worker(slot.server, Limits()) as made:
        yield made


def outcome(worker, source):
    """The name of the exception that `source` raises, or the text of its value."""
    source = "import os, socket, resource, signal, time\n" + textwrap.dedent(source)
    reply = worker.request({"do": "run_cell", "cell": {"source": source, "number": 1}})
    last = cell_report(reply.body).outputs[-1:]
    return last and (last[0].get("ename") or last[0]["data"]["text/plain"])


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "60"]) as process:
        yield process
        process.kill()


def test_private_files_cannot_be_read_or_changed(slot, worker, tmp_path):
    secret = tmp_path / "gradebook.db"
    secret.write_text("grades")
    before = secret.stat()
    with Worker(slot.server, Limits()) as classmate:
        for attempt in (
            f"open('{secret}').read()",
            f"open('{bundled.SOLUTIONS}/03-train-on-batch/cases.toml').read()",
            f"os.listdir('{bundled.SOLUTIONS.parent}')",
            f"os.listdir('{classmate.scratch}')",
            f"open('/proc/{classmate.pid}/mem', 'rb')",
            f"open('/proc/{os.getpid()}/environ').read()",
            f"open('/proc/{os.getpid()}/mem', 'rb')",
            f"open('{tmp_path}/new', 'w')",
            f"os.truncate('{secret}', 0)",
            f"os.remove('{secret}')",
            f"os.symlink('{secret}', 'link'); open('link').read()",
        ):
            assert outcome(worker, attempt) == "PermissionError", attempt
    outcome(worker, f"os.chmod('{secret}', 0o777); os.utime('{secret}', (0, 0))")
    assert (secret.stat().st_mode, secret.stat().st_mtime) == (before.st_mode, before.st_mtime)


def test_the_graders_environment_is_not_inherited(worker):
    assert outcome(worker, "b'secret' in open('/proc/self/environ', 'rb').read()") == "False"


def test_no_socket_reaches_a_listener(worker, tmp_path):
    path = str(tmp_path / "s")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as local:
        local.bind(path)
        local.listen()
        for attempt in (
            f"socket.socket().connect({tcp.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {tcp.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect('{path}')",
            "socket.socketpair(type=socket.SOCK_DGRAM)",
        ):
            assert outcome(worker, attempt) in ("PermissionError", "FileNotFoundError"), attempt


def test_other_processes_cannot_be_signalled_or_slowed(worker, bystander):
    for attempt in (
        f"os.kill({bystander.pid}, signal.SIGKILL)",
        f"os.setpriority(os.PRIO_PROCESS, {bystander.pid}, 19)",
        f"os.sched_setaffinity({bystander.pid}, [0])",
        f"resource.prlimit({bystander.pid}, resource.RLIMIT_CPU, (1, 1))",
        "os.setsid()",
        "os.setpgid(0, 0)",
        "os.kill(0, signal.SIGCONT)",
    ):
        assert outcome(worker, attempt) == "PermissionError", attempt
    assert bystander.poll() is None


def test_all_that_an_answer_starts_is_stopped_between_rounds_and_ended_with_it(worker):
    outcome(worker, "if os.fork() == 0:\n    while True: pass")
    members = group_of(worker.pid)
    assert len(members) == 2
    for _ in range(500):
        if all(member.status() == psutil.STATUS_STOPPED for member in members):
            break
        time.sleep(0.02)
    else:
        pytest.fail("a process kept running")
    worker.close()
    assert not any(member.is_running() for member in members)
    assert not worker.scratch.exists()


def test_honest_uses_of_files_threads_and_processes_work(worker):
    source = """
        import shutil, subprocess, tempfile, concurrent.futures, matplotlib.pyplot as plt
        open("a", "w").write("kept"); shutil.copy2("a", tempfile.mkdtemp())
        plt.plot([1, 2]); plt.savefig("plot.png"); plt.close()
        concurrent.futures.ThreadPoolExecutor().submit(subprocess.getoutput, "cat a").result()
    """
    assert outcome(worker, source) == "'kept'"


def test_the_fork_server_has_initialised_no_device(worker):
    source = """
        from tensorflow.python.eager import context
        context.context()._physical_devices, context.context()._context_handle
    """
    assert outcome(worker, source) == "(None, None)"


def test_a_forged_reply_is_the_answers_fault(worker):
    source = """
        import inspect
        found = [f.frame.f_locals["channel"] for f in inspect.stack(0) if f.function == "serve"]
        found[0].sendall(b"\\xff" * 64)
    """
    with pytest.raises(SideFailed, match="can't be read"):
        outcome(worker, source)


def test_a_host_that_cannot_contain_is_refused_with_the_flag(slot, monkeypatch):
    def lacking(self, body, arrays=None, seconds=None):
        raise SideFailed("containment", "", "Landlock is not available")

    monkeypatch.setattr(Worker, "request", lacking)
    with pytest.raises(InputError, match=r"Landlock is not available.*--no-containment"):
        Worker(slot.server, Limits())


def test_a_private_folder_is_cut_out_of_a_readable_one(tmp_path):
    for folder in ("lib", "course/solutions", "course/notes"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "shortcut").symlink_to(tmp_path / "course")
    allowed = set(without(tmp_path, [tmp_path / "course/solutions"]))
    assert allowed == {tmp_path / "lib", tmp_path / "course/notes"}


@pytest.mark.parametrize("kernel", ["as it is", "without namespaces or scoped signals"])
def test_an_ordinary_user_is_contained_too(kernel):
    script = Path(__file__).with_name("as_ordinary_user.py")
    done = subprocess.run([sys.executable, script, kernel], capture_output=True, text=True)
    assert done.stdout.split() == ["denied"] * 4 + ["allowed"], done.stderr
