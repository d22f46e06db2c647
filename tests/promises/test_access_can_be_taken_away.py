"""Promise 7. `make stress` measures how soon. More is in gate/test_reload.py and sandbox/test_sources.py."""

import asyncio
import json
import os
import resource
import subprocess
import threading
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from exitgate import clock
from exitgate.approvals.client import ApprovalClient
from exitgate.gate import pipeline
from exitgate.server import reload, revocation
from tests.support.gate import SECRET, InProcessGate, Reply, eventually, read_reply, write_policy
from tests.support.origin import read_head

URL = "https://api.test/"
LOGIN = ["-U", "ci:made-up-first-token"]


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(reload, "POLL_SECONDS", 0.03)


@pytest.fixture
def curl():
    """Starts curl. `reply()` waits for it."""
    with ExitStack() as stack:

        def start(gate, *arguments):
            process = subprocess.Popen(gate.curl_command("-iN", *arguments), stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            process.reply = lambda: Reply.parse(process.communicate(timeout=20)[0])
            return process

        yield start


@pytest.fixture
def download(origin, curl):
    """Starts a download of /stream that never ends by itself."""
    over = threading.Event()
    origin.routes["/stream"] = lambda handler: (handler.start(), handler.chunk(b"first\n"), over.wait(60))

    def start(gate, *flags):
        process = curl(gate, *flags, f"{URL}stream")
        assert b"first\n" in iter(process.stdout.readline, b"")
        return process

    yield start
    over.set()


def held(gate):
    return eventually(ApprovalClient(gate.state.directory, pytest.fail).waiting)[0]


def approve(gate, seconds=None):
    assert ApprovalClient(gate.state.directory, pytest.fail).answer(
        held(gate).id, approve=True, seconds=seconds
    )


def grant(gate, curl, seconds, url=URL):
    curl(gate, url)
    approve(gate, seconds)
    gate.wait_for("request")


def edit(gate, text):
    """Puts text at the top of the policy."""
    before = len(gate.records("policy"))
    gate.policy_file.write_text(text + gate.policy_file.read_text())
    assert gate.wait_for("policy", before + 1)[-1]["outcome"] == "loaded"


def move_clocks(monkeypatch, *, wall, steady):
    monkeypatch.setattr(clock, "wall", lambda read=clock.wall: read() + wall)
    monkeypatch.setattr(clock, "steady", lambda read=clock.steady: read() + steady)


CLOCKS = pytest.mark.parametrize(
    "moves",
    [{"wall": -86400, "steady": 700}, {"wall": 700, "steady": 0}],
    ids=["the clock is set back", "a virtual machine's host sleeps"],
)


@pytest.mark.parametrize(
    "step", ["server.reload.fingerprint", "server.reload.Keyring.of", "server.revocation.bisect_right"]
)
def test_a_fault_in_the_background_is_reported_and_the_work_goes_on(
    gate, origin, download, monkeypatch, capfd, step
):
    stream = download(gate)
    with monkeypatch.context() as broken:
        broken.setattr(f"exitgate.{step}", lambda *_, **__: 1 / 0)
        gate.policy_file.write_text("# A comment.\n" + gate.policy_file.read_text())
        eventually(lambda: "internal error (ZeroDivisionError)" in capfd.readouterr().err)
    eventually(lambda: any(record["outcome"] == "loaded" for record in gate.records("policy")))
    gate.save({"api": origin.service("api.test", expires=datetime.now(UTC) + timedelta(seconds=0.5))})
    assert stream.wait(20) != 0


@pytest.mark.parametrize(
    "source", [{"file": "absent"}, {"command": ["sleep", "5"]}, {"env": "UNSET"}], ids=str
)
def test_a_service_is_closed_by_an_edit_that_also_adds_a_secret_which_cannot_be_had(
    gate, origin, download, other, source, capfd
):
    stream = download(gate)
    services = {"other": other.service("other.test", secrets=["TOKEN"])}
    assert gate.save(services, {"TOKEN": source})["outcome"] == "loaded"
    assert stream.wait(20) != 0 and gate.curl(URL).reason == "host_not_allowed"
    assert gate.curl("https://other.test/").status == 200
    assert gate.curl("-H", gate.bearer, "https://other.test/").reason == "secret_unavailable"
    assert [seen.header("authorization") for seen in other.seen] == [None]
    assert "command" in source or "The secret TOKEN cannot be used" in capfd.readouterr().err


def test_a_secret_that_was_missing_is_masked_and_used_once_it_is_there(gate, origin):
    gate.save({"api": origin.service("api.test", secrets=["TOKEN"])}, {"TOKEN": {"file": "late"}})
    (gate.directory / "late").write_text("made-up-late-value")
    origin.default = lambda handler: handler.reply(b"made-up-late-value")
    eventually(lambda: set(gate.curl(URL).text) == {"*"})
    assert gate.curl("-H", gate.bearer, URL).status == 200
    assert origin.seen[-1].header("authorization") == "Bearer made-up-late-value"


def test_a_policy_that_is_saved_while_the_gate_is_out_of_descriptors_is_tried_again(serve_gate, origin):
    gate = serve_gate({"api": origin.service("api.test")})
    limits = resource.prlimit(gate.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(gate.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    assert "Too many open files" in gate.save({})["error"]
    time.sleep(0.7)
    resource.prlimit(gate.process.pid, resource.RLIMIT_NOFILE, limits)
    assert [record["outcome"] for record in gate.wait_for("policy", 2)] == ["rejected", "loaded"]
    assert gate.curl(URL).reason == "host_not_allowed"


def test_a_flood_of_connections_leaves_descriptors_for_a_reload(serve_gate, origin, download, keep):
    gate = serve_gate({"api": origin.service("api.test")})
    stream = download(gate)
    resource.prlimit(gate.process.pid, resource.RLIMIT_NOFILE, (200, 200))
    for _ in range(250):
        keep(gate.connect())
    assert gate.save({})["outcome"] == "loaded" and stream.wait(20) != 0


def test_a_policy_that_is_saved_on_a_full_disk_binds_and_its_record_comes_before_its_requests(
    serve_gate, origin, other, download
):
    gate = serve_gate({"api": origin.service("api.test")})
    stream = download(gate)
    with gate.log.open("a") as log:
        log.write("\n" * 10_000)  # So that the limit below spares standard error.
    resource.prlimit(gate.process.pid, resource.RLIMIT_FSIZE, (10_000, resource.RLIM_INFINITY))
    write_policy(gate.directory, {"other": other.service("other.test")})
    assert stream.wait(20) != 0
    assert gate.curl("https://other.test/").reason == "audit_unavailable"
    resource.prlimit(gate.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert gate.curl("https://other.test/").status == 200
    records = [json.loads(line) for line in gate.log.read_text().rpartition("\n\n")[2].splitlines()]
    loaded, request = [record for record in records if record["event"] in ("policy", "request")]
    assert (loaded["outcome"], loaded["policy"]) == ("loaded", request["policy"])


@pytest.fixture
def shared(keep, policy_file, origin, tmp_path):
    clients = {}
    for name in ("ci", "docs"):
        (tmp_path / name).write_text("made-up-first-token")
        clients[name] = {"token": {"file": str(tmp_path / name)}, "services": ["api"]}
    service = origin.service("api.test", ask="POST /**", secrets=["TOKEN"], inject={"X-Key": "{TOKEN}"})
    return keep(InProcessGate(policy_file({"api": service}, clients=clients)))


@pytest.mark.parametrize("revoke", [lambda file: file.write_text("made-up-other-token"), os.unlink])
def test_a_changed_token_ends_that_clients_held_requests_and_streams(
    shared, origin, curl, download, tmp_path, revoke
):
    stream, others = download(shared, *LOGIN), download(shared, "-U", "docs:made-up-first-token")
    waiting = curl(shared, *LOGIN, "-d", "x", URL)
    held(shared)
    revoke(tmp_path / "ci")
    assert stream.wait(20) != 0 and waiting.reply().reason in ("unknown_client", "secret_unavailable")
    assert shared.wait_for("approval")[0]["outcome"] == "withdrawn"
    assert others.poll() is None and [seen.method for seen in origin.seen] == ["GET", "GET"]


def test_what_waited_is_judged_again_even_before_the_change_is_noticed(
    shared, origin, curl, tmp_path, monkeypatch
):
    monkeypatch.setattr(revocation.Revocations, "_clients_with_new_tokens", lambda self: set())
    waiting = curl(shared, *LOGIN, "-d", "x", URL)
    held(shared)
    (tmp_path / "ci").write_text("made-up-other-token")
    time.sleep(0.05)
    approve(shared)
    assert (waiting.reply().reason, origin.connections) == ("unknown_client", 0)


def test_a_grant_that_lapses_during_a_wait_is_refused_before_that_is_noticed(
    start_gate, origin, curl, monkeypatch
):
    gate = start_gate({"api": origin.service("api.test", ask="all")})
    grant(gate, curl, 600)
    gate.wait_for("response")
    resolve = pipeline.Gate._resolve

    async def resolve_slowly(self, attempt, *arguments):
        await asyncio.sleep(0.03)
        destination = await resolve(self, attempt, *arguments)
        attempt.grant.seconds = 0
        return destination

    monkeypatch.setattr(pipeline.Gate, "_resolve", resolve_slowly)
    assert (gate.curl(URL).reason, len(origin.seen)) == ("approval_denied", 1)


@pytest.mark.parametrize("size", [10, 300_000])
def test_a_held_request_is_sent_with_the_secret_of_the_policy_then_in_force(start_gate, origin, curl, size):
    services = {"api": origin.service("api.test", ask="all", secrets=["TOKEN"])}
    gate = start_gate(services, {"TOKEN": {"in": "body:key"}})
    (body := gate.directory / "body").write_text(f"key={gate.placeholder}&text={'x' * size}")
    waiting = curl(gate, "-d", f"@{body}", URL)
    held(gate)
    (gate.directory / "new").write_text("made-up-new-value")
    gate.save(services, {"TOKEN": {"file": "new", "in": "body:key"}})
    approve(gate)
    assert (waiting.reply().status, origin.seen[0].body) == (
        200,
        b"key=made-up-new-value&text=" + b"x" * size,
    )


def test_a_held_request_gets_no_secret_that_the_person_was_not_shown(start_gate, origin, curl):
    gate = start_gate({"api": origin.service("api.test", ask="all")})
    waiting = curl(gate, URL)
    held(gate)
    gate.save({"api": origin.service("api.test", ask="all", secrets=["TOKEN"], inject={"X-Key": "{TOKEN}"})})
    approve(gate)
    assert (waiting.reply().reason, origin.connections) == ("approval_denied", 0)


@pytest.mark.parametrize(
    ("header", "service", "secret"),
    [
        ("Authorization: Bearer mine", {"other_credentials": []}, {}),
        ("Authorization: Bearer {}", {}, {"in": "header:x-key"}),
        ("X-Note: none", {"max_upload": "1"}, {}),
    ],
)
def test_a_stream_ends_with_whatever_else_it_rested_on(start_gate, origin, download, header, service, secret):
    before = origin.service("api.test", secrets=["TOKEN"], other_credentials="all")
    gate = start_gate({"api": before})
    stream = download(gate, "-H", header.format(gate.placeholder), "-d", "body")
    gate.save({"api": before | service}, {"TOKEN": secret})
    assert stream.wait(20) != 0


@CLOCKS
def test_a_timed_approval_ends_on_time_with_the_streams_that_passed_under_it(
    start_gate, origin, curl, download, monkeypatch, moves
):
    gate = start_gate({"api": origin.service("api.test", ask="all")})
    grant(gate, curl, 600, f"{URL}stream")
    stream = download(gate)
    move_clocks(monkeypatch, **moves)
    assert stream.wait(20) != 0
    curl(gate, f"{URL}stream")
    assert held(gate)


@CLOCKS
def test_a_fetched_secret_ends_on_time(start_gate, origin, tmp_path, monkeypatch, moves):
    (file := tmp_path / "token").write_text("made-up-first")
    source = {"command": ["cat", str(file)], "ttl": "10m"}
    gate = start_gate({"api": origin.service("api.test", secrets=["TOKEN"])}, {"TOKEN": source})
    file.write_text("made-up-second")
    gate.curl("-H", gate.bearer, URL)
    move_clocks(monkeypatch, **moves)
    gate.curl("-H", gate.bearer, URL)
    assert [seen.header("authorization") for seen in origin.seen] == [
        "Bearer made-up-first",
        "Bearer made-up-second",
    ]


def test_a_service_expires_again_after_the_clock_was_set_back(start_gate, origin, download, monkeypatch):
    gate = start_gate({"api": origin.service("api.test", expires=datetime.now(UTC) - timedelta(hours=1))})
    with monkeypatch.context() as set_back:
        earlier = SimpleNamespace(time=lambda: time.time() - 7200)
        for module in ("server.revocation", "gate.verdicts", "gate.normalise"):
            set_back.setattr(f"exitgate.{module}.time", earlier)
        stream = download(gate)
        time.sleep(0.2)
        assert stream.poll() is None
    assert stream.wait(20) != 0


def test_what_an_edit_does_not_touch_goes_on(start_gate, origin, other, curl):
    services = {
        "api": origin.service("api.test", allow="model /v1", ask="GET /**"),
        "other": other.service("other.test"),
    }
    gate = start_gate(services)
    grant(gate, curl, 600)
    with gate.tls("api.test") as upload:
        upload.sendall(
            b"POST /v1 HTTP/1.1\r\nHost: api.test\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n{"
        )
        assert read_head(upload).startswith(b"HTTP/1.1 100")
        gate.save({"api": services["api"]})
        edit(gate, "# A comment, which moves every line.\n")
        upload.sendall(b"}")
        assert read_reply(upload).status == 200
    assert gate.curl("-m", "20", URL).status == 200
    assert gate.records()[1]["policy"] == gate.records("policy")[-1]["policy"]


def test_a_body_that_is_still_being_read_is_refused_when_its_service_goes(start_gate, origin):
    gate = start_gate({"api": origin.service("api.test", allow="model /v1")})
    with gate.tls("api.test") as upload:
        upload.sendall(
            b"POST /v1 HTTP/1.1\r\nHost: api.test\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n{"
        )
        read_head(upload)
        gate.save({})
        assert read_reply(upload).reason == "host_not_allowed"


def test_a_running_gate_keeps_its_keys(gate, origin):
    gate.state.placeholder_key_path.unlink()
    edit(gate, "# A comment.\n")
    assert gate.curl("-H", gate.bearer, URL).status == 200
    assert origin.seen[0].header("authorization") == f"Bearer {SECRET}"


def test_a_file_that_the_policy_no_longer_names_is_not_waited_for(gate, origin):
    (include := gate.directory / "more.yaml").write_text("version: 1")
    gate.save({"api": origin.service("api.test")}, include=["more.yaml"])
    with include.open("a"):
        assert gate.save({})["outcome"] == "loaded"


def test_a_missing_field_fails_its_own_secret_and_not_its_sources_others(start_gate, origin, tmp_path):
    (file := tmp_path / "both").write_text('{"a": "made-up-a", "b": "made-up-b"}')
    secrets = {
        name: {"command": ["cat", str(file)], "field": field} for name, field in [("TOKEN", "a"), ("B", "b")]
    }
    services = {"api": origin.service("api.test", secrets=["TOKEN", "B"])}
    gate = start_gate(services, secrets)
    file.unlink()
    gate.save(services, secrets | {"B": secrets["B"] | {"field": "typo"}})
    assert gate.curl("-H", gate.bearer, URL).status == 200
    assert gate.curl("-H", f"Authorization: {gate.placeholders['B']}", URL).reason == "secret_unavailable"
