"""`exitgate doctor --inside`, in the sandbox and outside it."""

import socket
import subprocess

import pytest

from tests.sandbox.box import EXITGATE, Box

INSIDE = ("exitgate", "doctor", "--inside")


def failing(output):
    return [line[5:].partition(":")[0] for line in output.splitlines() if line.startswith("FAIL")]


def test_the_sandbox_passes_every_check_and_nothing_leaves(tmp_path):
    done = (box := Box(tmp_path)).run("--", *INSIDE)
    assert (done.returncode, [line[:2] for line in done.stdout.splitlines()]) == (0, ["ok"] * 5)
    assert [(each["host"], each["verdict"]) for each in box.requests()] == [
        ("doctor.exitgate.invalid", "deny")
    ]


@pytest.mark.parametrize(
    ("settings", "check"),
    [
        (["SSL_CERT_FILE=/dev/null", "SSL_CERT_DIR=/none"], "CA"),
        (["https_proxy=http://127.0.0.1:9"], "gate"),
        (["https_proxy=", "HTTPS_PROXY="], "gate"),
    ],
)
def test_a_wrong_setting_fails_its_own_check(tmp_path, settings, check):
    done = Box(tmp_path).run("--", "env", *settings, *INSIDE)
    assert (done.returncode, failing(done.stdout)) == (1, [check])


def test_a_probe_that_is_reached_fails():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        probe = f"127.0.0.1:{listener.getsockname()[1]}"
        done = subprocess.run(
            [EXITGATE, *INSIDE[1:], "--probe", probe], env={}, capture_output=True, text=True
        )
    assert done.returncode == 1 and f"{probe} was reached without the gate" in done.stdout


@pytest.mark.parametrize("probe", ["api.test:443", "127.0.0.1", "127.0.0.1:0", "127.0.0.1:99999"])
def test_a_probe_is_an_address_and_a_port(probe):
    done = subprocess.run([EXITGATE, *INSIDE[1:], "--probe", probe], env={}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and "IP:PORT" in done.stderr
