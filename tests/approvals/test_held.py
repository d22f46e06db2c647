"""Requests held by the real gate, and answered with the real command."""

import hashlib
import json
import os
import resource
import socket
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from exitgate.approvals.client import ApprovalClient, address_of
from exitgate.approvals.queue import user_name
from exitgate.cli.main import main
from exitgate.gate import approving
from exitgate.limits import Limits
from tests.support.gate import SECRET, InProcessGate, Reply, eventually, read_reply, write_policy
from tests.support.git import git, serve_git
from tests.support.origin import ScriptedOrigin, read_head

RULES = {"allow": "read", "ask": ["POST,PUT /**"], "secrets": ["TOKEN"]}
URL = "https://api.test/merge"


class Person:
    def __init__(self, gate, *flags):
        self.gate, self.flags, self.clients = gate, flags, []

    def close(self):
        for client in self.clients:
            with client:
                client.kill()

    def send(self, *arguments):
        command = self.gate.curl_command("-i", *arguments)
        self.clients.append(client := subprocess.Popen(command, stdout=subprocess.PIPE))
        return lambda: Reply.parse(client.communicate(timeout=30)[0])

    def types(self, *arguments):
        where = ["--state", str(self.gate.state.directory), *self.flags]
        return CliRunner().invoke(main, ["approvals", *arguments, *where])

    def waiting(self):
        return [json.loads(line) for line in self.types("list", "--json").stdout.splitlines()]

    def sees(self, count=1):
        return eventually(lambda: len(found := self.waiting()) == count and found)[-1]


@pytest.fixture
def asking(start_gate, origin, keep):
    def start(secrets=None, **settings):
        return keep(Person(start_gate({"api": origin.service("api.test", **RULES)}, secrets, **settings)))

    return start


@pytest.fixture
def person(asking):
    return asking()


@pytest.mark.parametrize("size", [0, 20, 300_000])
def test_what_was_approved_is_what_is_sent_and_the_log_says_who(person, origin, version, size, tmp_path):
    gate, body = person.gate, os.urandom(size)
    (tmp_path / "body").write_bytes(body)
    reply = person.send(version, "-H", gate.bearer, "--data-binary", f"@{tmp_path}/body", f"{URL}?squash=1")
    held = person.sees()
    assert (held["method"], held["url"], held["secrets"]) == ("POST", f"{URL}?squash=1", ["TOKEN"])
    assert (origin.connections, gate.records()) == (0, [])
    assert person.types("approve", held["id"]).exit_code == 0
    assert reply().status == 200
    [seen], [approval], [request] = origin.seen, gate.records("approval"), gate.records()
    assert seen.sha256 == hashlib.sha256(body).hexdigest()
    assert held["body_sha256"] == approval["body_sha256"] == (seen.sha256 if size else None)
    assert seen.header("authorization") == f"Bearer {SECRET}"
    assert (approval["outcome"], approval["by"], approval["via"]) == ("approved", user_name(), "cli")
    assert (request["verdict"], request["approval"]) == ("allow", held["id"])
    assert approval["seq"] < request["seq"] and "squash=1" not in gate.log.read_text()


def test_an_approval_is_for_one_request_and_a_denial_says_so(person, origin):
    first = person.send("-d", "x", URL)
    person.types("approve", spent := person.sees()["id"])
    assert first().status == 200
    second = person.send("-d", "x", URL)
    held = person.sees()
    again = person.types("approve", spent)
    assert again.exit_code == 1 and "is waiting" in again.stderr
    assert person.types("deny", held["id"]).exit_code == 0
    assert (reply := second()).reason == "approval_denied" and "A person declined" in reply.text
    assert len(origin.seen) == 1
    assert [record["outcome"] for record in person.gate.records("approval")] == ["approved", "denied"]


def test_silence_denies_and_nothing_is_looked_up(start_gate, lookups):
    gate = start_gate({"api": {"hosts": ["api.test"], "ask": "all"}}, limits=Limits(approval_timeout=0.1))
    reply = gate.curl(URL)
    assert (reply.status, reply.reason, lookups) == (403, "approval_timeout", [])
    assert [(r["outcome"], r["by"]) for r in gate.records("approval")] == [("timeout", None)]


def test_a_body_that_never_ends_is_never_shown(asking, origin):
    person = asking(limits=Limits(approval_timeout=0.2))
    with person.gate.tls("api.test") as sock:
        sock.sendall(b"POST /merge HTTP/1.1\r\nHost: api.test\r\nContent-Length: 9\r\n\r\nharmless")
        assert "had not ended" in read_reply(sock).text
    assert (origin.connections, person.gate.records("approval")) == (0, [])


