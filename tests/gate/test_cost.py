"""What the log says that a model call cost."""

import gzip
import json
import subprocess
import sys
import threading
from fractions import Fraction

import brotli
import pytest
import yaml
from click.testing import CliRunner

import exitgate
from exitgate.cli.audit.cost import cost as audit_cost
from exitgate.gate.price_table import PriceList
from exitgate.policy.loader import load_policy
from exitgate.policy.loader.ceiling import within
from tests.support.gate import SECRET, GateClient, InProcessGate, write_policy
from tests.support.mitmdump import InProcessMitmdump
from tests.support.model_replies import COUNTS, FORMATS, anthropic, chat, gemini, responses, sse
from tests.support.origin import Origin, tls_context

PRICES = {"m": {"input": 3, "output": 15, "cache_read": 0.3}}
COST = 0.00165
JSON = ("-H", "Content-Type: application/json", "--data-binary", "@-")


@pytest.fixture
def start(keep, policy_file, origin):
    def start(allow=("model /**",), **settings):
        services = {"api": origin.service("api.test", allow=list(allow), **settings)}
        return keep(InProcessGate(policy_file(services, prices=PRICES)))

    return start


def call(gate, origin, path, answer, *flags, status=200, fields=(), **body):
    """The client's reply, and the record of it."""
    origin.default = lambda handler: handler.reply(answer, status, fields)
    before = len(gate.records("response"))
    data = json.dumps({"model": "m", **body}).encode()
    reply = gate.curl(*JSON, *flags, f"https://api.test{path}", data=data)
    return reply, gate.wait_for("response", before + 1)[-1]


def summary(record):
    return record["model"], record["usage"], record["cost"], record["estimated"]


@pytest.mark.parametrize("settings", [{}, {"secrets": ["TOKEN"]}])
def test_every_format_is_counted_exactly_and_passes_unchanged(start, origin, settings):
    gate = start(**settings)
    for path, make in FORMATS.items():
        whole, events = make()
        body = json.dumps(whole).encode()
        reply, record = call(gate, origin, path, body)
        assert (reply.body, summary(record)) == (body, ("m", COUNTS, COST, False))
        coding, encode = ("br", brotli.compress) if make is chat else ("gzip", gzip.compress)
        fields = {"Content-Encoding": coding}
        reply, record = call(gate, origin, path, encode(sse(*events)), "--compressed", fields=fields)
        assert (reply.body, summary(record)) == (sse(*events), ("m", COUNTS, COST, False))


def test_what_is_free_what_is_estimated_and_what_has_no_price(start, origin):
    gate = start(["model /v1/**", "POST /**"], secrets=["TOKEN"])

    def cost(path, answer, **more):
        record = call(gate, origin, path, answer, **more)[1]
        return record["cost"], record["estimated"], record["usage"]["output_tokens"]

    assert "cost" not in call(gate, origin, "/other", sse(*chat()[1]))[1]
    assert cost("/v1/messages/count_tokens", b'{"input_tokens": 9}') == (0, False, 0)
    assert cost("/v1/messages/count_tokens", sse(*anthropic()[1])) == (COST, False, 50)
    assert cost("/v1/messages", b"{}", status=529, model="unknown") == (0, False, 0)
    assert cost("/v1/messages", sse(*anthropic(model="x")[1]), model="x") == (None, False, 50)
    assert cost("/v1/messages", sse(*anthropic(model="m-20260101")[1]), model="x") == (COST, False, 50)
    assert cost("/v1/messages", sse(*anthropic(model="claude-opus-4-1")[1])) == (0.00825, False, 50)
    queued = json.dumps(responses()[1][0]["response"]).encode()
    unasked = sse(*chat("x" * 3000)[1][:-1])
    for found in (
        cost("/v1/responses", queued, background=True, max_output_tokens=1000),
        cost("/v1/chat/completions", unasked, max_tokens=1000),
        cost("/v1/messages", b"<html>", max_tokens=1000),
        # This one is parsed in another process.
        cost("/v1/messages", b"", max_tokens=1000, messages=[0] * 21_000),
    ):
        assert found[0] > 0.015 and found[1:] == (True, 1000)

    _, record = call(gate, origin, "/v1/messages", b"?", fields={"Content-Encoding": "x"}, model=SECRET)
    assert record["estimated"] and SECRET not in gate.log.read_text()
    origin.default = lambda handler: handler.reply(sse(*anthropic()[1]))
    before = len(gate.records("response"))
    gate.curl(*JSON, "https://api.test/v1/messages", data=b"not JSON")
    assert summary(gate.wait_for("response", before + 1)[-1]) == ("m", COUNTS, COST, False)


