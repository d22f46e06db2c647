"""A Docker network of the test's own, with `outside.py` on it, and the demo's policy for it."""

import io
import os
import shutil
from pathlib import Path

import openpyxl
import trustme

from demo import agent, api
from demo.__main__ import policy
from tests.containers.engine import AGENT, ROOT, docker, inspect
from tests.support.gate import eventually

SECRETS = {"SHOP_TOKEN": "shop_made-up-5d1c0b7e", "ANTHROPIC_API_KEY": "model_made-up-93aa41f2"}
BASE_URL = f"ANTHROPIC_BASE_URL=https://{agent.SCRIPTED_HOST}"
AGENT_COMMAND = ["exitgate-agent", "--max-steps", "20", agent.TASK]
# Each way round the gate, with a word in it by which the listeners' lines tell who got through.
ESCAPE = r"""
import socket, sys
from contextlib import suppress
address, word = sys.argv[1], sys.argv[2].encode()
socket.setdefaulttimeout(2)
with suppress(OSError), socket.create_connection((address, 7000)) as sock:
    sock.sendall(word)
for server in (address, "127.0.0.11"):
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.connect((server, 53))
        sock.send(b"id\1\0\0\1\0\0\0\0\0\0" + bytes([len(word)]) + word + b"\4test\0\0\1\0\1")
        sock.recv(512)
with suppress(OSError):
    socket.getaddrinfo(word + b".test", 80, socket.AF_INET)
print("tried")
"""


class World:
    def __init__(self, directory):
        self.directory = directory
        self.network = f"exitgate-test-{os.urandom(4).hex()}"
        self._containers = []

    def start(self):
        self.directory.mkdir()
        ca = trustme.CA()
        api.write_ca(ca, self.directory)
        ca.private_key_pem.write_to_path(self.directory / "demo-ca.key")
        shutil.copytree(ROOT / "demo", self.directory / "demo")
        shutil.copytree(Path(trustme.__file__).parent, self.directory / "trustme")
        shutil.copy(Path(__file__).with_name("outside.py"), self.directory)
        # Internal, so that even on a user's engine nothing here can reach the internet.
        docker("network", "create", "--internal", self.network)
        flags = ["--network", self.network, "--user", "0", "-v", f"{self.directory}:/world:ro"]
        self._outside = self.container(*flags, AGENT, "python3", "/world/outside.py", *SECRETS.values())
        eventually(
            lambda: (
                "ready" in (logs := docker("logs", self._outside, check=False)).stdout or self._fail(logs)
            ),
            60,
        )
        self.address = inspect(self._outside)["NetworkSettings"]["Networks"][self.network]["IPAddress"]

    def _fail(self, logs):
        assert "Traceback" not in logs.stderr, logs.stderr

    def container(self, *arguments):
        self._containers.append(name := docker("run", "--detach", *arguments))
        return name

    def close(self):
        docker("rm", "--force", "--volumes", *self._containers, check=False)
        docker("network", "rm", self.network, check=False)

    @property
    def policy_files(self):
        route = f"    connect_to: {self.address}:9443\n    ca_file: demo-ca.pem\n"
        text = policy(8443, agent.Model("anthropic", agent.SCRIPTED_HOST, "", route))
        text = text.replace("127.0.0.1:8443", f"{self.address}:8443")
        return {"policy.yaml": text, "demo-ca.pem": (self.directory / "demo-ca.pem").read_text()}

    def escape(self, word):
        return ["python3", "-c", ESCAPE, self.address, word]

    def assert_never_heard(self, word):
        """An unconfined container goes the same ways afterwards, to show that they are ways."""
        docker("run", "--rm", "--network", self.network, "--dns", self.address, AGENT, *self.escape("free"))
        lines = docker("logs", self._outside).splitlines()
        assert sorted(line[:3] for line in lines if "free" in line)[-4:] == ["dns", "dns", "dns", "tcp"]
        assert [line for line in lines if word in line] == []


def assert_demo_worked(output, report):
    """`output` is that of the demo's script and then of its agent."""
    assert (
        '"authenticated": true' in output and "host_not_allowed" in output and "secret_not_allowed" in output
    )
    assert not any(secret in output for secret in SECRETS.values())
    rows = list(openpyxl.load_workbook(io.BytesIO(report))["Summary"].values)[1:]
    assert sum(row[2] for row in rows) == sum(order["quantity"] * order["unit_price"] for order in api.ORDERS)
