"""Held requests and timed approvals, with real gates on a real store."""

import os
import re
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from exitgate.approvals.queue import Answer, user_name
from exitgate.gate import shared_approving
from exitgate.jobs.shared_approvals import AnswererStore
from exitgate.jobs.store import StoreUnavailable
from exitgate.jobs.store.opening import open_shared_store
from exitgate.network.store_address import parse_store
from tests.approvals import test_held
from tests.approvals.test_held import RULES, URL, Person
from tests.support.control import ControlledGate
from tests.support.gate import InProcessGate, ServedGate, eventually, write_policy
from tests.support.redis import RedisServer

KEYS = "exitgate:1:"


@pytest.fixture
def store(keep, tmp_path):
    return keep(RedisServer(tmp_path / "store"))


@pytest.fixture
def replica(store, origin, keep, tmp_path):
    """Starts a gate with its own copy of the policy, its own state and log, and the fleet's key."""
    key = os.urandom(32)

    def start(name, gate=lambda policy: InProcessGate(policy, store=store.address), secrets=None, **more):
        (state := tmp_path / name / "state").mkdir(mode=0o700, parents=True)
        (state / "placeholder.key").touch(0o600)
        (state / "placeholder.key").write_bytes(key)
        policy = write_policy(state.parent, {"api": origin.service("api.test", **RULES)}, secrets, **more)
        return keep(Person(keep(gate(policy)), "--store", store.url))

    return start


@pytest.fixture
def person(replica):
    return replica("a")


@pytest.fixture
def served(replica, store):
    """In a process of its own."""
    return replica("served", lambda policy: ServedGate(policy, "--store", store.url))


@pytest.fixture
def stream(origin):
    """Starts a POST whose reply never ends by itself."""
    over, started = threading.Event(), []
    origin.routes["/stream"] = lambda handler: (handler.start(), handler.chunk(b"first\n"), over.wait(60))

    def start(gate):
        command = gate.curl_command("-N", "-X", "POST", "https://api.test/stream")
        started.append(process := subprocess.Popen(command, stdout=subprocess.PIPE))
        assert process.stdout.readline() == b"first\n"
        return process

    yield start
    over.set()
    for process in started:
        with process:
            process.kill()


def grant(person, time="1h", *arguments):
    count = len(person.gate.records())
    person.send("-X", "POST", *(arguments or [URL]))
    held = person.sees()
    assert person.types("approve", held["id"], "--for", time).exit_code == 0
    person.gate.wait_for("request", count + 1)
    return held["id"]


def answerer(person, store, keep):
    return AnswererStore(keep(open_shared_store(store.address)), person.gate.state.placeholder_key())


@pytest.mark.parametrize(
    "test",
    [
        test_held.test_an_approval_is_for_one_request_and_a_denial_says_so,
        test_held.test_a_chunked_body_with_a_trailer_waits_whole,
        test_held.test_an_approval_for_a_time_covers_the_same_request_and_no_other,
        test_held.test_an_edit_of_the_service_ends_its_grants_and_the_held_requests_that_it_denies,
        test_held.test_an_approval_that_cannot_be_logged_sends_nothing,
    ],
)
def test_as_without_a_store(person, origin, test):
    test(person, origin)


def test_a_request_is_as_without_a_store(person, origin, tmp_path):
    test_held.test_what_was_approved_is_what_is_sent_and_the_log_says_who(
        person, origin, "--http2", 300_000, tmp_path
    )
    test_held.test_hostile_text_stays_text_and_no_placeholder_is_shown(person)


def test_the_local_socket_still_answers(person):
    reply = person.send("-d", "1", URL)
    assert Person(person.gate).types("approve", person.sees()["id"]).exit_code == 0
    assert reply().status == 200 and eventually(lambda: not person.waiting())


def test_another_replicas_control_listener_answers(person, replica, store):
    other = replica("b", lambda policy: ControlledGate(policy, store=store.url)).gate
    reply = person.send("-d", "1", URL)
    held = person.sees()
    assert other.call("GET", "/v1/approvals")[:2] == (200, {"approvals": [held]})
    path = f"/v1/approvals/{held['id']}"
    assert other.call("POST", path, {"approve": True, "by": "kim"})[0] == 200
    assert (reply().status, other.call("POST", path, {"approve": False})[0]) == (200, 404)
    [record] = person.gate.records("approval")
    assert (record["by"], record["via"], other.records("approval")) == ("kim", "control", [])


def test_of_many_answers_one_counts_and_each_learns_which(person, store, keep):
    reply, replicas = person.send("-d", "1", URL), answerer(person, store, keep)
    answers, held = [Answer(bool(n % 2), f"user{n}", "cli") for n in range(8)], person.sees()
    with ThreadPoolExecutor(8) as pool:
        counted = list(pool.map(lambda answer: replicas.settle(held["id"], answer), answers))
    [winner] = [answer for answer, did in zip(answers, counted, strict=True) if did]
    assert reply().status == (200 if winner.approve else 403)
    assert [record["by"] for record in person.gate.records("approval")] == [winner.by]


