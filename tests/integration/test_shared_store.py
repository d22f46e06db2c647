"""What is particular to the store that replicas share. tests/jobs/ runs against it too."""

import json
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import trustme

import exitgate
from exitgate.errors import UserError
from exitgate.jobs.store import Charge, StoreUnavailable
from exitgate.jobs.store.redis import PREFIX, RedisStore
from exitgate.network.store_address import parse_store
from exitgate.server import reload
from tests.support.gate import EXITGATE, SECRET, InProcessGate, ServedGate, eventually
from tests.support.jobs import GateJobs
from tests.support.redis import DURABLE, RedisServer

URL = "https://api.test/"
CLIENTS = {
    "fixer": {"services": ["api"], "jobs": {"params": ["repo"]}},
    "plain": {"services": ["free", "rated"], "token": {"env": "PLAIN_TOKEN"}},
}
AS_PLAIN = ["-U", "plain:made-up-plain-token"]
JOB = {"repo": "app-name", "secrets": {"TOKEN": SECRET}, "labels": {"user": "ann-name"}}


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setattr(reload, "POLL_SECONDS", 0.05)
    monkeypatch.setenv("PLAIN_TOKEN", "made-up-plain-token")


@pytest.fixture
def server(keep, tmp_path):
    return keep(RedisServer(tmp_path / "redis", *DURABLE))


@pytest.fixture
def policy(policy_file, origin, other, plain):
    services = {
        "api": origin.service("api.test", secrets=["TOKEN"]),
        "free": other.service("other.test"),
        "rated": plain.service("http://rated.test", rate="3/hour"),
    }
    return policy_file(services, {"TOKEN": {"from_job": True}}, clients=CLIENTS)


@pytest.fixture
def gate(keep, policy, server):
    gate = keep(InProcessGate(policy, store=server.address))
    gate.jobs = keep(GateJobs(gate, server.address))
    return gate


def test_a_rate_holds_for_all_replicas_together_and_says_how_long_to_wait(keep, gate, server):
    gates = [gate, *(keep(InProcessGate(gate.policy_file, store=server.address)) for _ in range(2))]
    replies = [each.curl(*AS_PLAIN, "http://rated.test/") for each in gates * 3]
    assert [reply.status for reply in replies] == [200] * 3 + [429] * 6
    assert 3500 < int(replies[-1].headers["retry-after"]) <= 3600
    assert not gate.state.store_path.exists()


def test_a_rates_window_slides(keep, server):
    store, rate = keep(RedisStore(server.address)), Charge("rate/a", 1, 2, 0, 0.3)
    first, second, third = store.spend([[rate]] * 3)
    assert (first, second, third.counter) == (None, None, "rate/a")
    eventually(lambda: store.spend([[rate]]) == [None])
    assert time.time() >= third.until


@pytest.mark.parametrize("failure", ["down", "silent", "read-only", "full"])
def test_while_it_fails_what_needs_it_is_refused_and_it_recovers(gate, server, origin, failure):
    over = threading.Event()
    origin.routes["/stream"] = lambda handler: (handler.start(), handler.chunk(b"first\n"), over.wait(60))
    job, client = gate.jobs.start(**JOB), server.client()
    fail, mend = {
        "down": (server.close, server.start),
        "silent": (server.freeze, server.thaw),
        "read-only": (
            lambda: client.config_set("min-replicas-to-write", 1),
            lambda: client.config_set("min-replicas-to-write", 0),
        ),
        "full": (lambda: client.config_set("maxmemory", 1), lambda: client.config_set("maxmemory", 0)),
    }[failure]
    with subprocess.Popen(
        gate.curl_command("-N", *job.login, f"{URL}stream"), stdout=subprocess.PIPE
    ) as stream:
        assert stream.stdout.readline() == b"first\n"
        fail()
        assert stream.wait(20) != 0
    over.set()
    assert "503" in gate.curl(*job.login, URL).stderr
    assert gate.curl(*AS_PLAIN, "http://rated.test/").reason == "store_unavailable"
    assert gate.curl(*AS_PLAIN, "https://other.test/").status == 200
    mend()
    eventually(lambda: gate.curl(*job.login, URL).status == 200)
    assert gate.curl(*AS_PLAIN, "http://rated.test/").status == 200


def test_reading_it_gives_nothing_and_writing_to_it_makes_no_job(gate, server, origin):
    job, revoked, client = gate.jobs.start(**JOB), gate.jobs.start(**JOB), server.client()
    assert gate.curl(*revoked.login, URL).status == 200
    key, rows = (
        f"{PREFIX}job:{revoked.id}",
        {each.id: client.hgetall(f"{PREFIX}job:{each.id}") for each in (job, revoked)},
    )
    on_disk = b"".join(path.read_bytes() for path in server.directory.rglob("*") if path.is_file())
    assert job.id.encode() in on_disk
    assert not any(text.encode() in on_disk for text in (SECRET, job.token[-48:], "app-name", "ann-name"))

    gate.jobs.revoke(revoked.id)
    gate.wait_for("job_end")
    client.hset(key, mapping=rows[revoked.id])  # As a failover might.
    unmet = gate.jobs.start(**JOB)
    client.hset(f"{PREFIX}job:{unmet.id}", mapping=rows[job.id])
    assert ["407" in gate.curl(*each.login, URL).stderr for each in (revoked, unmet)] == [True, True]
    assert len(origin.seen) == 1


