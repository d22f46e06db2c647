"""The log has the usage that the vendors' own SDKs read from the same replies."""

import json

import anthropic
import openai

from tests.support import model_replies


def test_the_log_agrees_with_the_sdks(start_gate, origin, monkeypatch):
    def answer(handler):
        whole, events = model_replies.FORMATS[handler.seen.path]("hello", "gpt-5")
        if json.loads(handler.seen.body).get("stream"):
            handler.reply(model_replies.sse(*events), fields={"Content-Type": "text/event-stream"})
        else:
            handler.reply(json.dumps(whole).encode(), fields={"Content-Type": "application/json"})

    origin.default = answer
    gate = start_gate({"api": origin.service("api.test", allow=["model /v1/**"])})
    for name, value in (gate.env | {"no_proxy": "", "NO_PROXY": ""}).items():
        monkeypatch.setenv(name, value)
    ask = {"model": "gpt-5", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 99}
    seen = []
    with anthropic.Anthropic(api_key="made-up", base_url="https://api.test") as client:
        with client.messages.stream(**ask) as stream:
            messages = [stream.get_final_message()]
        for usage in (each.usage for each in (*messages, client.messages.create(**ask))):
            seen.append((usage.input_tokens, usage.output_tokens, usage.cache_read_input_tokens))
    with openai.OpenAI(api_key="made-up", base_url="https://api.test/v1") as client:
        *_, last = client.responses.create(model="gpt-5", input="hi", stream=True)
        for usage in (last.response.usage, client.responses.create(model="gpt-5", input="hi").usage):
            cached = usage.input_tokens_details.cached_tokens
            seen.append((usage.input_tokens - cached, usage.output_tokens, cached))
        *_, last = client.chat.completions.create(**ask, stream=True)
        for usage in (last.usage, client.chat.completions.create(**ask).usage):
            cached = usage.prompt_tokens_details.cached_tokens
            seen.append((usage.prompt_tokens - cached, usage.completion_tokens, cached))
    records = gate.wait_for("response", 6)
    assert [tuple(record["usage"].values())[:3] for record in records] == seen
    assert {(record["cost"], record["estimated"]) for record in records} == {(0.000875, False)}
