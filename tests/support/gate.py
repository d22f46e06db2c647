"""The real gate, in this process or as `exitgate serve`, and clients to reach it with."""

import json
import os
import re
import socket
import ssl
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import yaml

from exitgate.credentials.placeholders import placeholders
from exitgate.gate.settings import GateSettings, PolicySource
from exitgate.network.listen import GateSockets
from exitgate.network.trust import ensure_ca
from exitgate.policy.loader import load_policy
from exitgate.server.background import BackgroundGate
from exitgate.state import State
from tests.support.origin import origin_ca, read_head

SECRET = "made-up/Secret+value_0123456789"
EXITGATE = str(Path(sys.executable).parent / "exitgate")


def write_policy(directory, services, secrets=None, **more):
    """Each secret that a service lists and `secrets` does not define is a file that holds SECRET."""
    listed = {name for service in services.values() for name in service.get("secrets", ())}
    specs = {name: dict((secrets or {}).get(name, {})) for name in listed}
    for name, spec in specs.items():
        if not {"env", "file", "command", "vault", "oauth2", "github_app", "from_job"} & spec.keys():
            (directory / f"{name}.secret").write_text(spec.pop("value", SECRET) + "\n")
            spec["file"] = f"{name}.secret"
    origin_ca().cert_pem.write_to_path(directory / "origin-ca.pem")
    policy = {"version": 1, "services": services, **({"secrets": specs} if specs else {}), **more}
    path = directory / "policy.yaml"
    path.write_text(yaml.safe_dump(policy))
    return path


def eventually(condition, seconds=20):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return value


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes
    head: str
    exit_code: int = 0
    stderr: str = ""

    @property
    def reason(self):
        return self.headers.get("x-exitgate-reason")

    @property
    def text(self):
        return self.body.decode()

    @classmethod
    def parse(cls, data, **more):
        head, _, body = data.partition(b"\r\n\r\n")
        while re.match(rb"HTTP/\S+ 10[023]", head):
            head, _, body = body.partition(b"\r\n\r\n")
        first, *lines = head.decode("latin-1").split("\r\n")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        return cls(int(first.split()[1]) if first else 0, headers, body, head.decode("latin-1"), **more)


class GateClient:
    def __init__(self, policy_file):
        self.policy_file = policy_file
        self.directory = policy_file.parent
        self.state = State.open(self.directory / "state")
        self.log = self.state.audit_path
        self.ca = str(self.state.ca_path)
        ensure_ca(self.state)
        self.policy = load_policy(policy_file)
        self.placeholders = placeholders(self.policy.secrets, self.state.placeholder_key())
        self.port = 0

    def save(self, services, secrets=None, **more):
        """Changes the policy, and gives the gate's record of that."""
        before = len(self.records("policy"))
        write_policy(self.directory, services, secrets, **more)
        return self.wait_for("policy", before + 1)[-1]

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def placeholder(self):
        return self.placeholders["TOKEN"]

    @property
    def bearer(self):
        return f"Authorization: Bearer {self.placeholder}"

    @property
    def env(self):
        trust = dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO"), self.ca)
        proxies = {"https_proxy": self.url, "http_proxy": self.url}
        return {"PATH": os.environ["PATH"], "HOME": str(self.directory), **trust, **proxies}

    def curl_command(self, *arguments):
        options = ["-sS", "--path-as-is", "--globoff", "-m", "100", "--suppress-connect-headers"]
        return ["curl", "-q", *options, "--proxy", self.url, "--noproxy", "", "--cacert", self.ca, *arguments]

    def curl(self, *arguments, data=None):
        done = subprocess.run(self.curl_command("-i", *arguments), input=data, capture_output=True)
        return Reply.parse(done.stdout, exit_code=done.returncode, stderr=done.stderr.decode())

    def refused(self, reply, reason):
        return reply.reason == reason

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def tunnel(self, authority, lines=""):
        sock = self.connect()
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.sendall(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{lines}\r\n".encode())
        head = read_head(sock)
        assert head.startswith(b"HTTP/1.1 200"), head
        return sock

    def tls(self, host, *, port=443, sni=None, alpn=("http/1.1",)):
        context = ssl.create_default_context(cafile=self.ca)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(list(alpn))
        return context.wrap_socket(self.tunnel(f"{host}:{port}"), server_hostname=sni or host)

    def records(self, event="request"):
        whole_lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        return [record for record in map(json.loads, whole_lines) if record["event"] == event]

    def wait_for(self, event, count=1):
        """The log's records of that event, once there are `count` of them."""
        return eventually(lambda: len(records := self.records(event)) >= count and records)


class InProcessGate(GateClient):
    """Quick to start, and open to `monkeypatch`."""

    def __init__(self, policy_file, *, report_only=False, store=None, **settings):
        source = PolicySource(partial(load_policy, policy_file))
        super().__init__(policy_file)
        self.setup = GateSettings.open(
            source, self.policy, self.state, self.log, report_only=report_only, **settings
        )
        self.setup = replace(self.setup, store=store)
        proxy, captured = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
        self.port, self.captured_port = proxy.getsockname()[1], captured.getsockname()[1]
        self._gate = BackgroundGate(self.setup, GateSockets([proxy], [captured]))
        self._gate.start()
        self.wait_for("start")

    def close(self):
        self._gate.stop()
        self.setup.audit.close()


class ServedGate(GateClient):
    def __init__(self, policy_file, *flags, env=None, **popen):
        super().__init__(policy_file)
        self._stderr = self.directory / "stderr.txt"
        command = [EXITGATE, "serve", "-p", policy_file, "--state", self.state.directory]
        with self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                [*command, "--listen", "127.0.0.1:0", *flags],
                stderr=stderr,
                env=os.environ | (env or {}),
                **popen,
            )
        eventually(lambda: "listening on" in self.stderr or self.process.poll() is not None)
        assert "listening on" in self.stderr, self.stderr
        if address := re.search(r"listening on [\d.]+:(\d+)", self.stderr):
            self.port = int(address[1])

    @property
    def stderr(self):
        return self._stderr.read_text()

    @property
    def admin_port(self):
        return int(re.search(r"metrics are at [\d.]+:(\d+)", self.stderr)[1])

    def admin(self, path, method="GET"):
        with socket.create_connection(("127.0.0.1", self.admin_port), timeout=30) as sock:
            return exchange(sock, f"{method} {path} HTTP/1.1\r\nHost: gate.test\r\n\r\n".encode())

    @property
    def peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6

    def close(self):
        self.process.kill()
        self.process.communicate()


def exchange(sock, request):
    """Send raw HTTP/1 and read one reply with a declared length."""
    sock.sendall(request)
    return read_reply(sock)


def read_reply(sock):
    reply = Reply.parse(read_head(sock))
    while len(reply.body) < int(reply.headers.get("content-length", 0)) and (
        piece := sock.recv(min(1 << 16, int(reply.headers["content-length"]) - len(reply.body)))
    ):
        reply.body += piece
    return reply
