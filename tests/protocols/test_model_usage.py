"""The pure readers of what a model call asks for, and of what it used."""

import gzip
import json
import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exitgate.policy.prices import Usage
from exitgate.protocols.message import ProtocolRequest
from exitgate.protocols.model_usage import ReplyReader
from exitgate.protocols.reader import read
from tests.support.model_replies import FORMATS, TEXT, anthropic, chat, gemini, sse

USED = Usage(100, 50, 2000)


def report(chunks, coding=b""):
    reader = ReplyReader(coding)
    for chunk in chunks:
        reader.add(chunk)
        while reader.step():
            pass
    return reader.finish()


def cut(body, chance, largest):
    at = 0
    while at < len(body):
        size = chance.randint(1, largest)
        yield body[at : at + size]
        at += size


@pytest.mark.parametrize("make", FORMATS.values())
def test_any_chunking_gives_the_same_report(make):
    chance = random.Random(20)
    for text, sizes in ((TEXT, (1, 3, 40)), (TEXT * 600, (200, 30_000))):
        whole, events = make(text)
        bodies = [json.dumps(whole).encode(), sse(*events), sse(*events, newline="\r\n")]
        if "modelVersion" in str(whole):
            bodies.append(json.dumps(events, indent=2).encode())
        for body in bodies:
            expected = report([body])
            assert (expected.model, expected.usage, expected.final) == ("m", USED, True)
            for largest in sizes:
                assert report(cut(body, chance, largest)) == expected
            assert report(cut(gzip.compress(body), chance, 50), b"gzip") == expected


@pytest.mark.parametrize("make", FORMATS.values())
def test_a_reply_that_is_cut_short_is_never_final_with_less_than_its_usage(make):
    whole, events = make("hello")
    for body in (json.dumps(whole).encode(), sse(*events)):
        for end in range(0, len(body), 7):
            seen = report([body[:end]])
            assert not seen.final or seen.usage == USED


def test_usage_in_every_chunk_is_not_final_while_the_model_writes():
    _, (first, _, last) = chat()
    assert not report([sse(first | {"usage": last["usage"]})]).final


def test_hour_long_cache_writes_and_iterations_outside_the_totals_are_counted():
    _, events = anthropic()
    events[0]["message"]["usage"] |= {
        "cache_creation_input_tokens": 30,
        "cache_creation": {"ephemeral_1h_input_tokens": 20, "ephemeral_5m_input_tokens": 10},
    }
    events[-2]["usage"]["iterations"] = [
        {"type": "compaction", "input_tokens": 7, "output_tokens": 8},
        {"type": "advisor_message", "model": "wise", "input_tokens": 5, "output_tokens": 6},
        {"type": "message", "input_tokens": 100, "output_tokens": 50},
    ]
    seen = report([sse(*events)])
    assert seen.usage == Usage(100, 50, 2000, 10, 20)
    assert seen.extra == [(None, Usage(7, 8)), ("wise", Usage(5, 6))]


@pytest.mark.parametrize("count", [-1, 1.5, "7", True, 10**30])
def test_a_count_that_is_no_count_is_not_believed(count):
    whole, _ = gemini()
    whole["usageMetadata"]["thoughtsTokenCount"] = count
    assert not report([json.dumps(whole).encode()]).final


def test_a_malformed_event_spoils_only_itself():
    junk = b'data: {"a": "\xff\n\n: ping\n\ndata: ' + b"[" * 5000 + b"\n\ndata: [DONE]\n\n"
    assert report([junk, sse(*chat()[1])]).usage == USED


