"""Jobs at a real gate: who is let in, and promises 2, 5 and 7 when a job ends or the store fails."""

import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import yaml

from exitgate.engine.transport.pool import Pool
from tests.support.gate import ServedGate, eventually, exchange
from tests.support.jobs import GateJobs

URL = "https://api.test/"
FIXER = {"fixer": {"jobs": {}}}
PLAIN = {"plain": {"token": {"file": "token"}}}
AS_PLAIN = ["-U", "plain:made-up-plain-token"]


def connect(gate, job):
    with gate.connect() as sock:
        request = f"CONNECT api.test:443 HTTP/1.1\r\nHost: api.test:443\r\n{job.header}\r\n"
        sock.sendall(request.encode())
        return int(sock.recv(4096).split()[1])


def edit(gate, change):
    policy, before = yaml.safe_load(gate.policy_file.read_text()), len(gate.records("policy"))
    change(policy)
    gate.policy_file.write_text(yaml.safe_dump(policy))
    assert gate.wait_for("policy", before + 1)[-1]["outcome"] == "loaded"


@pytest.fixture
def download(origin):
    """Starts a download that never ends by itself."""
    over, processes = threading.Event(), []
    origin.routes["/stream"] = lambda handler: (handler.start(), handler.chunk(b"first\n"), over.wait(60))

    def start(gate, login):
        process = subprocess.Popen(gate.curl_command("-N", *login, f"{URL}stream"), stdout=subprocess.PIPE)
        processes.append(process)
        assert process.stdout.readline() == b"first\n"
        return process

    yield start
    over.set()
    for process in processes:
        process.kill()
        process.communicate()


def test_the_log_has_the_job_once_before_its_first_request_and_never_its_token(job_gate):
    gate = job_gate({"fixer": {"jobs": {"params": ["repo"]}}})
    job = gate.jobs.start(repo="app", labels={"user": "ann"})
    assert [gate.curl(*job.login, URL).status for _ in range(2)] == [200, 200]
    (record,) = gate.records("job")
    assert (record["job"], record["client"]) == (job.id, "fixer")
    assert (record["params"], record["labels"]) == ({"repo": "app"}, {"user": "ann"})
    assert [(each["job"], each["seq"] > record["seq"]) for each in gate.records()] == [(job.id, True)] * 2
    stored = b"".join(path.read_bytes() for path in gate.state.directory.iterdir() if path.is_file())
    assert job.token[-48:].encode() not in stored


def test_a_token_works_only_whole_and_under_its_own_clients_name(job_gate, origin, monkeypatch):
    gate = job_gate({**FIXER, "second": {"jobs": {}}, **PLAIN})
    job, other = gate.jobs.start(), gate.jobs.start()
    monkeypatch.setattr(type(gate.jobs.store), "job", lambda *_: pytest.fail("the store was asked"))
    for client, token in [
        ("second", job.token),
        ("plain", job.token),
        ("fixer", job.token[:-1]),
        ("fixer", job.token.replace(job.id, other.id)),
        ("fixer", ""),
    ]:
        assert "407" in gate.curl("-U", f"{client}:{token}", URL).stderr
    assert {(each["reason"], each.get("job")) for each in gate.records()} == {("unknown_client", None)}
    assert not origin.seen


def test_a_job_may_use_plain_http_and_a_raw_tunnel_at_its_first_request(job_gate, plain):
    gate = job_gate(
        FIXER,
        web=plain.service("http://web.test", allow="all"),
        raw={"hosts": ["raw.test:80"], "tcp": True, "allow": "all", "connect_to": f"127.0.0.1:{plain.port}"},
    )
    assert gate.curl(*gate.jobs.start().login, "http://web.test/").status == 200
    with gate.tunnel("raw.test:80", gate.jobs.start().header) as sock:
        for rate in ("5/s", "6/s"):  # A reload judges the tunnel again, by the login that opened it.
            edit(gate, lambda policy, rate=rate: policy["services"]["web"].update(rate=rate))
            assert exchange(sock, b"GET / HTTP/1.1\r\nHost: raw.test\r\n\r\n").status == 200


