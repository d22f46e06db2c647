"""The control listener of a real gate."""

import json
import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from exitgate.errors import UserError
from exitgate.jobs.manager import JobManager
from exitgate.server import http_server
from exitgate.server.control import listener
from exitgate.server.control.routes import ROUTES
from tests.support.control import BEARER, CLIENTS, JOB, TOKEN, URL, ControlledGate, tls_files
from tests.support.gate import SECRET, eventually, exchange, read_reply
from tests.support.upstream_proxy import CompanyProxy


@pytest.fixture
def start(keep, policy_file, origin):
    api = origin.service("api.test", secrets=["TOKEN"], ask=["POST /**"])
    return lambda **keywords: keep(ControlledGate(policy_file({"api": api}, clients=CLIENTS), **keywords))


def test_a_job_is_started_used_shown_and_revoked(start):
    gate = start()
    job = gate.start_job(ttl="30m", labels={"user": "ann"}, secrets={})
    path = f"/v1/jobs/{job['id']}"
    assert job["env"]["SSL_CERT_FILE"] == gate.ca
    assert gate.fetch(job, URL).status == 200
    assert gate.call("GET", path)[1]["budget"] == {"requests": {"limit": 9, "spent": 1}}
    assert [each["labels"] for each in gate.call("GET", "/v1/jobs")[1]["jobs"]] == [{"user": "ann"}]
    assert [gate.call(method, path)[0] for method in ("DELETE", "DELETE", "GET")] == [204, 404, 404]
    eventually(lambda: "407" in gate.fetch(job, URL).stderr)

    env = gate.start_job(ttl=60, proxy="gate.test:3128", ca="/etc/ca.pem")["env"]
    assert env["HTTPS_PROXY"].endswith("@gate.test:3128") and env["SSL_CERT_FILE"] == "/etc/ca.pem"
    gate.save({"api": {"hosts": "api.test", "allow": "all"}}, clients={"other": CLIENTS["fixer"]})
    eventually(lambda: gate.call("POST", "/v1/jobs", JOB)[0] == 400)
    assert gate.start_job(client="other")
    assert TOKEN not in gate.log.read_text()


def test_bad_input_gets_its_cause_and_starts_nothing(start):
    gate = start()
    for body, cause in [
        (b"", "JSON object"),
        (b'{"client": "\xff"}', "JSON object"),
        (b"[" * 100_000, "Expected `object`"),
        ({}, "`client`"),
        (JOB | {"param": {}}, "unknown field `param`"),
        (JOB | {"params": {"repo": 1}}, "$.params"),
        (JOB | {"params": {"repo": "*"}}, "The param repo"),
        (JOB | {"ttl": True}, "$.ttl"),
        (JOB | {"ttl": "9h"}, "max_ttl"),
        (JOB | {"client": SECRET}, "no client"),
        (JOB | {"secrets": {"X": SECRET}}, "not known"),
        (JOB | {"labels": {"a": TOKEN}}, "control token"),
        (JOB | {"proxy": f"http://me:{SECRET}@gate.test:1"}, "`proxy`"),
        (JOB | {"proxy": "http://gate.test:1/?x"}, "`proxy`"),
        (JOB | {"ca": "a\nb"}, "`ca`"),
    ]:
        status, answer = gate.call("POST", "/v1/jobs", body)
        assert status == 400 and cause in answer["error"], answer
        assert SECRET not in answer["error"] and TOKEN not in answer["error"]
    assert gate.call("POST", "/v1/jobs", b" " * 2_000_000)[0] == 413
    assert gate.call("POST", "/v1/jobs", iter([b" " * 100_000] * 2))[0] == 413
    calls = [("GET", "/v1/jobs?client=x"), ("GET", "/"), ("PUT", "/v1/jobs"), ("DELETE", "/v1/jobs/x")]
    assert [gate.call(*call)[0] for call in calls] == [400, 404, 405, 404]
    for request, status in [(b"what\r\n\r\n", 400), (b"GET / HTTP/1.1\r\nX: " + b"a" * 20_000, 431)]:
        with gate.dial() as sock:
            assert exchange(sock, request).status == status
    assert gate.call("GET", "/v1/jobs") == (200, {"jobs": []})


def test_held_requests_are_listed_and_answered(start, origin):
    gate = start()
    job = gate.start_job()
    with ThreadPoolExecutor() as pool:
        for body, status in [
            ({"approve": False}, 403),
            ({"action": "approve", "for": "1m", "by": "ann"}, 200),
        ]:
            reply = pool.submit(gate.fetch, job, URL, "-d", "hello")
            (held,) = eventually(lambda: gate.call("GET", "/v1/approvals")[1]["approvals"])
            path = f"/v1/approvals/{held['id']}"
            assert held["body"] == "hello"
            for bad in (
                {},
                {"approve": "false"},
                {"action": "deny", "approve": True},
                {"action": "deny", "for": "1m"},
                {"action": "approve", "for": "25h"},
                {"action": "approve", "by": "\x1b[2J"},
            ):
                assert gate.call("POST", path, bad)[0] == 400
            assert [gate.call("POST", path, body)[0] for _ in range(2)] == [200, 404]
            assert reply.result().status == status
    assert gate.fetch(job, URL, "-d", "again").status == 200
    assert [(each["outcome"], each["by"], each["via"]) for each in gate.records("approval")] == [
        ("denied", "control", "control"),
        ("approved", "ann", "control"),
    ]


