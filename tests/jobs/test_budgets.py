"""Budgets are exact: under concurrency, between gates, and across a kill."""

import socket
import struct
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from h2.errors import ErrorCodes
from websockets.exceptions import ConnectionClosed

from exitgate.approvals.queue import Answer
from exitgate.engine.transport.pool import Pool
from exitgate.jobs.budgets import Limit, counter_of
from exitgate.jobs.store.redis import RedisStore
from exitgate.jobs.store.sqlite import SqliteStore
from tests.support.gate import InProcessGate, ServedGate, eventually, exchange
from tests.support.jobs import GateJobs
from tests.support.websocket import WebSocketOrigin, open_websocket

URL = "https://api.test/"
CHUNKED = ["-H", "Transfer-Encoding: chunked", "--http1.1"]


def fixer(**budget):
    return {"fixer": {"jobs": {"budget": budget}}}


def spent(gate, job):
    described = gate.jobs.manager.describe(gate.policy, gate.jobs.manager.job(job.id))
    return {unit: each["spent"] for unit, each in described["budget"].items()}


def post(gate, job, body=b""):
    with gate.connect() as sock:
        head = f"POST http://web.test/ HTTP/1.1\r\nHost: web.test\r\nContent-Length: {len(body)}\r\n"
        return exchange(sock, f"{head}{job.header}\r\n".encode() + body).status


@pytest.mark.parametrize("budget", [{"requests": 25}, {"upload": 259}])
def test_two_gates_under_load_let_exactly_the_budget_through(job_gate, keep, plain, budget):
    gate = job_gate(fixer(**budget), web=plain.service("http://web.test", allow="all"))
    gates, job = [gate, keep(InProcessGate(gate.policy_file, store=gate.setup.store))], gate.jobs.start()
    with ThreadPoolExecutor(16) as pool:
        statuses = Counter(pool.map(lambda number: post(gates[number % 2], job, b"0123456789"), range(80)))
    assert statuses == {200: 25, 402: 55}
    assert len(plain.seen) == 25
    assert post(gate, gate.jobs.start()) == 200


def test_what_is_spent_survives_sigkill(keep, policy_file, plain):
    clients = {"fixer": {"services": ["web"], **fixer(requests=3)["fixer"]}}
    path = policy_file({"web": plain.service("http://web.test", allow="all")}, clients=clients)
    gate = keep(ServedGate(path))
    job = keep(GateJobs(gate)).start()
    assert [post(gate, job), post(gate, job)] == [200, 200]
    gate.close()
    gate = keep(ServedGate(path))
    assert [post(gate, job), post(gate, job)] == [200, 402]


def test_a_refused_request_costs_nothing_and_an_exhausted_job_takes_none_of_a_rate(job_gate):
    gate = job_gate(fixer(requests=2, upload=100), {"deny": "/no", "rate": "3/hour"})
    first, second = gate.jobs.start(), gate.jobs.start()
    assert gate.curl(*first.login, f"{URL}no", "-d", "12345").status == 403
    assert [gate.curl(*first.login, URL).status for _ in range(4)] == [200, 200, 402, 402]
    assert [gate.curl(*second.login, URL, "-d", "123").status for _ in range(2)] == [200, 429]
    eventually(lambda: spent(gate, second) == {"requests": 1, "upload": 3})
    assert spent(gate, first) == {"requests": 2, "upload": 0}


def test_an_exhausted_job_causes_no_look_up_and_is_told_which_budget(job_gate):
    gate = job_gate(fixer(requests=0), named={"hosts": ["localhost"], "allow": "all"})
    reply = gate.curl(*gate.jobs.start().login, "https://localhost/")
    assert (reply.status, reply.reason) == (402, "budget_exhausted")
    assert "0 requests (clients.fixer.jobs.budget)" in reply.text
    assert not gate.records("lookup")


def test_a_body_of_unknown_length_is_broken_off_at_the_budget(job_gate):
    gate = job_gate(fixer(upload=300_000))
    job = gate.jobs.start()
    assert gate.curl(*job.login, *CHUNKED, URL, "--data-binary", "@-", data=bytes(100_000)).status == 200
    assert spent(gate, job) == {"upload": 100_000}
    gate.curl(*job.login, *CHUNKED, URL, "--data-binary", "@-", data=bytes(900_000))
    last = gate.wait_for("response", 2)[-1]
    assert last["reason"] == "budget_exhausted"
    assert spent(gate, job)["upload"] == 100_000 + last["bytes_sent"] <= 300_000


