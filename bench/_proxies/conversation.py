"""What a coding agent and its model say to each other, in the format of Anthropic's Messages API.

The text is the source of Python's own library, so it has the quotes, escapes and identifiers of real work.
"""

import json
import random
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

MODEL, PATH = "bench-model", "/v1/messages"
PRICES = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}
_USAGE = {"input_tokens": 10, "cache_read_input_tokens": 50_000, "cache_creation_input_tokens": 1000}
_OUTPUT_TOKENS = 300
DOLLARS_A_TURN = (10 * 3 + 50_000 * 0.3 + 1000 * 3.75 + _OUTPUT_TOKENS * 15) / 1e6
TRANSCRIPT_BYTES, REPLY_EVENTS = 200_000, 100
LEAKED_KEY = "ghp_" + "Mad3UpF0rTheBenchQ7xZk2Vw9LpR4sYc8Jd"
_MODULES = ("argparse", "configparser", "dataclasses", "logging/__init__", "shutil", "subprocess", "tarfile")

type _Object = dict[str, Any]


def transcripts(seed: int, *, leaks: bool) -> Iterator[bytes]:
    """One for each turn, from 200 kB on. With `leaks`, each holds a key that the agent has read."""
    chance = random.Random(seed)
    messages: list[_Object] = [{"role": "user", "content": _excerpt(chance, 400)}]
    request = {
        "model": MODEL,
        "messages": messages,
        "system": [
            {"type": "text", "text": _excerpt(chance, 12_000), "cache_control": {"type": "ephemeral"}}
        ],
        "tools": [_tool(chance, number) for number in range(16)],
        "max_tokens": 32_000,
        "stream": True,
    }
    if leaks:
        messages += _step(chance, f"DEBUG=1\nGITHUB_TOKEN={LEAKED_KEY}\n")
    size = len(_compact(request))
    while True:
        step = _step(chance, _excerpt(chance, chance.choice((200, 600, 1500, 6000))))
        messages += step
        size += len(_compact(step))
        if size >= TRANSCRIPT_BYTES:
            yield _compact(request)


def _tool(chance: random.Random, number: int) -> _Object:
    fields = {f"field_{n}": {"type": "string", "description": _excerpt(chance, 100)} for n in range(4)}
    schema = {"type": "object", "properties": fields, "required": ["field_0"], "additionalProperties": False}
    return {"name": f"Tool{number}", "description": _excerpt(chance, 1200), "input_schema": schema}


def _step(chance: random.Random, result: str) -> list[_Object]:
    call = f"toolu_{chance.randbytes(12).hex()}"
    use = {"type": "tool_use", "id": call, "name": "Tool0", "input": {"field_0": _excerpt(chance, 80)}}
    return [
        {"role": "assistant", "content": [{"type": "text", "text": _excerpt(chance, 200)}, use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": result}]},
    ]


@cache
def reply_events() -> list[bytes]:
    """Some text, and then a call of a tool."""
    chance, deltas = random.Random(0), (REPLY_EVENTS - 8) // 2
    message = {"id": "msg_01", "type": "message", "role": "assistant", "model": MODEL, "content": []}
    use = {"type": "tool_use", "id": "toolu_01", "name": "Tool0", "input": {}}
    blocks = [({"type": "text", "text": ""}, "text_delta", "text"), (use, "input_json_delta", "partial_json")]
    events = [
        _event("message_start", message=message | {"usage": _USAGE | {"output_tokens": 1}}),
        _event("ping"),
    ]
    for index, (block, kind, key) in enumerate(blocks):
        events.append(_event("content_block_start", index=index, content_block=block))
        for _ in range(deltas):
            delta = {"type": kind, key: _excerpt(chance, chance.randrange(4, 24))}
            events.append(_event("content_block_delta", index=index, delta=delta))
        events.append(_event("content_block_stop", index=index))
    usage = _USAGE | {"output_tokens": _OUTPUT_TOKENS}
    return [
        *events,
        _event("message_delta", delta={"stop_reason": "tool_use"}, usage=usage) + _event("message_stop"),
    ]


def _event(kind: str, **fields: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), _compact({"type": kind, **fields}))


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def _excerpt(chance: random.Random, size: int) -> str:
    start = chance.randrange(len(_source()) - size)
    return _source()[start : start + size]


@cache
def _source() -> str:
    library = Path(sysconfig.get_path("stdlib"))
    return "".join((library / f"{name}.py").read_text() for name in _MODULES)
