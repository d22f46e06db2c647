"""Three replicas behind nginx, each with its own copy of the keys, act as one gate."""

import http.client
import json
import re
import shutil
import socket
import ssl
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.support.gate import EXITGATE, ServedGate, eventually
from tests.support.jobs import StartedJob
from tests.support.redis import DURABLE, RedisServer

TOKEN = "made-up-control-token-0123456789"
BUDGET = 60
CLIENTS = {
    "metered": {"services": ["api"], "jobs": {"budget": {"requests": BUDGET}}},
    "fixer": {"services": ["api"], "jobs": {}},
}
# Without a master process, nginx stays the user that started it. `user` only has to name one that exists.
NGINX = """
{load} user root root; daemon off; master_process off; pid {directory}/nginx.pid; error_log stderr;
events {{}}
stream {{
    upstream gates {{ {servers} }}
    server {{ listen 127.0.0.1:{port}; proxy_pass gates; }}
}}
"""


@contextmanager
def balancer(directory, gates):
    fetched = Path(__file__).parents[2] / ".tools/nginx"
    program = shutil.which("nginx", path=fetched / "sbin") or shutil.which("nginx")
    if not program:
        pytest.skip("nginx is not installed")
    module = Path(program).parents[1] / "lib/nginx/modules/ngx_stream_module.so"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    servers = "".join(f"server 127.0.0.1:{gate.port}; " for gate in gates)
    load = f"load_module {module};" if module.exists() else ""
    (settings := directory / "nginx.conf").write_text(
        NGINX.format(load=load, directory=directory, servers=servers, port=port)
    )

    def listens():
        assert process.poll() is None, "nginx did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([program, "-e", "stderr", "-p", directory, "-c", settings]) as process:
        try:
            eventually(listens)
            yield port
        finally:
            process.kill()


@pytest.fixture
def fleet(keep, policy_file, origin, tmp_path):
    store, keys = keep(RedisServer(tmp_path / "redis", *DURABLE)), tmp_path / "keys"
    (tmp_path / "token").write_text(TOKEN)
    flags = ["--store", store.url, "--control", "127.0.0.1:0", "--control-token-file", tmp_path / "token"]
    gates = []
    for _ in range(3):
        policy = policy_file({"api": origin.service("api.test", ask="DELETE /**")}, clients=CLIENTS)
        if gates:
            shutil.copytree(keys, policy.parent / "state")
        gates.append(keep(ServedGate(policy, *flags)))
        if len(gates) == 1:
            shutil.copytree(
                gates[0].state.directory, keys, ignore=shutil.ignore_patterns("audit*", "chains", "approvals")
            )
    with balancer(tmp_path, gates) as port:
        yield SimpleNamespace(store=store, keys=keys, gates=gates, port=port)


def control(gate, method, path, body=None):
    address = re.search(r"approvals are at (\S+)", gate.stderr)[1]
    data = body and json.dumps(body).encode()
    request = Request(
        f"http://{address}/v1/{path}", data, {"Authorization": f"Bearer {TOKEN}"}, method=method
    )
    with build_opener(ProxyHandler({})).open(request, timeout=20) as reply:
        return json.loads(reply.read() or "null")


def start_job(gate, client):
    started = control(gate, "POST", "jobs", {"client": client})
    return StartedJob(started["id"], client, re.search(r":(\w+)@", started["env"]["HTTPS_PROXY"])[1], {})


def ask(fleet, job, method="GET", path="/"):
    """The status, on a new connection through nginx, by a client that has just loaded the CA's file."""
    context = ssl.create_default_context(cafile=fleet.keys / "ca.pem")
    with closing(http.client.HTTPSConnection("127.0.0.1", fleet.port, context=context, timeout=30)) as client:
        client.set_tunnel("api.test", headers=dict([job.header.strip().split(": ")]))
        try:
            client.request(method, f"{path}?job={job.id}")
        except OSError as error:
            refused = re.search(r"Tunnel connection failed: (\d+)", str(error))
            return int(refused[1]) if refused else repr(error)
        return client.getresponse().status


@contextmanager
def load(fleet, *jobs):
    """Each job asks again and again. Gives their statuses so far."""
    over, statuses = threading.Event(), {job.id: [] for job in jobs}

    def keep_asking(job):
        while not over.wait(0.02):
            statuses[job.id].append(ask(fleet, job))

    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(keep_asking, job) for job in jobs]
        try:
            yield [statuses[job.id] for job in jobs]
        finally:
            over.set()
    for each in running:
        each.result()


def reached(origin, job):
    return sum(job.id in seen.path for seen in origin.seen)


def at(record):
    return datetime.fromisoformat(record["time"]).timestamp()