def test_a_chunked_body_with_a_trailer_waits_whole(person, origin):
    with person.gate.tls("api.test") as sock:
        fields = b"Host: api.test\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked"
        sock.sendall(b"POST /m HTTP/1.1\r\n%b\r\n\r\n" % fields)
        assert read_head(sock).startswith(b"HTTP/1.1 100")
        sock.sendall(b"20000\r\n" + b"a" * 0x20000 + b"\r\n1\r\nb\r\n0\r\nX-Sum: 1\r\n\r\n")
        held = person.sees()
        assert (held["body_bytes"], held["body_whole"]) == (0x20001, False)
        assert held["headers"] == ["Host: api.test", "(trailer) X-Sum: 1"]
        person.types("approve", held["id"])
        assert read_reply(sock).status == 200
    assert origin.seen[0].sha256 == held["body_sha256"] and b"X-Sum" in origin.seen[0].trailers


@pytest.mark.parametrize("padding", [0, 200_000])
def test_a_secret_goes_into_a_held_body_only_after_the_answer(asking, origin, tmp_path, padding):
    person = asking({"TOKEN": {"in": ["body:key"]}})
    (tmp_path / "body").write_text(json.dumps({"key": person.gate.placeholder, "pad": "x" * padding}))
    reply = person.send("--json", f"@{tmp_path}/body", URL)
    held = person.sees()
    assert held["body"].startswith('{"key": "{TOKEN}"')
    person.types("approve", held["id"])
    assert reply().status == 200
    expected = json.dumps({"key": SECRET, "pad": "x" * padding})
    assert origin.seen[0].sha256 == hashlib.sha256(expected.encode()).hexdigest()


def test_an_approval_for_a_time_covers_the_same_request_and_no_other(person, origin):
    gate = person.gate
    first = person.send("-d", "1", URL)
    held = person.sees()
    twin = person.send("-d", "2", URL)
    person.sees(2)
    assert "for 10 min" in person.types("approve", held["id"], "--for", "10m").stderr
    assert (first().status, twin().status, gate.curl("-d", "3", URL).status) == (200, 200, 200)
    assert [record["approval"] for record in gate.records()] == [held["id"]] * 3
    assert [record["seconds"] for record in gate.records("approval")] == [600]
    others = [[f"{URL}/2"], [f"{URL}?force"], ["-X", "PUT", URL], ["-H", gate.bearer, URL]]
    others += [["-H", "X-HTTP-Method-Override: PUT", URL]]
    for arguments in others:
        person.send("-d", "1", *arguments)
    person.sees(len(others))
    assert len(origin.seen) == 3


def test_an_edit_of_the_service_ends_its_grants_and_the_held_requests_that_it_denies(person, origin):
    granted = person.send("-d", "1", URL)
    person.types("approve", person.sees()["id"], "--for", "1h")
    assert granted().status == 200
    doomed = person.send("-d", "1", f"{URL}/doomed")
    person.sees()
    person.gate.save({"api": origin.service("api.test", **RULES, deny=["/merge/doomed"])})
    assert doomed().reason == "denied_by_rule"
    person.send("-d", "1", URL)
    assert person.sees()["url"] == URL


def test_a_request_whose_client_left_cannot_be_approved(person, origin, version):
    person.send(version, "-d", "1", URL)
    held = person.sees()
    person.clients[0].kill()
    assert person.gate.wait_for("approval")[0]["outcome"] == "withdrawn"
    assert person.types("approve", held["id"]).exit_code == 1
    assert (person.gate.wait_for("request")[0]["verdict"], origin.connections) == ("deny", 0)


def test_an_approval_that_cannot_be_logged_sends_nothing(person, origin):
    reply = person.send("-d", "1", URL)
    held = person.sees()
    person.gate.setup.audit.close()
    person.types("approve", held["id"], "--for", "1h")
    assert (reply().reason, origin.connections) == ("audit_unavailable", 0)


def test_hostile_text_stays_text_and_no_placeholder_is_shown(person):
    gate = person.gate
    body = f"\x1b[2Jok\n  request GET https://nice.test/\r\u202e{gate.placeholder}" + "x" * 50_000
    person.send("-H", gate.bearer, "-H", "X-Note: \u202e", "-d", body, f"{URL}/\u202e")
    held = person.sees()
    for shown in (person.types("list").stdout, person.types("show", held["id"]).stdout):
        assert shown.replace("\n", "").isprintable() and "\\x1b[2Jok" in shown and len(shown) < 25_000
        assert sum(line.startswith("  request") for line in shown.splitlines()) == 1
        assert gate.placeholder not in shown and SECRET not in shown and "only the start" in shown
    assert "Bearer {TOKEN}" in shown


def test_what_waits_is_bounded(asking, monkeypatch):
    monkeypatch.setattr(approving, "HELD_REQUESTS", 2)
    monkeypatch.setattr(approving, "HELD_BYTES", 200)
    person = asking()
    first = person.send("-d", "x" * 60, URL)
    held = person.sees()
    assert person.gate.curl("-d", "x" * 60, URL).reason == "too_large"
    person.send("-d", "x" * 40, URL)
    person.sees(2)
    assert "waiting for a person already" in person.gate.curl("-X", "POST", URL).text
    person.types("deny", held["id"])
    first()
    person.send("-d", "x" * 60, URL)
    assert person.sees(2)["body_bytes"] == 60


