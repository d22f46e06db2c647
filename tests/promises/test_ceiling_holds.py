"""Promises 2, 3, 4 and 7 within a ceiling. What fits under one is in policy/test_ceiling.py."""

import subprocess
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

import exitgate
from exitgate.approvals.client import ApprovalClient
from exitgate.cli.replay import replay
from exitgate.errors import UserError
from exitgate.gate import pipeline
from exitgate.server import reload, revocation
from tests.support.gate import SECRET, GateClient, eventually, write_policy
from tests.support.upstream_proxy import CompanyProxy

BY_CEILING = "Refused by the ceiling (ceiling.yaml)"
TOKEN = {"TOKEN": {"file": "TOKEN.secret"}}


@pytest.fixture
def save_ceiling(tmp_path):
    def save(services, secrets=None):
        policy = {"version": 1, "services": services, **({"secrets": secrets} if secrets else {})}
        (tmp_path / "ceiling.yaml").write_text(yaml.safe_dump(policy))
        return tmp_path / "ceiling.yaml"

    return save


@pytest.fixture
def start(tmp_path, save_ceiling, monkeypatch, request):
    monkeypatch.setattr(reload, "POLL_SECONDS", 0.03)

    def start(team, ceiling, secrets=None, **flags):
        gate = GateClient(write_policy(tmp_path, team))
        within = save_ceiling(ceiling, secrets)
        server = exitgate.serve(gate.policy_file, within=within, state=gate.state.directory, **flags)
        server.start()
        request.addfinalizer(server.__exit__)
        gate.port = int(server.address.rpartition(":")[2])
        return gate

    return start


def test_both_judge_and_report_only_waives_only_the_teams_denials(start, origin, lookups):
    team = {"api": {"hosts": ["api.test", "else.test"], "allow": "read", "deny": ["GET /own"]}}
    upper = origin.service("api.test", deny=["DELETE /**"], rate="2/hour", max_upload="1KB")
    gate = start(team, {"api": upper}, report_only=True)
    for arguments in (["https://else.test/"], ["https://unlisted.test/"], ["-XDELETE", "https://api.test/"]):
        reply = gate.curl(*arguments)
        assert reply.status == 403 and BY_CEILING in reply.text and "To allow it" not in reply.text
        assert gate.records()[-1]["detail"].startswith(BY_CEILING)
    assert "Refused by the team's policy" in gate.curl("https://api.test/own").text
    assert "(ceiling)" in gate.curl("-d", "x" * 2000, "https://api.test/").text
    assert not lookups and not origin.connections
    assert [gate.curl("-XPUT", "https://api.test/").status for _ in range(3)] == [200, 200, 429]

    flags = ["-p", str(gate.policy_file), str(gate.log)]
    assert "else.test" in CliRunner().invoke(replay, flags).output
    within = ["--within", str(gate.directory / "ceiling.yaml")]
    assert "else.test" not in CliRunner().invoke(replay, [*within, *flags]).output


def test_no_route_of_the_teams_gets_round_it(start, origin, other, plain, lookups, keep):
    near = {"hosts": [f"http://near.test:{plain.port}"], "allow": "all"}
    team = {
        "moved": other.service("moved.test"),
        "trusting": origin.service("trusting.test"),
        "same": origin.service("api.test"),
        "near": near | {"private": ["127.0.0.0/8"]},
    }
    ceiling = team | {"moved": origin.service("moved.test"), "near": near}
    ceiling["trusting"] = {key: value for key, value in team["trusting"].items() if key != "ca_file"}
    proxy = keep(CompanyProxy(plain))
    gate = start(team, ceiling, via=proxy.url, direct=["moved.test", "trusting.test", "api.test"])
    assert "`connect_to` is not the ceiling's" in gate.curl("https://moved.test/").text
    assert "`ca_file` is not the ceiling's" in gate.curl("https://trusting.test/").text
    reply = gate.curl(f"http://near.test:{plain.port}/")
    assert reply.reason == "private_address" and BY_CEILING in reply.text and "can add" not in reply.text
    assert not (origin.connections or other.connections or plain.connections or proxy.heads)
    assert gate.curl("https://api.test/").status == 200


