"""A real gate announces to a local receiver, and the Standard Webhooks library verifies what comes."""

import asyncio
import base64
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from standardwebhooks import Webhook

import exitgate
from exitgate.audit.writer import AuditLog
from exitgate.cli.main import main
from exitgate.errors import UserError
from exitgate.network.upstream_proxy import parse_upstream_proxy
from exitgate.server import options
from exitgate.server.notify import notifier, sending
from exitgate.server.notify.notices import HELD, Notice
from tests.support.gate import EXITGATE, SECRET, GateClient, eventually
from tests.support.jobs import GateJobs
from tests.support.origin import Origin, ScriptedOrigin, origin_ca, read_head, reads_body, tls_context
from tests.support.upstream_proxy import CompanyProxy

KEY = "whsec_" + base64.b64encode(b"made-up-key-of-thirty-two-bytes!").decode()
HOOK = "/hooks/made-up-hook?key=made-up-too"


def notices(receiver, key=KEY):
    return [Webhook(key).verify(seen.body, dict(seen.fields)) for seen in list(receiver.seen) if seen.body]


def received(receiver, count=1, key=KEY):
    return eventually(lambda: len(found := notices(receiver, key)) >= count and found)


def url_of(receiver):
    return f"http://127.0.0.1:{receiver.port}{HOOK}"


@pytest.fixture
def receiver(keep):
    return keep(Origin())


@pytest.fixture
def key_file(tmp_path):
    (tmp_path / "key").write_text(KEY + "\n")
    return tmp_path / "key"


@pytest.fixture
def announcing(policy_file, receiver, key_file):
    with ExitStack() as stack:

        def start(services, clients=None, **keywords):
            gate = GateClient(policy_file(services, **({"clients": clients} if clients else {})))
            gate.server = exitgate.serve(
                gate.policy_file,
                state=gate.state.directory,
                notify=url_of(receiver),
                notify_secret_file=key_file,
                **keywords,
            )
            gate.port = int(stack.enter_context(gate.server).address.rpartition(":")[2])
            return gate

        yield start


def test_a_held_request_is_logged_and_announced_without_secrets(announcing, origin, receiver):
    services = {"api": origin.service("api.test", allow="read", ask=["POST /**"], secrets=["TOKEN"])}
    gate = announcing(services, approval_timeout=0.1, admin="127.0.0.1:0")
    url = f"https://api.test/merge/{SECRET}?q=private-value"
    assert gate.curl("-H", gate.bearer, "-d", "private-body", url).reason == "approval_timeout"
    [notice], [held], [request] = received(receiver), gate.records("held"), gate.records()
    assert (held["id"], held["path"], held["secrets"]) == (request["id"], "/merge/{TOKEN}", ["TOKEN"])
    assert held["seq"] < gate.records("approval")[0]["seq"]
    assert (notice["type"], notice["timestamp"], receiver.seen[0].path) == (HELD, held["time"], HOOK)
    assert notice["data"] == {name: held.get(name) for name in notice["data"]} | {"count": 1}
    assert not re.search("private-|made-up", receiver.seen[0].body.decode() + gate.log.read_text())
    metrics = ["curl", "-qs", "--noproxy", "*", f"http://{gate.server.admin_address}/metrics"]
    eventually(lambda: b'notifications_total{outcome="sent"} 1.0' in subprocess.check_output(metrics))

    gate.server.ask_to_stop()
    gate.server.wait()
    for command in (["verify", "--strict", "--state", str(gate.state.directory)], ["show"], ["summary"]):
        done = CliRunner().invoke(main, ["audit", *command, str(gate.log)])
        assert done.exit_code == 0 and "not know" not in done.output, done.output
    query = "SELECT held.secrets, reason FROM held JOIN requests USING (exchange)"
    answer = CliRunner().invoke(main, ["audit", "sql", query, str(gate.log)]).output
    assert "TOKEN" in answer and "approval_timeout" in answer


def test_a_budget_is_announced_for_a_refusal_and_for_an_upload_broken_off(announcing, origin, receiver, keep):
    clients = {"fixer": {"services": ["api"], "jobs": {"budget": {"upload": 100_000}}}}
    gate = announcing({"api": origin.service("api.test")}, clients)
    job = keep(GateJobs(gate)).start()
    upload = [*job.login, "--http1.1", "--data-binary", "@-"]
    gate.curl(*upload, "https://api.test/declared", data=bytes(200_000))
    gate.curl(*upload, "-H", "Transfer-Encoding: chunked", "https://api.test/streamed", data=bytes(2_000_000))
    found = received(receiver, 2)
    assert [record["verdict"] for record in gate.records()] == ["deny", "allow"]
    assert [(each["type"], each["data"]["job"], each["data"]["path"]) for each in found] == [
        ("budget.exhausted", job.id, path) for path in ("/declared", "/streamed")
    ]
    assert all("clients.fixer.jobs.budget" in each["data"]["detail"] for each in found)


