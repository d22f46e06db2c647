"""Real clients keep sending through real gates while the CA is rotated."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from cryptography import x509

from exitgate.state import State
from tests.support.gate import EXITGATE, ServedGate, eventually, exchange
from tests.support.mitmdump import MitmdumpGate

GET = b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n"


def run_step(state, step):
    subprocess.run([EXITGATE, "ca", step, "--state", state.directory], check=True, capture_output=True)


def signs_with_first(gate):
    with gate.tls("api.test") as sock:
        issuer = x509.load_der_x509_certificate(sock.getpeercert(binary_form=True)).issuer
    return issuer == x509.load_pem_x509_certificate(gate.state.ca_path.read_bytes()).subject


@contextmanager
def load(gates):
    """curl and Python, each on a new connection and with ca.pem as it is then. No request may fail."""
    stop = threading.Event()

    def send(gate):
        rounds = 0
        while not stop.wait(0.02):
            reply = gate.curl("https://api.test/")
            assert reply.status == 200, (reply.stderr, reply.text)
            with gate.tls("api.test") as sock:
                assert exchange(sock, GET).status == 200
            rounds += 1
        return rounds

    with ThreadPoolExecutor(len(gates)) as pool:
        senders = [pool.submit(send, gate) for gate in gates]
        try:
            yield
        finally:
            stop.set()
        assert all(sender.result() for sender in senders)


def test_no_request_fails_on_a_gate_or_on_an_addon_with_a_copy_of_its_files(keep, policy_file, origin):
    services = {"api": origin.service("api.test")}
    gate, policy = keep(ServedGate(policy_file(services))), policy_file(services)
    copy = State.open(policy.parent / "state")

    def hand_over():
        for name in ("ca.pem", "ca.key"):
            shutil.copy(gate.state.directory / name, copy.directory / "draft")
            (copy.directory / "draft").replace(copy.directory / name)

    hand_over()
    gates = [gate, keep(MitmdumpGate(policy))]
    old_ca = gate.state.ca_path.read_bytes()
    kept_open = [keep(each.tls("api.test")) for each in gates]
    assert [exchange(sock, GET).status for sock in kept_open] == [200, 200]
    with load(gates):
        for step in ("prepare", "switch", "finish"):
            run_step(gate.state, step)
            hand_over()
            eventually(lambda: all(map(signs_with_first, gates)))
            assert [exchange(sock, GET).status for sock in kept_open] == [200, 200]
    assert old_ca not in gate.state.ca_path.read_bytes()

    run_step(gate.state, "replace")
    hand_over()
    eventually(lambda: all(each.curl("https://api.test/").status == 200 for each in gates))


def test_a_running_sandbox_keeps_the_ca_that_it_trusts(box):
    script = "echo ready; read go; curl -s -o /dev/null -w '%{http_code}' https://unlisted.test/"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    sandbox = box.start("--", "sh", "-c", script, **pipes)
    assert sandbox.stdout.readline() == "ready\n"
    for step in ("prepare", "switch", "finish"):
        run_step(State(box.state), step)
    assert sandbox.communicate("\n", timeout=30)[0] == "403"
