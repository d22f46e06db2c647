"""OpenAI's Responses API, scripted and strict. Its token counts mean the same as those of `Messages`."""

import json
import secrets

from openai.types.responses.response_compact_params import ResponseCompactParams
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from demo.scripted.conform import conform, require
from demo.scripted.server import Raw, ScriptedApi, halves, seal

USAGE = {
    "input_tokens": 1000,
    "input_tokens_details": {"cached_tokens": 700, "cache_write_tokens": 200},
    "output_tokens": 50,
    "output_tokens_details": {"reasoning_tokens": 20},
    "total_tokens": 1050,
}
COMPACT = "/v1/responses/compact"


class Responses(ScriptedApi):
    def check(self, path, headers, body):
        require(path in ("/v1/responses", COMPACT), f"no such path: {path}")
        conform(body, ResponseCompactParams if path == COMPACT else ResponseCreateParamsStreaming)
        require(path == COMPACT or body.get("store") is False, "store must be off")
        require("previous_response_id" not in body, "nothing is stored")
        check_calls(body["input"])
        check_replies(body)

    def reply(self, path, body, say):
        if path == COMPACT:
            summary = {
                "type": "compaction",
                "id": "cmp_1",
                "encrypted_content": say.text,
                "created_by": "api",
            }
            kept = [item for item in body["input"] if item.get("role") == "user"][-1:]
            output = [*kept, summary] if say.text else kept
            return Raw(200, {"object": "response.compaction", "output": output, "usage": USAGE})
        native = any(tool["type"] == "shell" for tool in body["tools"])
        rest = [message(say)] if say.text else []
        rest += [call(name, arguments, native, say.stop) for name, arguments in say.calls]
        sealed = f"{len(rest)}:{seal(body['instructions'], body['tools'], body['input'], rest)}"
        reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": sealed}
        rest = [item | {"created_by": "api"} if item["type"] == "shell_call" else item for item in rest]
        response = {"id": "resp_1", "object": "response", "output": [reasoning, *rest] if rest else []}
        response |= {"usage": USAGE, **ending(say.stop)}
        last = response["status"] if response["status"] in ("incomplete", "failed") else "completed"
        delta = "response.refusal.delta" if say.stop == "refusal" else "response.output_text.delta"
        return [
            {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress", "output": []}},
            *({"type": delta, "delta": half} for half in halves(say.text)),
            *({"type": "response.output_item.done", "item": item} for item in response["output"]),
            {"type": "response.in_progress", "response": {"id": "resp_1", "status": "in_progress"}},
            {"type": f"response.{last}", "response": response},
        ]


def ending(stop):
    if stop in (None, "refusal", "incomplete_call"):
        return {"status": "completed"}
    if stop == "cancelled":
        return {"status": stop}
    if stop in ("server_error", "invalid_prompt"):
        return {"status": "failed", "error": {"code": stop, "message": "It went wrong."}}
    return {"status": "incomplete", "incomplete_details": {"reason": stop}}


def message(say):
    part = {"type": "output_text", "text": say.text, "annotations": []}
    if say.stop == "refusal":
        part = {"type": "refusal", "refusal": say.text}
    phase = "commentary" if say.calls else "final_answer"
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    return item | {"phase": phase, "content": [part]}


def call(name, arguments, native, stop):
    status = "incomplete" if stop == "incomplete_call" else "completed"
    item = {"id": "item_1", "call_id": f"call_{secrets.token_hex(6)}", "status": status}
    if name == "shell" and native:
        action = arguments if "commands" in arguments else {"commands": [arguments["command"]]}
        return item | {
            "type": "shell_call",
            "action": {"timeout_ms": None, "max_output_length": None} | action,
        }
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return item | {"type": "function_call", "name": name, "arguments": text}


def check_calls(items):
    waiting = {}
    for index, item in enumerate(items):
        if item["type"] in ("function_call", "shell_call"):
            waiting[item["call_id"]] = item
        elif item["type"].endswith("_call_output"):
            asked = waiting.pop(item["call_id"], {"type": ""})
            require(item["type"] == asked["type"] + "_output", f"input.{index}: no such call to answer")
            if commands := asked.get("action", {}).get("commands"):
                require(len(item["output"]) == len(commands), f"input.{index}: each command needs one output")
        else:
            require(not waiting, f"input.{index}: a call before this has no output")
    require(not waiting, "a call has no output")


def check_replies(body):
    """Each of the model's items must follow its reasoning, as it was given and after what it followed."""
    items, covered = body["input"], 0
    for index, item in enumerate(items):
        if item["type"] == "reasoning":
            count, _, sealed = (item.get("encrypted_content") or "0:").partition(":")
            covered = index + 1 + int(count)
            expected = seal(body["instructions"], body["tools"], items[:index], items[index + 1 : covered])
            require(sealed == expected, f"input.{index}: the reasoning, or what it is bound to, changed")
        elif item["type"].endswith("_call") or item.get("role") == "assistant":
            require(index < covered, f"input.{index}: its reasoning is missing")