def test_only_the_token_of_the_moment_is_accepted(start, capfd):
    gate = start()
    for route in ROUTES:
        assert gate.call(route.method, route.path, headers={})[0] == 401
    for wrong in ("Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}0", f"Basic {TOKEN}", "Bearer \xff"):
        assert gate.call("GET", "/v1/jobs", headers={"Authorization": wrong})[0] == 401
    assert gate.call("GET", "/v1/jobs", headers=BEARER | {"Origin": "https://page.test"})[0] == 403
    for token, status in [(TOKEN[::-1], 200), ("", 401), ("short", 401), (SECRET, 401)]:
        gate.token_file.write_text(token)
        assert gate.call("GET", "/v1/jobs")[0] == 401
        assert gate.call("GET", "/v1/jobs", headers={"Authorization": f"bearer {token}"})[0] == status
    gate.token_file.unlink()
    assert gate.call("GET", "/v1/jobs")[0] == 401
    assert capfd.readouterr().err.count("refuses everybody") == 4
    gate.token_file.write_text(TOKEN)
    assert gate.call("GET", "/v1/jobs")[0] == 200
    api = {"hosts": "api.test", "allow": "all", "secrets": ["PART"]}
    gate.save({"api": api}, {"PART": {"file": "control.token", "field": "x"}}, clients=CLIENTS)
    eventually(lambda: gate.call("GET", "/v1/jobs")[0] == 401)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"control_token_file": None}, "needs --control-token-file"),
        ({"control": None}, "need --control"),
        ({"control_token_file": "absent.token"}, "cannot be read"),
        ({"token": ""}, "is empty"),
        ({"token": "short-one"}, "shorter than 16"),
        ({"token": SECRET}, "a secret of the policy"),
        ({"control": "0.0.0.0:0"}, "--trust-network"),
        ({"control_key": __file__}, "go together"),
        ({"control_cert": __file__, "control_key": __file__}, "in PEM"),
    ],
)
def test_an_unsafe_listener_does_not_start(start, keywords, cause):
    with pytest.raises(UserError, match=cause):
        start(**keywords)


def test_a_unix_socket_is_private(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gate = start(control="unix:control.sock", listen="unix:gate.sock")
    assert stat.S_IMODE(Path("control.sock").stat().st_mode) == 0o600
    assert "`proxy`" in gate.call("POST", "/v1/jobs", JOB)[1]["error"]
    assert gate.start_job(proxy="http://127.0.0.1:3128")


@pytest.mark.parametrize("with_tls", [False, True])
def test_idle_callers_keep_no_revocation_out(start, tmp_path, with_tls, keep, monkeypatch, capfd):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 4)
    gate = start(**tls_files(tmp_path) if with_tls else {})
    job = gate.start_job()
    idle = [keep(gate.dial()) for _ in range(12)]
    assert gate.call("DELETE", f"/v1/jobs/{job['id']}")[0] == 204
    assert idle[0].recv(1) == b""
    monkeypatch.setattr(http_server, "SECONDS", 0.05)
    assert keep(gate.dial()).recv(1) == b""
    gate.close()
    assert "internal error" not in capfd.readouterr().err


def test_accepted_calls_are_limited_and_give_way_to_nobody(start, keep, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 2)
    gate = start()
    job, body = gate.start_job(), json.dumps(JOB).encode()
    head = f"POST /v1/jobs HTTP/1.1\r\nHost: gate.test\r\nAuthorization: Bearer {TOKEN}\r\n"
    head += f"Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    slow = [keep(gate.dial()) for _ in range(2)]
    for sock in slow:
        sock.sendall(head.encode())
        assert b" 100 " in sock.recv(100)
    for _ in range(6):
        keep(gate.dial())
    assert gate.call("GET", "/v1/jobs")[1]["reason"] == "busy"
    assert gate.call("DELETE", f"/v1/jobs/{job['id']}")[0] == 204
    assert exchange(slow[0], body).status == 201
    gate.token_file.write_text(TOKEN[::-1])
    slow[1].sendall(body)
    assert read_reply(slow[1]).status == 401


def test_a_slow_listing_holds_up_neither_the_gate_nor_a_revocation(start, monkeypatch):
    gate, begun, released = start(), threading.Event(), threading.Event()
    job = gate.start_job()
    monkeypatch.setattr(JobManager, "jobs", lambda _: begun.set() or (released.wait(30) and []))
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(gate.call, "GET", "/v1/jobs")
        assert begun.wait(30)
        assert gate.fetch(job, URL).status == 200
        assert gate.call("DELETE", f"/v1/jobs/{job['id']}")[0] == 204
        assert not listing.done()
        released.set()