def test_a_silent_replica_takes_no_late_answer_and_a_dead_one_leaves_the_list(served, origin, store):
    served.send("-d", "1", URL)
    held = served.sees()
    served.gate.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool, store.client() as client:
        answering = pool.submit(served.types, "approve", held["id"])
        [inbox] = eventually(lambda: client.keys(f"{KEYS}answers:*"))
        copy = client.lindex(inbox, 0)
        assert answering.result().exit_code != 0 and "did not count" in answering.result().stderr
        client.rpush(inbox, copy)
        served.gate.process.send_signal(signal.SIGCONT)
        eventually(lambda: not client.exists(inbox))
    # Being stopped in the middle of a call to the store may have cost it the request.
    served.send("-d", "1", f"{URL}/2")
    eventually(lambda: f"{URL}/2" in [each["url"] for each in served.waiting()])
    assert origin.connections == 0
    served.gate.process.kill()
    assert eventually(lambda: not served.waiting())


def test_a_timed_approval_holds_everywhere_and_its_end_ends_streams(served, person, stream):
    url = "https://api.test/stream"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(stream, served.gate)
        person.sees()
        person.send("-X", "POST", url)
        held = person.sees(2)
        assert person.types("approve", held["id"], "--for", "2s").exit_code == 0
        streams = [waiting.result(), stream(served.gate)]
    assert [process.wait(20) != 0 for process in streams] == [True, True]
    assert [record["approval"] for record in served.gate.records()] == [held["id"]] * 2
    assert served.gate.records("approval") == []
    assert [(r["by"], r["seconds"]) for r in person.gate.records("approval")] == [(user_name(), 2)]
    served.send("-X", "POST", url)
    assert person.sees()["url"] == url


@pytest.mark.parametrize("skew", [-7200, 7200])
def test_a_timed_approval_goes_by_the_servers_clock(replica, store, monkeypatch, skew):
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + skew)
    grant(replica("a"), "10m")
    assert replica("b").gate.curl("-X", "POST", URL).status == 200
    [key] = store.client().keys(f"{KEYS}grant:*")
    assert 500 < store.client().ttl(key) <= 600


def test_a_request_that_is_judged_again_counts_once_in_each_rate(person, origin):
    def follow(rate, name):
        count = len(person.gate.records("policy"))
        write_policy(person.gate.directory, {name: origin.service("api.test", **RULES, rate=rate)})
        person.gate.wait_for("policy", count + 1)

    for before, after in ["aa", "bc"]:
        follow("2/hour", before)
        reply = person.send("-d", "1", URL)
        held = person.sees()
        follow("1/hour", after)
        assert person.types("approve", held["id"]).exit_code == 0
        assert (reply().status, person.gate.curl(URL).status) == (200, 429)


def test_standard_error_gets_no_query_value(served):
    served.send("-d", "1", f"{URL}?q=private-value")
    eventually(lambda: "waiting for a person" in served.gate.stderr)
    assert "private-value" not in served.gate.stderr


