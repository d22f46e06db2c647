"""What the log says that a model call cost."""

import gzip
import json
import subprocess
import sys
import threading
from fractions import Fraction

import brotli
import pytest

import exitgate
from exitgate.gate.price_table import PriceList
from exitgate.policy.loader import load_policy
from exitgate.policy.loader.ceiling import within
from tests.support.gate import SECRET, InProcessGate
from tests.support.model_replies import COUNTS, FORMATS, anthropic, chat, responses, sse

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