def test_a_job_that_the_store_has_lost_can_still_be_revoked(gate, server):
    job = gate.jobs.start(**JOB)
    assert gate.curl(*job.login, URL).status == 200
    server.client().delete(f"{PREFIX}job:{job.id}", f"{PREFIX}jobs")
    gate.jobs.revoke(job.id)
    eventually(lambda: "407" in gate.curl(*job.login, URL).stderr)


def test_a_jobs_life_is_on_the_servers_clock(gate, monkeypatch):
    monkeypatch.setattr("exitgate.jobs.store.redis.time.time", lambda now=time.time: now() - 7200)
    job = gate.jobs.start(**JOB, ttl="10m")
    assert gate.curl(*job.login, URL).status == 200
    assert gate.jobs.manager.job(job.id).expires - time.time() > 7200


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "localhost"])
def test_no_policy_reaches_it(keep, policy_file, server, host):
    route = {"allow": "all", "connect_to": f"{host}:{server.port}"}
    services = {
        "web": {"hosts": ["http://web.test"], **route},
        "raw": {"hosts": ["raw.test:1"], "tcp": True, **route},
        "direct": {"hosts": [f"http://{host}:{server.port}"], "allow": "all", "private": ["127.0.0.0/8"]},
    }
    gate = keep(InProcessGate(policy_file(services), store=server.address, report_only=True))
    for arguments in (["http://web.test/"], ["-p", "http://raw.test:1/"], [f"http://{host}:{server.port}/"]):
        gate.curl(*arguments)
    assert [record["reason"] for record in gate.records()] == ["private_address"] * 3


def test_it_warns_of_settings_that_could_lose_a_revocation_and_metrics_show_its_health(
    keep, policy, tmp_path
):
    server = keep(RedisServer(tmp_path / "redis", "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"))
    keep(RedisStore(server.address)).warnings(b"another key")
    gate = keep(ServedGate(policy, "--store", server.url, "--admin", "127.0.0.1:0"))
    eventually(
        lambda: all(words in gate.stderr for words in ("appendfsync", "noeviction", "placeholder.key"))
    )
    assert {"exitgate_store_up 1.0", "exitgate_store_warnings 3.0"} <= set(
        gate.admin("/metrics").text.splitlines()
    )
    server.close()
    eventually(lambda: "exitgate_store_up 0.0" in gate.admin("/metrics").text)
    assert "exitgate_store_failures_total 0.0" not in gate.admin("/metrics").text
    assert gate.admin("/readyz").status == 200


def test_jobs_needs_the_gates_key_except_to_revoke(gate, server, tmp_path, capsys):
    job, state = gate.jobs.start(**JOB), tmp_path / "other-state"
    jobs = exitgate.Jobs(gate.policy_file, state=state, store=server.url)
    for _ in ("with no key", "with another"):
        for call in (jobs.list, lambda: jobs.get(job.id), lambda: jobs.start("fixer")):
            with pytest.raises(UserError, match=r"gates' placeholder\.key"):
                call()
        assert jobs.revoke(gate.jobs.start(**JOB).id)
    assert exitgate.Jobs(state=state, store=server.url + "/1").list() == []
    assert "no gate has used" in capsys.readouterr().err


def test_junk_lets_nothing_through_and_hides_no_other_job(gate, server, origin):
    sound, *broken = (gate.jobs.start(**JOB) for _ in range(3))
    client = server.client()
    client.set(f"{PREFIX}job:{broken[0].id}", "junk")
    client.hset(f"{PREFIX}job:{broken[1].id}", "expires", "junk")
    client.set(f"{PREFIX}mark", bytes(1 << 20))
    client.set(f"{PREFIX}rate/rated", "junk")
    assert [job.id for job in gate.jobs.manager.jobs()] == [sound.id]
    assert all("407" in gate.curl(*job.login, URL).stderr for job in broken)
    assert gate.curl(*AS_PLAIN, "http://rated.test/").reason == "store_unavailable"
    assert gate.curl(*sound.login, URL).status == 200
    client.flushall()
    eventually(lambda: "407" in gate.curl(*sound.login, URL).stderr)