def test_events_are_not_held_back_and_hanging_up_is_not_free(start, origin):
    gate, done = start(), threading.Event()

    def stall(handler):
        handler.start()
        handler.chunk(sse(*anthropic("x" * 600 + "END")[1][:3]))
        done.wait(30)

    origin.default = stall
    body = b'{"model": "m", "max_tokens": 9000}'
    head = b"POST /v1/messages HTTP/1.1\r\nHost: api.test\r\nContent-Length: %d\r\n\r\n" % len(body)
    with gate.tls("api.test") as sock, sock.makefile("rb") as lines:
        sock.sendall(head + body)
        assert any(b"END" in line for line in lines)
    (record,) = gate.wait_for("response")
    done.set()
    assert record["estimated"] and record["usage"]["cache_read_tokens"] == 2000
    assert 200 < record["usage"]["output_tokens"] < 9000 and record["cost"] > COST


def test_a_call_that_never_reached_the_origin_is_free(start, origin):
    gate = start()
    origin.close()
    reply, record = call(gate, origin, "/v1/messages", b"")
    assert (reply.status, record["cost"], record["estimated"]) == (502, 0, False)


def test_a_request_cannot_talk_its_cost_down(start, origin):
    gate = start()

    def usage(path, answer, *flags, **body):
        record = call(gate, origin, path, answer, *flags, **body)[1]
        return record["usage"]["input_tokens"], record["usage"]["output_tokens"]

    path, whole = "/v1beta/models/m:generateContent", json.dumps(gemini()[0]).encode()
    assert usage(f"{path}?%24alt=json%3Benum-encoding%3Dint", whole) == (100, 50)
    for query, header in (("?%66ields=a", "A: b"), ("?a=b&alt=proto", "A: b"), ("", "X-Goog-FieldMask: a")):
        assert usage(path + query, whole, "-H", header)[1] == 128_000
    assert usage("/v1/completions", b"", max_tokens=10, best_of=5, n=2, prompt=["a", [1], "c"])[1] == 150
    assert usage("/v1/completions", b"", max_tokens=10, prompt=[1, 2, 3])[1] == 10
    assert usage("/v1/responses", b"", previous_response_id="resp_1")[0] == 2_000_000


def test_a_get_beside_a_model_rule_that_denies_is_no_call(start):
    gate = start(["read"], deny=["model /** web_search"])
    assert gate.curl("https://api.test/v1/models").status == 200
    assert "cost" not in gate.wait_for("response")[0]


def test_what_the_openai_preset_allows_by_plain_rules_is_counted(keep, policy_file):
    vendor = keep(Origin(tls_context("api.openai.com")))
    vendor.default = lambda handler: handler.reply(json.dumps(chat()[0]).encode())
    service = vendor.service("api.openai.com", allow=["POST /v1/completions", "POST /v1/embeddings"])
    gate = keep(InProcessGate(policy_file({"api": service}, prices=PRICES)))
    for path, body in (("completions", b'{"model": "m"}'), ("embeddings", b"not JSON")):
        assert gate.curl(*JSON, f"https://api.openai.com/v1/{path}", data=body).status == 200
        assert vendor.seen[-1].body == body
    assert [record["cost"] for record in gate.wait_for("response", 2)] == [COST, COST]
    assert not any("operations" in record for record in gate.records())


@pytest.mark.both_engines
def test_a_redacted_call_over_http2_is_counted(keep, policy_file, origin2, engine, mitmproxy_confdir):
    key = "AKIA" + "MADEUP2345MADEUP"
    service = origin2.service("api.test", allow=["model /**"], scan="redact")
    path = policy_file({"api": service}, prices=PRICES)
    gate = keep(
        InProcessGate(path) if engine == "embedded" else InProcessMitmdump(path, confdir=mitmproxy_confdir)
    )
    answer = gzip.compress(sse(*anthropic(model="x")[1]))
    origin2.default = lambda peer, stream, _: peer.reply(stream, answer, [("content-encoding", "gzip")])
    body = gzip.compress(json.dumps({"model": "m", "system": key}).encode())
    flags = ("--http2", "--compressed", "-H", "Content-Encoding: gzip")
    assert gate.curl(*JSON, *flags, "https://api.test/v1/messages", data=body).status == 200
    assert key not in json.loads(origin2.seen[0].body)["system"]
    assert summary(gate.wait_for("response")[0]) == ("x", COUNTS, COST, False)