def test_a_secret_goes_only_where_the_ceiling_sends_it(start, origin, save_ceiling):
    team = {
        "api": origin.service("api.test", "open.test", secrets=["TOKEN"]),
        "bare": origin.service("bare.test"),
    }
    ceiling = {
        "api": origin.service("api.test", "bare.test", secrets=["THEIRS"]),
        "open": origin.service("open.test"),
    }
    gate = start(team, ceiling, {"THEIRS": TOKEN["TOKEN"]})
    for host, header, reason in (
        ("open.test", gate.bearer, "secret_not_allowed"),
        ("bare.test", "Authorization: Bearer made-up-strangers-key", "foreign_credential"),
    ):
        reply = gate.curl("-H", header, f"https://{host}/")
        assert reply.reason == reason and BY_CEILING in reply.text and "can add" not in reply.text
    assert not origin.seen
    assert gate.curl("-H", gate.bearer, "https://api.test/").status == 200
    assert SECRET in str(origin.seen[0].header("authorization"))
    origin.routes["/leak"] = lambda handler: handler.reply(SECRET.encode())
    assert SECRET not in gate.curl("https://bare.test/leak").text

    save_ceiling({"api": origin.service("api.test")})  # The team's policy no longer fits.
    eventually(lambda: any(record["outcome"] == "loaded" for record in gate.records("policy")))
    assert gate.curl("-H", gate.bearer, "https://api.test/").reason == "secret_not_allowed"
    reply = gate.curl("https://api.test/leak")
    assert reply.status == 200 and SECRET not in reply.text


@pytest.mark.parametrize("state", ["broken", "misfit", "being written", "missing"])
def test_a_tighter_ceiling_ends_a_stream_whatever_the_teams_file_is(start, origin, save_ceiling, keep, state):
    over = threading.Event()
    origin.routes["/stream"] = lambda handler: (handler.start(), handler.chunk(b"first\n"), over.wait(60))
    services = {"api": origin.service("api.test")}
    gate = start(services, services)
    with subprocess.Popen(gate.curl_command("-N", "https://api.test/stream"), stdout=subprocess.PIPE) as curl:
        try:
            assert curl.stdout.readline() == b"first\n"
            if state == "being written":
                keep(gate.policy_file.open("w"))
            elif state == "misfit":
                assert gate.save({"api": services["api"] | {"secrets": ["TOKEN"]}})["outcome"] == "rejected"
            else:
                gate.policy_file.unlink() if state == "missing" else gate.policy_file.write_text("[")
                gate.wait_for("policy")
            save_ceiling({"api": services["api"] | {"deny": ["GET /stream"]}})
            assert curl.wait(20) != 0
        finally:
            over.set()
    assert BY_CEILING in gate.wait_for("response")[0]["error"]


def test_a_broken_ceiling_stays_as_it_was_while_the_team_goes_on(start, origin):
    gate = start({"api": origin.service("api.test")}, {"api": origin.service("api.test", allow="read")})
    (gate.directory / "ceiling.yaml").write_text("[")
    assert gate.wait_for("policy")[0]["outcome"] == "rejected"
    gate.save({"api": origin.service("api.test", deny=["GET /a"])})
    eventually(lambda: any(record["outcome"] == "loaded" for record in gate.records("policy")))
    assert "team's policy" in gate.curl("https://api.test/a").text
    assert BY_CEILING in gate.curl("-XPUT", "https://api.test/").text


def test_the_ceiling_holds_a_request_for_approval_and_its_expiry_ends_it(start, origin, monkeypatch):
    upper = origin.service("api.test", ask=["POST /**"], expires="2999-01-01")
    gate = start({"api": origin.service("api.test", allow="read")}, {"api": upper}, report_only=True)
    assert gate.curl("-XPOST", "https://api.test/").reason == "request_not_allowed"
    gate.save({"api": origin.service("api.test")})
    command = gate.curl_command("-XPOST", "https://api.test/")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as curl:
        eventually(ApprovalClient(gate.state.directory, pytest.fail).waiting)
        later = SimpleNamespace(time=lambda: 1e11, monotonic=time.monotonic)
        for module in (pipeline, revocation):
            monkeypatch.setattr(module, "time", later)
        assert f"{BY_CEILING}. The service 'api' expired" in curl.communicate(timeout=20)[0]
    assert not origin.seen