_KEYS = [
    "type",
    "usage",
    "usageMetadata",
    "message",
    "response",
    "choices",
    "candidates",
    "delta",
    "iterations",
    "status",
    "model",
]
_KEYS += [
    "input_tokens",
    "output_tokens",
    "prompt_tokens",
    "promptTokenCount",
    "input_tokens_details",
    "args",
]
_JSON = st.recursive(
    st.sampled_from([None, 5, -1, "", "message_start", "message_delta", "message_stop", "response.x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=4),
    max_leaves=10,
)


@settings(max_examples=40)
@given(_JSON)
def test_no_shape_of_json_breaks_the_reader(value):
    events = [{key: value, "usage": {"input_tokens": 1, key: value}} for key in _KEYS]
    assert min(report([json.dumps(events).encode()]).usage or Usage()) >= 0


@pytest.mark.parametrize(
    ("start", "filler"), [(b'data: {"a":"', b"x"), (b":", b"x"), (b'{"usage":[', b"1,"), (b'{"a":', b" ")]
)
def test_an_endless_reply_takes_no_memory(start, filler):
    tracemalloc.start()
    try:
        assert not report([start, *[filler * 50_000] * 40]).final
        assert tracemalloc.get_traced_memory()[1] < 700_000
    finally:
        tracemalloc.stop()


def test_a_bomb_is_given_up():
    reader = ReplyReader(b"gzip")
    reader.add(gzip.compress(b" " * (1 << 20)) * 100)
    while reader.step():
        pass
    assert reader.gave_up


def test_what_is_left_at_the_end_is_not_read_without_bound():
    reader = ReplyReader(b"gzip")
    reader.add(gzip.compress(b"{}" * 4_000_000))
    assert not reader.finish().final and reader.gave_up


def terms(path, query="", **body):
    fields = [(b"content-type", b"application/json")]
    return read("model", ProtocolRequest("POST", path, query, fields, json.dumps(body).encode()))[0].terms


GEMINI = "/v1beta/models/dear:generateContent"


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/v1/messages", {"model": "m", "max_tokens": 900}, ("anthropic", "m", 900, 1)),
        ("/v1/messages", {"model": "m", "Model": "dear", "MAX_TOKENS": 1}, ("anthropic", None, None, 1)),
        ("/v1/responses", {"max_output_tokens": 9, "max_tokens": 1}, ("responses", None, 9, 1)),
        ("/v1/responses", {"max_tokens": 1}, ("responses", None, None, 1)),
        ("/v1/chat/completions", {"max_tokens": 1, "max_completion_tokens": 9, "n": 3}, ("chat", None, 9, 3)),
        ("/v1/chat/completions", {"max_tokens": -1, "n": "8"}, ("chat", None, None, 128)),
        ("/openai/deployments/dear/chat/completions", {"model": "cheap"}, ("chat", "dear", None, 1)),
        (GEMINI, {"model": "cheap", "generation_config": {"max_output_tokens": 9}}, ("gemini", "dear", 9, 1)),
        (GEMINI, {"request": {"generationConfig": {"maxOutputTokens": 1}}}, ("gemini", "dear", None, 1)),
        ("/v1/models/cheap:x/../dear:generateContent", {"model": "cheap"}, ("gemini", None, None, 1)),
        (
            "/v1internal:generateContent",
            {"model": "m", "request": {"generationConfig": {"maxOutputTokens": 9, "candidateCount": 2}}},
            ("gemini", "m", 9, 2),
        ),
    ],
)
def test_terms_count_only_what_every_origin_reads_alike(path, body, expected):
    found = terms(path, **body)
    assert (found.format, found.model, found.max_output, found.choices) == expected


def test_a_limit_that_the_query_may_override_does_not_count():
    query = "generationConfig.maxOutputTokens=9999"
    assert terms(GEMINI, query, generationConfig={"maxOutputTokens": 1}).max_output is None


def test_only_a_plain_path_makes_a_call_unbilled():
    free = ["/v1/messages/count_tokens", "/v1/responses/input_tokens", "/v1/moderations"]
    free += ["/v1beta/models/m:countTokens", "/v1internal:countTokens"]
    billed = [f"/v1/messages{joint}/v1/moderations" for joint in ("", ";", "%3F", "%00", "#")]
    billed += ["/v1/messages/count_tokens/..", f"{GEMINI}:countTokens", f"{GEMINI}/models/m:countTokens"]
    assert [path for path in free + billed if terms(path).billed] == billed