def test_a_slow_name_is_given_up_and_its_last_answer_serves(keep, server, monkeypatch):
    answers, real = threading.Semaphore(0), socket.getaddrinfo

    def slow(name, *more, **keywords):
        assert name != b"store.test" or answers.acquire(timeout=30)
        return real("127.0.0.1", *more, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", slow)
    store = keep(RedisStore(parse_store(f"redis://store.test:{server.port}", None, None)))
    with pytest.raises(StoreUnavailable, match="not looked up"):
        store.sweep()
    answers.release()
    mark = store.sweep()
    store.close()
    assert store.sweep() == mark
    answers.release()


def test_a_gate_starts_and_stops_while_its_stores_name_never_resolves(tmp_path):
    script = """import socket, sys, threading, exitgate
real = socket.getaddrinfo
socket.getaddrinfo = lambda name, *more, **keywords: (
    threading.Event().wait() if "store.test" in str(name) else real(name, *more, **keywords)
)
with exitgate.serve({"version": 1, "services": {}}, state=sys.argv[1], store="redis://store.test"):
    pass"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "state"], check=True, timeout=20)


def test_no_error_quotes_the_password(keep, tmp_path):
    server = keep(RedisServer(tmp_path / "redis", "--rename-command", "AUTH", ""))
    (tmp_path / "password").write_text("made-up-password")
    for file in (tmp_path / "password", tmp_path / "made-up-password"):
        with pytest.raises(StoreUnavailable) as raised:
            keep(RedisStore(parse_store(server.url, file, None))).sweep()
        assert "made-up" not in str(raised.value)
    with pytest.raises(UserError, match="names a user"):
        parse_store("redis://gate@store.test", None, None)


def test_a_run_says_that_it_does_not_use_the_store(server, tmp_path, monkeypatch):
    monkeypatch.setenv("EXITGATE_STORE", server.url)
    (work := tmp_path / "work").mkdir()
    command = [EXITGATE, "run", "--state", tmp_path / "state", "--", "env"]
    done = subprocess.run(command, cwd=work, capture_output=True, text=True)
    assert "does not use EXITGATE_STORE" in done.stderr and "EXITGATE_STORE" not in done.stdout


def test_a_sound_server_gets_no_warning(keep, server):
    assert keep(RedisStore(server.address)).warnings(b"key") == []


def test_the_commands_use_tls_and_a_password_from_a_file(keep, policy, tmp_path):
    ca, password = trustme.CA(), tmp_path / "password"
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    tls = ["--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    server = keep(RedisServer(tmp_path / "redis", *tls, "--requirepass", "made-up-password", tls=True))
    password.write_bytes(b"\xef\xbb\xbfmade-up-password\r\n")
    flags = ["--store", server.url, "--store-password-file", password, "--store-ca", tmp_path / "ca.pem"]
    gate = keep(ServedGate(policy, *flags))

    def jobs(*arguments):
        command = [EXITGATE, "jobs", *arguments, "--state", gate.state.directory]
        return subprocess.run(command, capture_output=True, text=True, env={"TOKEN": SECRET})

    start = ["start", "-p", policy, "--client", "fixer", "--param", "repo=a", "--secret", "TOKEN"]
    job = json.loads(jobs(*start, "--proxy", gate.url, *flags).stdout)
    assert gate.curl("--proxy", job["env"]["HTTPS_PROXY"], URL).status == 200
    assert job["id"] in jobs("list", *flags).stdout
    for wrong, words in [
        (flags[:4], "certificate verify failed"),
        ([*flags[:2], *flags[4:]], "uthenticat"),
        (["--store", server.url.replace("127.0.0.1", "localhost"), *flags[2:]], "mismatch"),
        (["--store", server.url.replace("//", "//:made-up-password@")], "--store-password-file"),
    ]:
        done = jobs("list", *wrong)
        assert (done.returncode != 0, words in done.stderr, "made-up" in done.stderr) == (
            True,
            True,
            False,
        ), done.stderr
    assert jobs("revoke", job["id"], *flags).returncode == 0
    assert (
        exitgate.Jobs(
            state=gate.state.directory, store=server.url, store_password_file=password, store_ca=flags[-1]
        ).list()
        == []
    )


def test_the_manuals_settings_give_a_gate_all_that_it_needs(keep, policy, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/operating.md").read_text()
    (settings := tmp_path / "redis.conf").write_text(re.search(r"```text\n(.*?)```", manual, re.DOTALL)[1])
    server = keep(RedisServer(tmp_path / "redis", "--include", settings))
    (tmp_path / "password").write_text("PASSWORD")
    address = parse_store(server.url.replace("//", "//gate@") + "/3", tmp_path / "password", None)
    gate = keep(InProcessGate(policy, store=address))
    jobs = keep(GateJobs(gate, address))
    job = jobs.start(**JOB)
    assert [gate.curl(*job.login, URL).status, gate.curl(*AS_PLAIN, "http://rated.test/").status] == [
        200,
        200,
    ]
    assert ([each.id for each in jobs.manager.jobs()], jobs.revoke(job.id)) == ([job.id], True)
    assert jobs.store.warnings(gate.state.placeholder_key()) == []