def test_a_rejected_policy_is_announced_by_its_position_alone(announcing, origin, receiver):
    gate = announcing({"api": origin.service("api.test")})
    gate.policy_file.write_text("version: 1\nservices: {}\npasted_by_mistake: 1\n")
    [notice] = received(receiver)
    assert (notice["type"], notice["data"]["where"]) == ("policy.rejected", f"{gate.policy_file}:3:1")
    assert "pasted" in gate.records("policy")[0]["error"] and "pasted" not in json.dumps(notice)


def test_the_recipe_for_a_chat_channel(policy_file, receiver):
    gate = GateClient(policy_file({"api": {"hosts": ["api.test"], "ask": "all"}}))
    (gate.directory / "chat.url").write_text(url_of(receiver) + "\n")
    page = (Path(__file__).parents[2] / "docs/operating.md").read_text().split("## Notifications")[1]
    env = {
        "PATH": f"{Path(EXITGATE).parent}:{os.environ['PATH']}",
        "EXITGATE_LISTEN": "127.0.0.1:0",
        "EXITGATE_STATE": str(gate.state.directory),
        "EXITGATE_APPROVAL_TIMEOUT": "0.1",
    }
    recipe = ["sh", "-ec", re.search(r"(?s)```sh\n(.*?)```", page)[1]]
    with subprocess.Popen(recipe, cwd=gate.directory, env=env, stderr=subprocess.PIPE, text=True) as served:
        try:
            gate.port = int(re.search(r"listening on [\d.]+:(\d+)", served.stderr.readline())[1])
            gate.curl("https://api.test/@here")
            [notice] = received(receiver, key=(gate.directory / "notify.secret").read_text().strip())
        finally:
            served.terminate()
        assert "made-up" not in served.stderr.read()
    assert notice["text"].startswith("`default` waits for approval of `GET` `api[.]test/%40here`. See")


def held(client="a", job=None, path="/"):
    request = {"id": "1", "client": client, "job": job, "method": "GET", "host": "api.test", "path": path}
    return request | {"secrets": [], "expires": ""}


@pytest.mark.parametrize(
    "path", ["/`<!channel>`@all", "/[x](https://a.example)", "/\n*x*&lt;\u202e\udcff", "/" + "@" * 4000]
)
def test_text_from_the_sandbox_stays_text(path):
    text = json.loads(Notice(HELD, "", held(path=path)).payload())["text"]
    assert re.fullmatch(r"(?:[\w/%]|\[\.\])+", text.split("`")[5], re.ASCII)
    assert text.count("`") == 8 and len(text) < 1000


@pytest.fixture
def notify(tmp_path, key_file, monkeypatch):
    """Writes `held` records beside a notifier, until `until` is true of its counts, and gives those."""
    monkeypatch.setattr(notifier, "RETRY_SECONDS", (0.01, 0.01))

    async def run(url, records, until, via=None, ca=None):
        running = notifier.Notifier(options.webhook(url, key_file, ca), via and parse_upstream_proxy(via))
        with closing(AuditLog.open(tmp_path / "log")) as log:
            async with running.watching(log):
                for record in records:
                    log.write("held", record)
                await asyncio.to_thread(eventually, lambda: until(running.counts))
        return running.counts

    def ended(counts):
        return counts["sent"] + counts["failed"]

    return lambda url, records=None, until=ended, **more: asyncio.run(
        run(url, records or [held()], until, **more)
    )


@pytest.mark.parametrize(
    ("statuses", "outcome"), [([500, 429, 204], "sent"), ([307, 307, 307], "failed"), ([410], "failed")]
)
def test_retries_keep_the_id_and_follow_no_redirect(notify, receiver, statuses, outcome, capsys):
    answers = iter(statuses)
    receiver.default = lambda handler: handler.reply(status=next(answers), fields={"Location": "/moved"})
    assert notify(url_of(receiver))[outcome] == 1
    assert len(notices(receiver)) == len(statuses)
    assert len({(seen.path, seen.header("webhook-id"), seen.body) for seen in receiver.seen}) == 1
    said = capsys.readouterr().err
    assert said.count("cannot deliver") == 1 and "made-up" not in said


@pytest.mark.parametrize(("given", "waited"), [("7", 7), ("999999", 60), ("Fri, 01 Jan", 0), ("-7", 0)])
def test_retry_after_counts_for_up_to_a_minute(notify, receiver, monkeypatch, given, waited):
    waits, statuses, sleep = [], iter([429, 204]), asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    receiver.default = lambda handler: handler.reply(status=next(statuses), fields={"Retry-After": given})
    assert notify(url_of(receiver))["sent"] == 1
    assert round(max(waits)) == waited