def revoke(gate, job, monkeypatch):
    assert gate.jobs.revoke(job.id)


def expire(gate, job, monkeypatch, seconds=601):
    now = type(gate.jobs.store).now
    monkeypatch.setattr(type(gate.jobs.store), "now", lambda store: now(store) + seconds)


def shorten_max_ttl(gate, job, monkeypatch):
    edit(gate, lambda policy: policy["clients"]["fixer"]["jobs"].update(max_ttl="1m"))
    expire(gate, job, monkeypatch, 61)


def remove_client(gate, job, monkeypatch):
    edit(gate, lambda policy: policy["clients"].pop("fixer"))


def empty_store(gate, job, monkeypatch):
    if gate.setup.store:
        with gate.jobs.store.connection() as server:
            server.flushdb()
    remove_store(gate)


def remove_store(gate):
    for path in gate.state.directory.glob("jobs.db*"):
        path.unlink()


@pytest.mark.parametrize(
    ("end", "outcome"),
    [
        (revoke, "revoked"),
        (expire, "expired"),
        (shorten_max_ttl, None),
        (remove_client, None),
        (empty_store, "revoked"),
    ],
)
def test_a_jobs_end_stops_its_streams_and_nobody_elses(job_gate, download, monkeypatch, end, outcome):
    gate = job_gate(FIXER | PLAIN)
    job = gate.jobs.start(ttl="10m")
    stream, neighbour = download(gate, job.login), download(gate, AS_PLAIN)
    end(gate, job, monkeypatch)
    assert stream.wait(20) != 0
    eventually(lambda: connect(gate, job) == 407)
    assert neighbour.poll() is None
    assert (gate.records()[-1]["job"], gate.records()[-1]["reason"]) == (job.id, "unknown_client")
    assert [record["outcome"] for record in gate.records("job_end")] == [outcome] * bool(outcome)


def test_revoking_a_job_ends_its_held_request_and_leaves_its_sibling(job_gate, download, origin):
    gate = job_gate(FIXER, {"ask": "POST /**"})
    job, sibling = gate.jobs.start(), gate.jobs.start()
    stream = download(gate, sibling.login)
    with subprocess.Popen(
        gate.curl_command("-i", *job.login, URL, "-d", "x"), stdout=subprocess.PIPE
    ) as held:
        eventually(gate.setup.approvals.waiting)
        gate.jobs.revoke(job.id)
        assert b"unknown_client" in held.communicate(timeout=20)[0]
    assert stream.poll() is None
    assert [seen.method for seen in origin.seen] == ["GET"]


def test_a_job_is_judged_under_the_policy_of_the_moment(job_gate, download):
    gate = job_gate(FIXER)
    job = gate.jobs.start()
    stream = download(gate, job.login)
    edit(gate, lambda policy: policy["services"]["api"].update(deny="/stream"))
    assert stream.wait(20) != 0
    assert gate.curl(*job.login, f"{URL}stream").reason == "denied_by_rule"
    assert gate.curl(*job.login, URL).status == 200


@pytest.mark.parametrize("shared", [None])
def test_while_the_store_is_locked_jobs_stop_and_others_go_on(job_gate, download, capfd):
    gate = job_gate(FIXER | PLAIN | {"metered": {"jobs": {"budget": {"requests": 1}}}})
    job, unmet = gate.jobs.start(), gate.jobs.start("metered")
    stream, neighbour = download(gate, job.login), download(gate, AS_PLAIN)
    with closing(sqlite3.connect(gate.state.store_path, isolation_level=None)) as database:
        database.execute("BEGIN EXCLUSIVE")
        assert stream.wait(20) != 0
        assert [connect(gate, job), connect(gate, unmet)] == [503, 503]
        assert gate.records()[-1]["reason"] == "store_unavailable"
        assert gate.curl(*AS_PLAIN, URL).status == 200
    eventually(lambda: connect(gate, job) == 200)
    assert gate.curl(*unmet.login, URL).status == 200
    assert neighbour.poll() is None
    assert "job store" in capfd.readouterr().err


