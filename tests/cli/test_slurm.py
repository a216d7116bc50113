"""A real Slurm of this test's own, on loopback: two nodes, each with one card that isn't there."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from autograder.tasks.samples import hand_in
from tests.classroom import by_student, call, command, eventually, listening, run
from tests.hosts import NUMPY_ON_THE_CARD
from tests.term import Term

WAITS = "import time\ndef second_1(n):\n    time.sleep(1)"
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
GresTypes=gpu
NodeName=DEFAULT CPUs=4 RealMemory=32000 Gres=gpu:1
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=class Nodes=one,two Default=YES State=UP
PartitionName=short Nodes=one,two MaxTime=10 State=UP
PartitionName=closed Nodes=one,two State=DOWN
"""


def output(*line):
    return subprocess.run(line, capture_output=True, text=True).stdout


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory, own_environment):
    assert shutil.which("slurmctld") and os.geteuid() == 0, "This needs root, and slurm-wlm."
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    text = CONFIGURATION.format(folder=folder, host=host, ports=free_ports(3))
    (folder / "slurm.conf").write_text(text)
    (folder / "gres.conf").write_text("NodeName=one,two Name=gpu File=/dev/null\n")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]
    with pytest.MonkeyPatch.context() as patch, ExitStack() as daemons:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

        def start(*line):
            daemons.callback(daemons.enter_context(subprocess.Popen(line)).terminate)

        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *munge)
        eventually((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        for node in ("one", "two"):
            start("slurmd", "-D", "-N", node)
        eventually(lambda: output("sinfo", "-hNp", "class", "-o%t").split() == ["idle"] * 2)
        yield
        subprocess.run(["scancel", *queue()], capture_output=True)
        eventually(lambda: not queue())


def queue(*options):
    return output("squeue", "-h", "-o%i", *options).split()


@pytest.fixture
def term(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOGRADER_CALIBRATIONS", str(tmp_path / "a cache's folder"))
    made = Term(tmp_path)
    for number in range(10):
        hand_in(tmp_path / "inbox", f"s{number}", "week-1", made.notebook(second=WAITS))
    return made


def grading(*options):
    own = ("--course", "course", "--json", "--slurm", "--coordinator", "127.0.0.1")
    return "grade", "inbox", *own, *options


def started(term, *options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    line = ["env", "--default-signal", *command(*grading(*options))]  # A runner may ignore SIGINT.
    return subprocess.Popen(line, cwd=term.root, text=True, **pipes)


def read_until(process, words):
    said = ""
    while words not in said:
        line = process.stderr.readline()
        assert line, said
        said += line
    return said


@pytest.mark.slurm
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_class_is_graded_once_though_a_job_is_cancelled(slurm, term, jobs):
    with started(term, "--partition", "class", "--time", "0:20:00", "--jobs", jobs) as coordinator:
        said = read_until(coordinator, "[1/10]")
        first = queue("--states=running")[0]
        facts = output("scontrol", "show", "job", first)
        ports = listening(coordinator.pid)
        (key_folder,) = (term.root / "a cache's folder").glob("slurm-*")
        assert key_folder.stat().st_mode & 0o777 == 0o700
        assert (key_folder / "runner.key").stat().st_mode & 0o777 == 0o600
        subprocess.run(["scancel", first], check=True)
        said += coordinator.stderr.read()
        printed = coordinator.stdout.read()
    assert coordinator.returncode == 0, said
    results = json.loads(printed)["submissions"]
    assert [(r["student"], r["score"]) for r in results] == [(f"s{n}", 6) for n in range(10)]
    assert [said.count(f"] s{n} ") for n in range(10)] == [1] * 10
    # A second job may finish the class while Slurm still lists the cancelled one.
    assert jobs > 1 or f"job {first} has ended" in said
    assert "Traceback" not in said
    assert "TimeLimit=00:20:00" in facts and len(ports) == 1
    eventually(lambda: not queue())
    assert not key_folder.exists()
    eventually(lambda: not list(Path(os.environ["TMPDIR"]).glob("autograder-*")))
    again = run(*grading(), cwd=term.root)
    assert len(by_student(again)) == 10 and "Slurm" not in again.stderr


@pytest.mark.slurm
def test_the_server_starts_a_job_for_an_upload_and_ends_it_when_it_stops(slurm, hosted):
    options = "--slurm", "--coordinator", "127.0.0.1", "--jobs", 1
    server = hosted.start(*options, with_real_runners=True)
    assert not queue()
    assert server.graded("ann")["score"] == 10 and queue()
    server.stop()
    eventually(lambda: not queue())


@pytest.mark.slurm
def test_a_job_grades_on_the_card_that_slurm_gives_it(slurm, term, driver):
    (term.root / "sitecustomize.py").write_text(
        "import sys\nif {'worker', 'autograder.sandbox.server'} & set(sys.orig_argv):\n"
        f"    exec({NUMPY_ON_THE_CARD!r})\n"
        "    from autograder.runners import devices\n"
        "    cards = [devices.Card('Given', 'GPU-aa11'), devices.Card('Not given', 'GPU-bb22')]\n"
        "    devices.survey = lambda: devices.CardSurvey(cards, '570.1')\n"
    )
    for number in range(1, 10):
        shutil.rmtree(term.root / "inbox" / f"s{number}")
    (result,) = by_student(run(*grading("--gpus", "1"), cwd=term.root)).values()
    assert (result["score"], result["runner"]["device"]) == (6, "gpu")
    assert result["runner"]["hardware"].startswith("Given")


@pytest.mark.slurm
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--partition", "no such; one"), "invalid partition"),
        (("--gpus", "9"), "Slurm refuses the job"),
        (("--partition", "short"), "never start job"),
        (("--time", "soon"), "Invalid --time"),
        (("--device", "gpu"), "No GPU can be used"),
    ],
)
def test_a_job_that_cannot_run_stops_the_command_with_its_cause(slurm, term, options, words):
    done = run(*grading(*options), cwd=term.root)
    assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr
    eventually(lambda: not queue())


@pytest.mark.slurm
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_command_takes_its_jobs_out_of_the_queue(slurm, term, number):
    with started(term, "--partition", "closed") as coordinator:
        read_until(coordinator, "is waiting: PartitionDown")
        eventually(lambda: len(queue()) == 2)
        coordinator.send_signal(number)
        said = coordinator.stderr.read()
    assert coordinator.returncode == 130 and "the same command to grade the rest" in said
    eventually(lambda: not queue())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--partition", "gpu"), "need --slurm"),
        (("--slurm", "--scheduler", "tls://127.0.0.1:1"), "its own scheduler"),
        (("--slurm",), "login node"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, monkeypatch, options, words):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = call("grade", tmp_path, "--course", tmp_path / "course", *options)
    assert done.returncode == 2 and words in done.stderr