@pytest.mark.parametrize("owner", ["team", "ceiling", "edited team"])
def test_a_service_that_expires_during_a_wait_is_refused_before_that_is_noticed(
    start, origin, monkeypatch, owner
):
    lasting, ending = {"api": origin.service("api.test")}, {"api": origin.service("api.test")}
    ending["api"]["expires"] = "2999-01-01"
    gate = start(ending if owner == "team" else lasting, ending if owner == "ceiling" else lasting)
    if owner == "edited team":
        gate.save(ending)
    resolve = pipeline.Gate._resolve

    async def resolve_slowly(*arguments):
        later = SimpleNamespace(time=lambda: 1e11, monotonic=lambda: time.monotonic() + 1)
        monkeypatch.setattr(pipeline, "time", later)  # The watch for expiries keeps the true time.
        return await resolve(*arguments)

    monkeypatch.setattr(pipeline.Gate, "_resolve", resolve_slowly)
    assert "The service 'api' expired" in gate.curl("https://api.test/").text
    assert origin.connections == 0


def test_the_places_of_secrets_that_the_team_lacks_are_guarded(start, origin):
    secrets = {"FORM": {"env": "FORM", "in": ["body:key"]}}
    secrets |= {name: {"env": name} for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    upper = origin.service("api.test", secrets=list(secrets))
    gate = start({"api": origin.service("api.test")}, {"api": upper}, secrets)
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", "MADEUPMADEUPMADEUP00:made-up"]
    for arguments in (["-d", "key=made-up-strangers-key"], signed):
        assert gate.curl(*arguments, "https://api.test/").reason == "foreign_credential"
    assert gate.curl("-d", "a=b", "https://api.test/").status == 200


def test_a_secret_that_the_team_leaves_out_is_masked_and_not_replaced_by_a_strangers(
    start, origin, monkeypatch
):
    monkeypatch.setenv("THEIRS", SECRET)
    secrets = {"THEIRS": {"env": "THEIRS"}, "BOT": {"env": "UNSET_BOT", "in": ["path"]}}
    ceiling = {
        "api": origin.service("api.test", secrets=["THEIRS"]),
        "bot": origin.service("bot.test", secrets=["BOT"]),
    }
    gate = start({"api": origin.service("api.test", "bot.test")}, ceiling, secrets)
    reply = gate.curl("https://bot.test/botmade-up-strangers-key/send")
    assert reply.reason == "foreign_credential" and BY_CEILING in reply.text and not origin.seen
    origin.routes["/leak"] = lambda handler: handler.reply(SECRET.encode())
    reply = gate.curl("https://api.test/leak")
    assert reply.status == 200 and SECRET not in reply.text


def test_a_teams_token_is_not_the_control_token_and_cannot_shut_that_listener(tmp_path, origin, save_ceiling):
    control, token = tmp_path / "control", tmp_path / "token"
    control.write_text("made-up-control-token-0123456789")
    token.write_text("made-up-client-token")
    services = {"api": origin.service("api.test")}
    gate = GateClient(
        write_policy(tmp_path, services, clients={"ci": {"token": {"file": "token"}, "services": ["api"]}})
    )
    flags = {"within": save_ceiling(services), "state": gate.state.directory, "control_token_file": control}
    with exitgate.serve(gate.policy_file, control="127.0.0.1:0", **flags) as server:
        gate.port = int(server.address.rpartition(":")[2])
        request = ["-U", "ci:made-up-client-token", "https://api.test/"]
        assert gate.curl(*request).status == 200
        token.unlink()
        token.symlink_to(control)
        assert gate.curl(*request).status != 200
        with closing(HTTPConnection(server.control_address)) as connection:
            connection.request(
                "GET", "/v1/approvals", headers={"Authorization": f"Bearer {control.read_text()}"}
            )
            assert connection.getresponse().status == 200
        server.reload()
        eventually(lambda: any("file of its own" in str(each["error"]) for each in gate.records("policy")))
    with pytest.raises(UserError, match="file of its own"):
        exitgate.serve(gate.policy_file, control="127.0.0.1:0", **flags).start()


def test_a_team_cannot_loosen_the_ceilings_scan(start, origin):
    team = {"api": {"hosts": ["api.test"], "allow": "all", "scan": "log"}}
    gate = start(team, {"api": origin.service("api.test", scan="deny")}, report_only=True)
    assert gate.curl("-d", "ghp_" + "madeUp123" * 4, "https://api.test/").reason == "secret_found"
    assert origin.connections == 0