def test_a_tunnels_bytes_count(job_gate, plain):
    raw = {"hosts": ["raw.test:80"], "tcp": True, "allow": "all", "connect_to": f"127.0.0.1:{plain.port}"}
    request = b"GET / HTTP/1.1\r\nHost: raw.test\r\n\r\n"
    gate = job_gate(fixer(upload=len(request) + 1), raw=raw)
    with gate.tunnel("raw.test:80", gate.jobs.start().header) as sock:
        assert exchange(sock, request).status == 200
        sock.sendall(request)
        assert "budget" in gate.wait_for("response")[0]["error"]
    assert len(plain.seen) == 1


def test_what_a_failed_request_did_not_send_is_given_back(job_gate, origin):
    gate = job_gate(fixer(requests=5, upload=100))
    job = gate.jobs.start()
    origin.close()
    assert gate.curl(*job.login, URL, "-d", "x" * 60).status == 502
    eventually(lambda: spent(gate, job) == {"requests": 1, "upload": 0})


def test_a_budget_that_a_reload_adds_holds_for_an_upload_under_way(job_gate, origin):
    gate = job_gate({"fixer": {"jobs": {}}})
    command = gate.curl_command(*gate.jobs.start().login, *CHUNKED, "-T", ".", URL)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as upload:
        gate.wait_for("request")
        clients = {"fixer": {"services": ["api"], **fixer(upload=10)["fixer"]}}
        gate.save({"api": origin.service("api.test", allow="all")}, clients=clients)
        upload.communicate(bytes(1000), timeout=20)
    assert gate.wait_for("response")[0]["reason"] == "budget_exhausted"


def test_a_clients_budget_is_for_all_its_jobs_and_starts_again_each_period(job_gate, monkeypatch):
    budget = {"requests": 2, "per": "day"}
    now = datetime.fromisoformat("2031-05-05T23:59:00Z").timestamp()
    for store in (SqliteStore, RedisStore):
        monkeypatch.setattr(store, "now", lambda _: now)
    gate = job_gate(
        {"fixer": {"jobs": {}, "budget": budget}, "ci": {"token": {"file": "token"}, "budget": budget}}
    )
    logins = [gate.jobs.start().login for _ in range(3)] + [["-U", "ci:made-up-plain-token"]] * 3
    replies = [gate.curl(*login, URL) for login in logins]
    assert [reply.status for reply in replies] == [200, 200, 402] * 2
    assert "starts again in 60 s" in replies[-1].text
    now += 60
    assert [gate.curl(*login, URL).status for login in logins] == [200, 200, 402] * 2


@pytest.mark.parametrize(
    ("per", "name", "end"),
    [
        ("hour", "2031-12-31T22", "2031-12-31T23:00Z"),
        ("day", "2031-12-31", "2032-01-01T00:00Z"),
        ("month", "2031-12", "2032-01-01T00:00Z"),
    ],
)
def test_periods_follow_the_calendar(per, name, end):
    now = datetime.fromisoformat("2031-12-31T22:30Z").timestamp()
    counter = counter_of(Limit("ci", None, per, "upload", 1), now)
    assert counter == (f"client/ci/{name}/upload", datetime.fromisoformat(end).timestamp())


def test_a_request_that_leaves_while_it_is_charged_costs_nothing(job_gate, plain, monkeypatch):
    gate = job_gate(fixer(requests=5, upload=100), web=plain.service("http://web.test", allow="all"))
    job, charged, go_on = gate.jobs.start(), threading.Event(), threading.Event()

    spend = type(gate.jobs.store).spend

    def slowly(store, batch):
        refused = spend(store, batch)
        charged.set()
        go_on.wait(20)
        return refused

    monkeypatch.setattr(type(gate.jobs.store), "spend", slowly)
    monkeypatch.setattr("exitgate.jobs.store.background.WAIT_SECONDS", 20)
    with gate.connect() as sock:
        head = f"POST http://web.test/ HTTP/1.1\r\nHost: web.test\r\nContent-Length: 100\r\n{job.header}\r\n"
        sock.sendall(head.encode())
        assert charged.wait(20)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    gate.wait_for("request")
    go_on.set()
    eventually(lambda: spent(gate, job) == {"requests": 0, "upload": 0}, seconds=5)