def holds_a_budget_exactly(fleet, origin):
    job = start_job(fleet.gates[0], "metered")
    with ThreadPoolExecutor(12) as pool:
        assert Counter(pool.map(lambda _: ask(fleet, job), range(150))) == {200: BUDGET, 402: 150 - BUDGET}
    assert reached(origin, job) == BUDGET
    assert all(any(each["verdict"] == "allow" for each in gate.records()) for gate in fleet.gates)
    return job


def revokes_everywhere(fleet, origin):
    over, job = threading.Event(), start_job(fleet.gates[1], "fixer")
    origin.routes["/stream"] = lambda handler: (handler.start(), handler.chunk(b"first\n"), over.wait(60))
    commands = [gate.curl_command("-N", *job.login, "https://api.test/stream") for gate in fleet.gates]
    streams = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    assert [stream.stdout.readline() for stream in streams] == [b"first\n"] * 3
    control(fleet.gates[2], "DELETE", f"jobs/{job.id}")
    revoked = time.time()
    for stream in streams:
        stream.communicate(timeout=20)
    over.set()
    for gate in fleet.gates:
        (ended,) = [record for record in gate.records("response") if "revoked" in (record["error"] or "")]
        assert at(ended) - revoked < 2
    assert [ask(fleet, job) for _ in range(3)] == [407] * 3
    return job


def approves_through_another_replica(fleet, origin):
    job = start_job(fleet.gates[0], "fixer")
    with ThreadPoolExecutor(1) as pool:
        status = pool.submit(ask, fleet, job, "DELETE")
        (holder,) = eventually(lambda: [gate for gate in fleet.gates if gate.records("held")])
        other = next(gate for gate in fleet.gates if gate is not holder)
        (held,) = eventually(lambda: control(other, "GET", "approvals")["approvals"])
        assert reached(origin, job) == 0
        control(other, "POST", f"approvals/{held['id']}", {"action": "approve", "for": "10m"})
        assert status.result() == 200
    assert [ask(fleet, job, "DELETE") for _ in range(3)] == [200] * 3
    assert sum(len(gate.records("held")) for gate in fleet.gates) == 1


def outlives_the_stores_restart(fleet, origin, exhausted, revoked):
    metered, unmet = start_job(fleet.gates[0], "metered"), start_job(fleet.gates[0], "fixer")
    control(fleet.gates[0], "DELETE", f"jobs/{unmet.id}")  # Only the store knows of its end.
    with load(fleet, metered, exhausted, revoked) as (spending, *refused):
        eventually(lambda: len(spending) > 5)
        fleet.store.close()
        eventually(lambda: spending[-6:] == [503] * 6)
        fleet.store.start()
        eventually(lambda: spending[-6:] == [402] * 6, 60)
    assert set(spending) == {200, 402, 503}
    assert [set(each) - {503} for each in refused] == [{402}, {407}]
    assert [ask(fleet, unmet) for _ in range(3)] == [407] * 3
    # A charge that the store took as it died stays counted, though its request was refused.
    assert BUDGET - 2 <= reached(origin, metered) <= BUDGET
    assert (reached(origin, exhausted), reached(origin, revoked)) == (BUDGET, 0)


def rotates_its_ca(fleet, origin, revoked):
    old_ca, job = (fleet.keys / "ca.pem").read_text(), start_job(fleet.gates[0], "fixer")
    with load(fleet, job, revoked) as (served, refused):
        for step in ("prepare", "switch", "finish"):
            subprocess.run([EXITGATE, "ca", step, "--state", fleet.keys], check=True, capture_output=True)
            for gate in fleet.gates:
                for name in ("ca.pem", "ca.key"):
                    Path(shutil.copy(fleet.keys / name, gate.directory)).replace(gate.state.directory / name)
            if step == "switch":
                eventually(lambda: not any(signs_with(old_ca, gate, job) for gate in fleet.gates))
            count = len(served)
            eventually(lambda count=count: len(served) > count + 6)
    assert (set(served), set(refused)) == ({200}, {407})
    assert old_ca not in (fleet.keys / "ca.pem").read_text()


def signs_with(ca, gate, job):
    with suppress(ssl.SSLError), gate.tunnel("api.test:443", job.header) as sock:
        ssl.create_default_context(cadata=ca).wrap_socket(sock, server_hostname="api.test").close()
        return True
    return False


@pytest.mark.timeout(240)
def test_three_replicas_act_as_one(fleet, origin):
    exhausted = holds_a_budget_exactly(fleet, origin)
    revoked = revokes_everywhere(fleet, origin)
    approves_through_another_replica(fleet, origin)
    outlives_the_stores_restart(fleet, origin, exhausted, revoked)
    rotates_its_ca(fleet, origin, revoked)
    for gate in fleet.gates:
        gate.process.terminate()
        assert gate.process.wait(40) == 0
        verify = [EXITGATE, "audit", "verify", "--strict", "--state", gate.state.directory]
        done = subprocess.run(verify, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    let_through = sum(each["verdict"] == "allow" for gate in fleet.gates for each in gate.records())
    assert let_through == len(origin.seen)