def test_the_manuals_user_can_hold_answer_and_grant(replica, store, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/operating.md").read_text()
    store.client().execute_command("ACL", "SETUSER", *re.search(r"user (gate .*)", manual)[1].split())
    (password := tmp_path / "password").write_text("PASSWORD")
    url = store.url.replace("//", "//gate@")
    gate = replica("a", lambda policy: InProcessGate(policy, store=parse_store(url, password, None))).gate
    with closing(Person(gate, "--store", url, "--store-password-file", str(password))) as person:
        grant(person)
    assert gate.curl("-X", "POST", URL).status == 200
    assert store.client().execute_command("ACL", "LOG") == []


def test_a_timed_approval_is_for_one_job(replica, store):
    clients = {"fixer": {"services": ["api"], "jobs": {"max_ttl": "1h"}}}
    a, b = (
        replica(name, lambda policy: ControlledGate(policy, store=store.url), clients=clients)
        for name in "ab"
    )
    jobs = [a.gate.call("POST", "/v1/jobs", {"client": "fixer"})[1] for _ in range(2)]
    logins = [job["env"]["HTTPS_PROXY"].removeprefix("http://").partition("@")[0] for job in jobs]
    grant(a, "1h", "--proxy-user", logins[0], URL)
    eventually(lambda: store.client().keys(f"{KEYS}grant:*"))
    assert b.gate.curl("-X", "POST", "--proxy-user", logins[0], URL).status == 200
    b.send("-X", "POST", "--proxy-user", logins[1], URL)
    assert a.sees()["job"] == jobs[1]["id"]


def test_changing_the_policy_back_revives_nothing_even_with_a_copy(person, replica, origin, store, keep):
    other, client = replica("b"), keep(store.client())
    same = {"api": origin.service("api.test", **RULES)}
    grant(person)
    [name] = eventually(lambda: client.keys(f"{KEYS}grant:*"))
    copy = client.get(name)
    other.gate.save(same | {"more": {"hosts": ["other.test"], "allow": "read"}})
    assert other.gate.curl("-X", "POST", URL).status == 200
    unaware = replica("c")
    for each in (unaware, person):
        each.gate.save({"api": same["api"] | {"deny": ["/else"]}})
        each.gate.save(same)
    eventually(lambda: not client.exists(name))
    for count, each in enumerate((unaware, person), 1):
        client.set(name, copy)
        each.send("-X", "POST", URL)
        person.sees(count)
    assert len(origin.seen) == 2


def test_reading_the_store_tells_nothing_and_writing_approves_nothing(person, origin, store, keep):
    client = keep(store.client())
    grant(person, "1h", f"{URL}/granted")
    [granted] = eventually(lambda: client.keys(f"{KEYS}grant:*"))
    copy = client.get(granted)
    watching = keep(store.client()).monitor().__enter__()
    reply = person.send("-H", "X-Note: telltale", "-d", "telltale", f"{URL}/telltale")
    held = person.sees()
    [listing] = client.keys(f"{KEYS}held:*")
    assert b"telltale" not in b"".join(client.hvals(listing)) and b"api.test" not in copy + granted
    commands = iter(lambda: watching.next_command()["command"], None)
    wanted = next(each for each in commands if each.startswith(f"GETRANGE {KEYS}grant:")).split()[1]
    watching.__exit__()
    inbox, sealer = listing.replace(b"held:", b"answers:"), answerer(person, store, keep)._sealer
    for_another = sealer.seal_value(b"answer 0123", [{"approve": True, "by": "x", "via": "cli"}, "n", 1e12])
    client.set(wanted, copy)
    client.rpush(inbox, b"", b"\xff" * 100_000, held["id"].encode() + b" " + for_another, copy)
    eventually(lambda: not client.exists(inbox))
    client.delete(wanted)
    client.rpush(wanted, "junk")
    for name in (listing, inbox, f"{KEYS}gates"):
        client.set(name, "junk")
    eventually(lambda: not client.exists(inbox))
    assert person.sees() == held and len(origin.seen) == 1
    client.flushall()
    assert person.types("deny", person.sees()["id"]).exit_code == 0
    assert reply().reason == "approval_denied"


@pytest.mark.parametrize(("stop", "resume"), [("freeze", "thaw"), ("close", "start")])
def test_without_the_store_only_what_depends_on_it_is_refused(person, store, stream, stop, resume):
    gate = person.gate
    grant(person, "1h", "https://api.test/stream")
    open_stream, reply = stream(gate), person.send("-d", "1", URL)
    person.sees()
    getattr(store, stop)()
    assert reply().reason == gate.curl("-d", "1", URL).reason == "store_unavailable"
    assert open_stream.wait(20) != 0 and gate.curl(URL).status == 200
    assert any("cannot use its store" in (record["error"] or "") for record in gate.records("response"))
    assert "cannot use the store" in person.types("list").stderr
    getattr(store, resume)()
    eventually(lambda: not person.waiting())
    reply = person.send("-d", "1", f"{URL}/again")
    person.types("approve", person.sees()["id"])
    assert reply().status == 200


def test_a_flood_fills_only_its_clients_share(replica, monkeypatch, tmp_path):
    monkeypatch.setattr(shared_approving, "STORED_BYTES", 50_000)
    clients = {}
    for name in ("loud", "calm"):
        (tmp_path / name).write_text(f"made-up-token-of-{name}-0123456789")
        clients[name] = {"services": ["api"], "token": {"file": str(tmp_path / name)}}
    person = replica("a", clients=clients)
    loud, calm = (["--proxy-user", f"{name}:{(tmp_path / name).read_text()}", URL] for name in clients)
    person.send("-d", "x" * 15_000, *loud)
    person.sees()
    assert "share of the store" in person.gate.curl("-d", "x" * 15_000, *loud).text
    person.send("-d", "x" * 15_000, *calm)
    assert person.sees(2)["client"] == "calm"


def test_an_idle_gate_does_not_poll(person, store, keep):
    grant(person)
    client = keep(store.client())
    assert eventually(
        lambda: client.zrange(f"{KEYS}gates", 0, -1, withscores=True)[0][1] < client.time()[0] + 2
    )


def test_the_command_needs_the_gates_key(person, store, keep):
    person.send("-d", "1", URL)
    held, replicas = person.sees(), answerer(person, store, keep)
    person.gate.state.placeholder_key_path.write_bytes(os.urandom(32))
    for command in (["list"], ["approve", held["id"]]):
        assert "needs the gates' placeholder.key" in person.types(*command).stderr
    shutil.move(person.gate.state.placeholder_key_path, person.gate.directory)
    assert "needs the gates' placeholder.key" in person.types("list").stderr
    store.close()
    with pytest.raises(StoreUnavailable):
        replicas.settle(held["id"], Answer(True, "x", "cli"))