@pytest.mark.parametrize("pause", [0.05, 60], ids=["after a pause", "at the stop"])
def test_a_flood_is_folded_and_buries_nobody(notify, receiver, monkeypatch, pause):
    monkeypatch.setattr(notifier, "FOLD_SECONDS", pause)
    flood = [held(job="loud")] * 300 + [held(job="calm"), held("b")]
    counts = notify(url_of(receiver), flood, lambda counts: counts["sent"] >= (8 if pause < 1 else 7))
    assert counts == {"sent": 8, "failed": 0, "folded": 294}
    found = [
        (each["data"]["client"], each["data"]["job"], each["data"]["count"]) for each in notices(receiver)
    ]
    assert found[-1] == ("a", "loud", 295) and {("a", "calm", 1), ("b", None, 1)} <= set(found)


def test_a_flood_of_jobs_is_folded_too(notify, receiver):
    notify(url_of(receiver), [held(job=str(n)) for n in range(300)], lambda counts: counts["sent"] >= 15)
    counts = [each["data"]["count"] for each in notices(receiver)]
    assert (len(counts), sum(counts)) == (16, 300)


def test_a_stalled_delivery_holds_up_neither_another_client_nor_the_stop(
    notify, receiver, monkeypatch, capsys
):
    monkeypatch.setattr(notifier, "STOP_SECONDS", 0.01)
    done = threading.Event()
    receiver.default = lambda handler: handler.reply() if b'"b"' in handler.seen.body else done.wait(30)
    assert notify(url_of(receiver), [held(), held(), held("b")])["sent"] == 1
    done.set()
    assert "2 notifications not delivered" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (b"", "no answer"),
        (b"nonsense\r\n\r\n", "other than HTTP"),
        (b"HTTP/1.1 102 \r\n\r\n" * 9999, "broke off"),
    ],
    ids=["silence", "nonsense", "no end of heads"],
)
def test_a_bad_reply_is_a_failure(notify, keep, monkeypatch, capsys, reply, why):
    def script(sock):
        read_head(sock)
        sock.sendall(reply)
        while sock.recv(9999):
            pass

    monkeypatch.setattr(sending, "ATTEMPT_SECONDS", 15 if reply else 0.05)
    assert notify(url_of(keep(ScriptedOrigin(script))))["failed"] == 1
    assert why in capsys.readouterr().err


def test_a_replys_body_is_not_waited_for(notify, receiver):
    receiver.default = reads_body(lambda handler: (handler.start(length=1 << 40), handler.rfile.read()))
    assert notify(url_of(receiver))["sent"] == 1


@pytest.mark.parametrize("route", [None, "http", "https"])
def test_tls_needs_a_trusted_ca_and_goes_through_via(notify, keep, tmp_path, lookups, capsys, route):
    receiver = keep(Origin(tls_context("hooks.test")))
    proxy = keep(CompanyProxy(receiver, tls_context("127.0.0.1") if route == "https" else None))
    origin_ca().cert_pem.write_to_path(tmp_path / "ca.pem")
    url, via = f"https://hooks.test:{receiver.port}{HOOK}", route and proxy.url
    assert notify(url, via=via)["failed"] == 1 and "--notify-ca" in capsys.readouterr().err
    assert notify(url, via=via, ca=tmp_path / "ca.pem")["sent"] == len(notices(receiver)) == 1
    assert (bool(proxy.asked), bool(lookups)) == (bool(route), not route)


@pytest.mark.parametrize(
    ("url", "key", "cause"),
    [
        ("http://hooks.test/made-up", KEY, "only on loopback"),
        ("https://me:made-up@hooks.test/", KEY, "must look like"),
        ("https://hooks.test:made-up/", KEY, "must look like"),
        ("https://hooks.test/made-up\nx", KEY, "must look like"),
        ("made-up", KEY, "must look like"),
        ("https://hooks.test/", "made-up", "must hold whsec_"),
        ("https://hooks.test/", "whsec_c2hvcnQ=", "24 to 64 bytes"),
        ("https://hooks.test/", None, "needs --notify-secret-file"),
        (None, KEY, "need --notify"),
    ],
)
def test_bad_settings_are_named_and_not_quoted(key_file, url, key, cause):
    key_file.write_text(key or "")
    with pytest.raises(UserError, match=cause) as raised:
        exitgate.serve({"version": 1, "services": {}}, notify=url, notify_secret_file=key and key_file)
    assert "made-up" not in str(raised.value)


def test_a_gate_without_it_imports_none_of_it(tmp_path):
    script = """import sys, exitgate
with exitgate.serve({"version": 1, "services": {}}, state=sys.argv[1]):
    print([name for name in sys.modules if "server.notify" in name or "webhook" in name])"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "state"]) == b"[]\n"