def test_a_full_disk_refuses_the_body_and_is_no_fault(serve_gate, origin):
    gate = serve_gate({"api": origin.service("api.test", ask="all")})
    resource.prlimit(gate.process.pid, resource.RLIMIT_FSIZE, (199_999, 199_999))
    assert "cannot be stored" in gate.curl("--data-binary", "@-", URL, data=bytes(200_000)).text
    assert gate.curl("https://other.test/").status == 403 and "internal error" not in gate.stderr


def test_a_clients_token_for_the_gate_is_not_shown(start_gate, plain, keep):
    person = keep(Person(start_gate({"api": plain.service("http://api.test", ask="all")})))
    person.send("--proxy-user", "ci:made-up-token", "http://api.test/")
    assert "proxy-authorization" not in json.dumps(person.sees()).lower()


def test_a_real_push_is_asked_about_once_with_the_guarded_branch_first(start_gate, origin, keep, tmp_path):
    bare, work = serve_git(origin, tmp_path), tmp_path / "seed"
    service = origin.service("api.test", allow="git-push /acme/app", ask="git-push /acme/app release")
    person = keep(Person(start_gate({"git": service})))
    (work / "data").write_bytes(os.urandom(2 << 20))
    git("-C", work, "add", ".")
    git("-C", work, "commit", "-qm", "Add data")
    refs = [f"HEAD:refs/heads/{name}" for name in ("a", "b", "release")]
    with ThreadPoolExecutor() as pool:
        push = pool.submit(git, "-C", work, "push", "https://api.test/acme/app", *refs, env=person.gate.env)
        held = person.sees()
        before = git("-C", bare, "branch").stdout
        person.types("approve", held["id"])
        push.result()
    assert held["operations"] == [f"git-push refs/heads/{name}" for name in ("release", "a", "b")]
    assert (before, "release" in git("-C", bare, "branch").stdout) == ("* main\n", True)
    assert origin.seen[-1].sha256 == held["body_sha256"]


def test_a_raw_tunnel_waits_too(start_gate, keep):
    database = keep(ScriptedOrigin(lambda sock: sock.sendall(b"hello")))
    service = database.service("db.test:5432", tcp=True, ask="all")
    person = keep(Person(start_gate({"db": service})))
    with person.gate.connect() as sock:
        sock.sendall(b"CONNECT db.test:5432 HTTP/1.1\r\nHost: db.test:5432\r\n\r\n")
        held = person.sees()
        assert (held["url"], database.connections) == ("tcp://db.test:5432", 0)
        person.types("approve", held["id"])
        assert read_head(sock).startswith(b"HTTP/1.1 200") and sock.recv(5) == b"hello"


def test_each_gate_has_a_private_socket_however_deep_and_dead_ones_are_cleared(tmp_path, origin, keep):
    deep = tmp_path / ("d" * 120)
    deep.mkdir()
    policy = write_policy(deep, {"api": origin.service("api.test", **RULES)})
    gates = [InProcessGate(policy) for _ in range(2)]
    people, sockets = [keep(Person(gate)) for gate in gates], deep / "state/approvals"
    replies = [person.send("-d", "1", URL) for person in people]
    people[0].sees(2)
    assert [stat.S_IMODE(path.stat().st_mode) for path in sockets.iterdir()] == [0o600] * 2
    with socket.socket(socket.AF_UNIX) as dead, address_of(sockets / "dead.sock") as address:
        dead.bind(address)
    for held in people[0].waiting():
        people[0].types("approve", held["id"])
    assert [reply().status for reply in replies] == [200, 200]
    for gate in gates:
        gate.close()
    assert list(sockets.iterdir()) == []


def test_a_gate_that_cannot_listen_denies_at_once(policy_file, origin, keep):
    policy = policy_file({"api": origin.service("api.test", **RULES)})
    (policy.parent / "state").mkdir(mode=0o700)
    (policy.parent / "state/approvals").touch()
    reply = keep(InProcessGate(policy)).curl("-d", "1", URL)
    assert reply.reason == "approval_denied" and "Nobody can be asked" in reply.text


@pytest.mark.parametrize("time_text", ["soon", "0", "-5m", "25h", "nan", "1e9"])
def test_a_doubtful_time_is_bad_usage(time_text, tmp_path):
    result = CliRunner().invoke(
        main, ["approvals", "approve", "a", "--for", time_text, "--state", str(tmp_path)]
    )
    assert result.exit_code == 2 and "such as 90s" in result.stderr


def test_the_gate_checks_the_time_itself(person):
    person.send("-d", "1", URL)
    held, warnings = person.sees(), []
    assert held["until"] > time.time() + 100
    for seconds in (float("inf"), float("nan"), -1, "60"):
        assert not ApprovalClient(person.gate.state.directory, warnings.append).answer(
            held["id"], approve=True, seconds=seconds
        )
    assert len(warnings) == 4 and person.waiting() == [held]