def test_a_store_that_hangs_stops_jobs_and_not_the_gate(job_gate, download, monkeypatch):
    gate, over = job_gate(FIXER | PLAIN), threading.Event()
    job = gate.jobs.start()
    stream = download(gate, job.login)
    monkeypatch.setattr("exitgate.jobs.store.background.WAIT_SECONDS", 0.1)
    with monkeypatch.context() as hung:
        hung.setattr(type(gate.jobs.store), "sweep", lambda _: over.wait(30))
        assert stream.wait(20) != 0
        assert gate.curl(*AS_PLAIN, URL).status == 200
    over.set()
    eventually(lambda: connect(gate, job) == 200)


def test_a_gate_starts_on_a_damaged_store_and_recovers_when_that_is_removed(keep, policy_file, origin):
    clients = {name: {"services": ["api"], **client} for name, client in (FIXER | PLAIN).items()}
    path = policy_file({"api": origin.service("api.test", allow="all")}, clients=clients)
    (path.parent / "token").write_text("made-up-plain-token")
    gate = keep(ServedGate(path))
    with closing(GateJobs(gate)) as jobs:
        job = jobs.start()
    assert connect(gate, job) == 200
    (gate.directory / "junk").write_bytes(b"not a database" * 1000)
    remove_store(gate)
    (gate.directory / "junk").replace(gate.state.store_path)
    eventually(lambda: connect(gate, job) == 503)
    assert gate.curl(*AS_PLAIN, URL).status == 200
    eventually(lambda: "file is not a database" in gate.stderr)
    remove_store(gate)
    eventually(lambda: connect(gate, job) == 407)
    assert gate.curl(*keep(GateJobs(gate)).start().login, URL).status == 200


@pytest.mark.parametrize("shared", [None])
def test_a_policy_without_jobs_or_budgets_makes_no_store_and_imports_none(job_gate, tmp_path):
    gate = job_gate(PLAIN)
    assert gate.curl(*AS_PLAIN, URL).status == 200
    program = (
        "import sys, exitgate\n"
        f"with exitgate.serve({str(gate.policy_file)!r}, state={str(tmp_path / 'own')!r}): pass\n"
        "print([name for name in sys.modules if name.startswith('exitgate.jobs.store')])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
    assert not gate.state.store_path.exists()


def test_a_reload_does_not_end_a_job_that_is_still_being_looked_up(job_gate, plain, monkeypatch):
    gate = job_gate(FIXER, web=plain.service("http://web.test", allow="all"))
    job, asked, go_on = gate.jobs.start(), threading.Event(), threading.Event()

    look_up = type(gate.jobs.store).job

    def slowly(store, job_id):
        asked.set()
        go_on.wait(20)
        return look_up(store, job_id)

    monkeypatch.setattr(type(gate.jobs.store), "job", slowly)
    monkeypatch.setattr("exitgate.jobs.store.background.WAIT_SECONDS", 20)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(gate.curl, *job.login, "http://web.test/")
        assert asked.wait(20)
        edit(gate, lambda policy: policy["services"]["api"].update(deny="/other"))
        go_on.set()
        assert reply.result().status == 200


def test_jobs_share_no_connection_to_an_origin(job_gate, origin2):
    gate = job_gate(FIXER, api=origin2.service("api.test"))
    one, other = gate.jobs.start(), gate.jobs.start()
    assert [gate.curl(*job.login, "--http2", URL).status for job in (one, one, other)] == [200] * 3
    assert origin2.connections == 2


def test_the_connections_that_jobs_leave_behind_are_bounded(job_gate, monkeypatch):
    monkeypatch.setattr("exitgate.engine.transport.pool._MOST_SPARE_IN_ALL", 2)
    gate, pools = job_gate(FIXER), []
    monkeypatch.setattr(Pool, "sweep", lambda *args, sweep=Pool.sweep: (sweep(*args), pools.append(args[0])))
    for _ in range(5):
        assert gate.curl(*gate.jobs.start().login, URL).status == 200
    eventually(lambda: pools and len(pools[0]._origins) == 2, seconds=10)
