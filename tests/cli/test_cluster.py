"""A real scheduler and two runners on loopback, over TLS."""

import datetime
import json
import re
import subprocess
from contextlib import ExitStack

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Client, Security
from distributed.diagnostics import nvml

from autograder.tasks.samples import hand_in
from tests.classroom import command, eventually, listening, run
from tests.term import Term

WAITS = "import time\ndef second_1(n):\n    time.sleep(1)"


def self_signed(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return str(folder / "cert.pem"), str(folder / "key.pem")


def test_every_submission_is_graded_once_though_a_runner_is_killed(tmp_path):
    term = Term(tmp_path)  # The runners don't have these assignments: each job carries them.
    cert, key = self_signed(tmp_path)
    tls = ("--tls-ca", cert, "--tls-cert", cert, "--tls-key", key)
    with ExitStack() as stack:

        def start(*arguments, module="autograder", **options):
            process = subprocess.Popen(command(*arguments, module=module), text=True, **options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "tls://127.0.0.1:0", *tls, stderr=subprocess.PIPE)
        address = re.search(r"tls://[\d.:]+\d", scheduler.stderr.readline())[0]
        runners = [start("worker", address, "--device", "cpu", *tls) for _ in range(2)]
        security = Security(tls_ca_file=cert, tls_client_cert=cert, tls_client_key=key)
        client = stack.enter_context(Client(address, security=security, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        assert [len(listening(process.pid)) for process in (scheduler, *runners)] == [1, 1, 1]
        assert set(client.run(lambda: nvml.init_once() or nvml.NVML_STATE.name).values()) == {
            "DISABLED_CONFIG"
        }

        port = address.rpartition(":")[2]
        pries = (
            f"import socket\nsecond_1 = lambda n: socket.socket().connect(('127.0.0.1', {port}))"
        )
        for number in range(8):
            answer = WAITS if number else pries
            hand_in(tmp_path / "inbox", f"s{number}", "week-1", term.notebook(second=answer))
        options = ("--course", tmp_path / "course", "--scheduler", address, "--json", *tls)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        coordinator = start("grade", tmp_path / "inbox", *options, cwd=tmp_path, **pipes)
        eventually(lambda: all(client.processing().values()))
        runners[0].kill()
        printed, progress = coordinator.communicate(timeout=600)

    assert coordinator.returncode == 0, progress
    results = json.loads(printed)["submissions"]
    assert [(r["student"], r["score"]) for r in results] == [(f"s{n}", 6) for n in range(8)]
    assert [progress.count(f"] s{n} ") for n in range(8)] == [1] * 8
    assert "PermissionError" in results[0]["tasks"][1]["message"]


def test_tls_files_with_a_plain_address_are_refused(tmp_path):
    options = ("--scheduler", "tcp://127.0.0.1:1", "--tls-ca", tmp_path / "ca")
    done = run("grade", tmp_path, "--course", tmp_path / "course", *options)
    assert done.returncode == 2 and "must start with tls://" in done.stderr
