"""Replies in the vendors' formats. Each reports the usage in `COUNTS`."""

import json

COUNTS = {"input_tokens": 100, "output_tokens": 50, "cache_read_tokens": 2000, "cache_write_tokens": 0}
_FALSE = {"usage": {"input_tokens": 1, "output_tokens": 1}, "usageMetadata": {"promptTokenCount": 1}}
"""What a model might write, to pass for usage."""
TEXT = f'é \\ "}}]\n\ndata: {json.dumps(_FALSE)}\n\n\ud800'


def sse(*events, newline="\n"):
    named = (f"event: {each['type']}\n" if "type" in each else "" for each in events)
    text = "".join(f"{name}data: {json.dumps(each)}\n\n" for name, each in zip(named, events, strict=True))
    return text.replace("\n", newline).encode()


def anthropic(text=TEXT, model="m"):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 2000, "output_tokens": 50}
    call = {"type": "tool_use", "id": "t", "name": "f", "input": _FALSE}
    content = [{"type": "text", "text": text}, call]
    whole = {"id": "1", "type": "message", "role": "assistant", "model": model, "usage": usage}
    start = whole | {"content": [], "usage": usage | {"output_tokens": 1}}
    return whole | {"content": content, "stop_reason": "tool_use"}, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 20}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"input_tokens": None, "output_tokens": 50},
        },
        {"type": "message_stop"},
    ]


def responses(text=TEXT, model="m"):
    usage = {"input_tokens": 2100, "input_tokens_details": {"cached_tokens": 2000}, "output_tokens": 50}
    begun = {"id": "1", "object": "response", "model": model, "status": "in_progress", "usage": None}
    output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
    whole = begun | {"status": "completed", "instructions": text, "output": output, "usage": usage}
    whole["metadata"] = _FALSE
    return whole, [
        {"type": "response.created", "response": begun},
        {"type": "response.output_text.delta", "delta": text},
        {"type": "response.completed", "response": whole},
    ]


def chat(text=TEXT, model="m"):
    usage = {"prompt_tokens": 2100, "prompt_tokens_details": {"cached_tokens": 2000}, "completion_tokens": 50}
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return {"model": model, "choices": [choice], "usage": usage}, [
        {"model": model, "choices": [{"index": 0, "delta": {"content": text}}], "usage": None},
        {"model": model, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": None},
        {"model": model, "choices": [], "usage": usage},
    ]


def gemini(text=TEXT, model="m"):
    usage = {"promptTokenCount": 2100, "cachedContentTokenCount": 2000}
    candidate = {"content": {"parts": [{"text": text}, {"functionCall": {"name": "f", "args": _FALSE}}]}}
    first = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}
    usage = usage | {"candidatesTokenCount": 20, "thoughtsTokenCount": 30}
    whole = first | {"candidates": [candidate | {"finishReason": "STOP"}], "usageMetadata": usage}
    return whole, [first, whole]


def code_assist(text=TEXT, model="m"):
    whole, events = gemini(text, model)
    return {"response": whole}, [{"response": each} for each in events]


FORMATS = {
    "/v1/messages": anthropic,
    "/v1/responses": responses,
    "/v1/chat/completions": chat,
    "/v1beta/models/m:streamGenerateContent": gemini,
    "/v1internal:streamGenerateContent": code_assist,
}