def test_a_ceilings_cap_and_prices_hold_and_audit_cost_agrees(tmp_path, origin):
    (tmp_path / "token").write_text("made-up-token-0123456789abcdef0123")
    client = {"services": ["api"], "token": {"file": "token"}, "budget": {"cost": 0.003, "per": "month"}}
    free = {name: {"input": 0, "output": 0} for name in ("m", "own")}
    team = {"api": {"hosts": ["api.test"], "allow": ["POST /v1/messages"]}}
    upper = {"api": origin.service("api.test", allow=["model /v1/messages"])}
    gate = GateClient(write_policy(tmp_path, team, prices=free, clients={"c": client}))
    ceiling = tmp_path / "ceiling.yaml"
    ceiling.write_text(
        yaml.safe_dump({"version": 1, "services": upper, "prices": PRICES, "clients": {"c": client}})
    )
    origin.default = lambda handler: handler.reply(sse(*anthropic()[1]))
    with exitgate.serve(gate.policy_file, within=ceiling, state=gate.state.directory) as server:
        gate.port = int(server.address.rpartition(":")[2])
        flags = (*JSON, "-U", f"c:{(tmp_path / 'token').read_text()}", "https://api.test/v1/messages")
        replies = [gate.curl(*flags, data=b'{"model": "%b"}' % name) for name in (b"own", b"m", b"m", b"m")]
    assert [reply.status for reply in replies] == [402, 200, 200, 402]
    assert "the ceiling's `prices`" in replies[0].text and "$0.0033 is spent" in replies[3].text
    assert json.loads(CliRunner().invoke(audit_cost, ["--json", str(gate.log)]).stdout)["cost"] == 0.0033


def policy(prices, **more):
    return load_policy({"version": 1, "prices": prices, **more})


def input_price(loaded, model, tokens=0, host="gateway.test", **variant):
    price = PriceList(loaded, f"https://{host}/v1").price(model, tokens, variant)
    return price and price.input


def test_the_table_has_tiers_and_variants_and_lends_no_price_to_an_odd_name():
    plain = policy({})
    assert [input_price(plain, "claude-sonnet-4-5", size) for size in (200_000, 200_001)] == [3, 6]
    assert input_price(plain, "gpt-5", service_tier="priority") > input_price(plain, "openai/GPT-5")
    for name in ("claude-3-haiku/../dear", "claude-3-haiku,dear", "ft:dear:org:gemini-2.5-pro:1"):
        assert input_price(plain, name) is None
    assert input_price(plain, "dear-moderation", host="api.openai.com") is None
    assert input_price(policy({"GPT-5": {"input": 0.1, "output": 1}}), "gpt-5-2025-08-07") == Fraction(1, 10)


def test_a_team_can_only_raise_a_price():
    team = policy({name: {"input": 2, "output": 0} for name in ("m", "low", "own", "claude-opus-4-1")})
    ceiling = policy({"low": {"input": 1, "output": 1}, **PRICES})
    found = [input_price(within(team, ceiling), name) for name in team.prices]
    assert dict(zip(team.prices, found, strict=True)) == {"m": 3, "low": 2, "own": 2, "claude-opus-4-1": 15}
    capped = {
        "services": {"api": {"hosts": ["api.test"], "allow": ["model /v1/messages"]}},
        "clients": {"c": {"services": ["api"], "jobs": {"budget": {"cost": 5}}}},
    }
    both = within(policy({"own": {"input": 0, "output": 0}}, **capped), policy({}, **capped))
    assert input_price(both, "own") is None


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("m: {input: -1, output: 1}", "not a price for `input`"),
        ("m: {input: 1, output: .nan}", "not a price for `output`"),
        ("m: {input: 1}", "`output` is missing"),
        ("m: {input: 1, output: 1, cache_red: 1}", "cache_read"),
        ("m: 3", "expected an indented"),
        ("gpt-*: {input: 1, output: 1}", "not a model's name"),
    ],
)
def test_a_bad_price_is_an_error_with_its_line(tmp_path, entry, cause):
    (tmp_path / "policy.yaml").write_text(f"version: 1\nprices:\n  {entry}\n")
    with pytest.raises(exitgate.PolicyError) as error:
        exitgate.load_policy(tmp_path / "policy.yaml")
    assert "policy.yaml:3:" in str(error.value) and cause in str(error.value)


def test_a_gate_starts_without_the_table():
    code = "import sys, exitgate.server.background; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