@pytest.mark.parametrize(("ends", "reason"), [("job", "unknown_client"), ("service", "host_not_allowed")])
def test_a_request_is_refused_if_its_job_or_service_ends_while_it_is_charged(
    job_gate, origin, monkeypatch, ends, reason
):
    expiry = {"expires": datetime.now(UTC) + timedelta(days=1)} if ends == "service" else {}
    gate = job_gate(fixer(requests=5), web=origin.service("web.test", allow="all", **expiry))
    job, store = gate.jobs.start(), type(gate.jobs.store)
    ended = set()

    def slowly(self, batch, spend=store.spend):
        time.sleep(0.05)
        ended.add(ends)
        return spend(self, batch)

    monkeypatch.setattr(store, "now", lambda _: time.time() + 10**6 * ("job" in ended))
    monkeypatch.setattr(
        "exitgate.policy.model.Service.expired", lambda self, _: bool(self.expires) and "service" in ended
    )
    monkeypatch.setattr(store, "spend", slowly)
    monkeypatch.setattr("exitgate.gate.pipeline.Gate._end_unless_allowed", lambda *_: None)  # No timer helps.
    assert gate.curl(*job.login, "https://web.test/").reason == reason
    assert not origin.seen


@pytest.mark.parametrize("status", [200, 504])
def test_a_body_that_is_sent_again_counts_once_even_if_the_second_try_fails(
    job_gate, origin2, monkeypatch, status
):
    async def no_connection(*_):
        raise TimeoutError

    def refuse_once(peer, stream, request):
        if len(origin2.seen) > 1:
            return peer.reply(stream)
        if status != 200:
            monkeypatch.setattr(Pool, "dial", no_connection)
        peer.conn.reset_stream(stream, ErrorCodes.REFUSED_STREAM)
        return peer.flush()

    origin2.default = refuse_once
    gate = job_gate(fixer(requests=5, upload=100), api=origin2.service("api.test"))
    job = gate.jobs.start()
    assert gate.curl(*job.login, "--http2", URL, "-d", "x" * 60).status == status
    assert gate.curl(*job.login, "--http2", URL, "-d", "x" * 60).status == 402
    assert spent(gate, job) == {"requests": 1, "upload": 60}


def test_a_websockets_frames_count(job_gate, keep):
    echo = keep(WebSocketOrigin(lambda peer: [peer.send(message) for message in peer]))
    gate = job_gate(fixer(requests=5, upload=100), api=echo.service("api.test", allow="WS /chat"))
    job = gate.jobs.start()
    as_job = SimpleNamespace(ca=gate.ca, url=gate.url.replace("//", f"//{job.login[1]}@"))
    with open_websocket(as_job) as peer:
        peer.send("x" * 60)
        assert peer.recv(20) == "x" * 60
        peer.send("x" * 60)
        with pytest.raises(ConnectionClosed, match="budget_exhausted"):
            peer.recv(20)
    assert spent(gate, job) == {"requests": 1, "upload": 66}


def test_report_only_keeps_a_budget_and_a_body_over_it_is_never_invited(job_gate, keep, origin):
    strict = job_gate(fixer(upload=10), {"allow": "GET /"})
    gate, job = (
        keep(InProcessGate(strict.policy_file, report_only=True, store=strict.setup.store)),
        strict.jobs.start(),
    )
    expecting = [*job.login, "-v", "-H", "Expect: 100-continue", URL, "-d", "x" * 10]
    first, second = gate.curl(*expecting), gate.curl(*expecting)
    assert (first.status, second.status, len(origin.seen)) == (200, 402, 1)
    assert "100 Continue" not in second.stderr


def test_an_approval_is_for_one_job_and_a_declined_request_costs_nothing(job_gate, origin):
    gate = job_gate(fixer(requests=5, upload=100), {"ask": "POST /**"})
    one, other, approvals = gate.jobs.start(), gate.jobs.start(), gate.setup.approvals
    with ThreadPoolExecutor(1) as pool:
        for job, answer in ((one, Answer(True, "ann", "cli", 600)), (other, Answer(False, "ann", "cli"))):
            reply = pool.submit(gate.curl, *job.login, URL, "-d", "123")
            eventually(approvals.waiting)
            approvals.settle(approvals.waiting()[0].id, answer)
            assert (reply.result().status == 200) == answer.approve
    assert gate.curl(*one.login, URL, "-d", "123").status == 200
    assert spent(gate, one) == {"requests": 2, "upload": 6}
    eventually(lambda: spent(gate, other) == {"requests": 0, "upload": 0})