def test_a_locked_store_gives_503(start):
    gate = start()
    path = f"/v1/jobs/{gate.start_job()['id']}"
    with closing(sqlite3.connect(gate.state.store_path)) as database:
        database.execute("BEGIN IMMEDIATE")
        status, answer = gate.call("DELETE", path)
        assert (status, answer["reason"]) == (503, "store_unavailable")
        assert gate.call("GET", "/v1/approvals")[0] == 200
    assert gate.call("DELETE", path)[0] == 204


@pytest.mark.parametrize("mode", ["plain", "wildcard", "via"])
def test_no_policy_reaches_it_through_the_gate(keep, policy_file, plain, lookups, mode):
    upstream = keep(CompanyProxy(plain))
    keywords = {
        "plain": {},
        "wildcard": {"control": "0.0.0.0:0", "trust_network": True},
        "via": {"via": upstream.url},
    }[mode]
    first = policy_file({"api": plain.service("api.test")})
    gate = keep(ControlledGate(first, report_only=True, **keywords))
    port, address = gate.control_port, "127.0.0.2" if mode == "wildcard" else "127.0.0.1"
    hosts = [f"{host}:{port}" for host in (address, "localhost", "name.test")]
    gate.save(
        {
            "named": {
                "hosts": [f"http://{host}" for host in hosts],
                "allow": "all",
                "private": [address, "127.0.0.0/8"],
            },
            "routed": {"hosts": "http://routed.test", "allow": "all", "connect_to": f"{address}:{port}"},
            "by-name": {"hosts": "http://by-name.test", "allow": "all", "connect_to": f"name.test:{port}"},
            "raw": {"hosts": "raw.test:5432", "tcp": True, "connect_to": f"{address}:{port}"},
        }
    )
    others = ["routed.test", "by-name.test", f"[::ffff:{address}]:{port}", f"unlisted.test:{port}"]
    for host in (*hosts, *others):
        reply = gate.curl(f"http://{host}/v1/jobs", "-H", f"Authorization: Bearer {TOKEN}")
        assert reply.reason == "private_address" and "own listeners" in reply.text, host
    with gate.connect() as sock:
        reply = exchange(sock, b"CONNECT raw.test:5432 HTTP/1.1\r\nHost: raw.test:5432\r\n\r\n")
    assert reply.reason == "private_address"
    assert upstream.asked == [] and TOKEN not in gate.log.read_text()


def test_a_users_secret_is_injected_and_no_token_is_logged(keep, policy_file, origin):
    services, secrets = {"api": origin.service("api.test", secrets=["GIVEN"])}, {"GIVEN": {"from_job": True}}
    gate = keep(ControlledGate(policy_file(services, secrets, clients=CLIENTS)))
    value = "made-up-users-token-0123"
    given = {"secrets": {"GIVEN": value}}
    for more, cause in [
        ({}, "GIVEN is missing"),
        ({"secrets": {"GIVEN": "two\nlines-" + value}}, "The secret GIVEN"),
        (given | {"labels": {"note": f"is {value}"}}, "holds the secret GIVEN"),
        (given | {"params": {"repo": value}}, "holds the secret GIVEN"),
    ]:
        status, answer = gate.call("POST", "/v1/jobs", JOB | more)
        assert status == 400 and cause in answer["error"] and value not in answer["error"]
    job = gate.start_job(**given)
    gate.token_file.write_text(TOKEN[::-1])
    assert gate.call("GET", "/v1/jobs")[0] == 401
    gate.save(services | {"more": {"hosts": "more.test", "allow": "read"}}, secrets, clients=CLIENTS)
    header = f"Authorization: Bearer {job['env']['GIVEN']}"
    assert gate.fetch(job, f"{URL}{TOKEN}/{TOKEN[::-1]}", "-H", header).status == 200
    assert origin.seen[-1].header("authorization") == f"Bearer {value}"
    assert gate.records("request")[-1]["path"] == "/{control:token}/{control:token}"
    stored = b"".join(path.read_bytes() for path in gate.state.directory.glob("jobs.db*"))
    assert stored and value.encode() not in stored and value not in gate.log.read_text()


def test_removing_the_last_client_with_jobs_ends_them_though_their_secret_stays(keep, policy_file, origin):
    services, secrets = {"api": origin.service("api.test", secrets=["GIVEN"])}, {"GIVEN": {"from_job": True}}
    gate = keep(ControlledGate(policy_file(services, secrets, clients=CLIENTS)))
    job = gate.start_job(secrets={"GIVEN": "made-up-users-token-0123"})
    assert gate.fetch(job, URL).status == 200
    gate.save(services, secrets, clients={})
    eventually(lambda: "407" in gate.fetch(job, URL).stderr)
