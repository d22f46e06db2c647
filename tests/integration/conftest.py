"""Real servers that are too heavy for `make test`. Each listens on loopback and ends with its test."""

import socket
import subprocess

import pytest

from tests.sandbox.conftest import box, used_state
from tests.support.gate import eventually

__all__ = ["box", "used_state"]


@pytest.fixture(autouse=True)
def no_metadata(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def start_server(tmp_path):
    """Takes a command in which {port} stands for a free port. Gives the process and the port."""
    started = []

    def start(*command, **variables):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        env = {
            "HOME": str(tmp_path),
            "PATH": "/usr/bin:/bin",
            "AWS_EC2_METADATA_DISABLED": "true",
            **variables,
        }
        with (log := tmp_path / "server.log").open("w") as output:
            words = [str(word).replace("{port}", str(port)) for word in command]
            started.append(process := subprocess.Popen(words, env=env, stdout=output, stderr=output))

        def listens():
            assert process.poll() is None, log.read_text()
            with socket.socket() as sock:
                return sock.connect_ex(("127.0.0.1", port)) == 0

        eventually(listens, 90)
        return process, port

    yield start
    for process in started:
        process.kill()
        process.wait()
