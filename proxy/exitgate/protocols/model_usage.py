"""The usage that a model's reply reports, read as it passes.

Each format is known by its shape. Usage is taken only from where a vendor puts it in the parsed JSON, so
nothing that the model writes can pass for it. What cannot be read leaves `Report.final` false.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from exitgate.http.codings import Decoder, Undecodable, decoder
from exitgate.http.json_body import Json
from exitgate.http.json_stream import EventObjects, Found, JsonObjects
from exitgate.policy.prices import Usage
from exitgate.protocols.model_terms import name_in

_STEP_BYTES = 4 * 1024
_BATCH_BYTES = 8 * 1024
_LAST_SECONDS = 0.1
"""Nothing can pause once the exchange has ended, so what is left then gets only this much CPU."""
_FREE_BYTES, _MOST_INFLATION = 32 * 1024 * 1024, 100
"""A reply that inflates beyond the first, and by more than the second, is not read further."""
_MOST_TOKENS = 10**9
_MOST_ITERATIONS = 100

_KEEP = frozenset(
    b"message response delta choices candidates usage usageMetadata iterations cache_creation"
    b" input_tokens_details prompt_tokens_details".split()
)
_ANTHROPIC_KEYS = (
    *("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    *("cache_creation", "iterations"),
)
_OUTPUT_KEYS = frozenset(
    [
        "choices",
        "candidates",
        "message",
        "delta",
        "content",
        "parts",
        "tool_calls",
        "function",
        "function_call",
        "functionCall",
        "text",
        "thinking",
        "partial_json",
        "reasoning",
        "reasoning_content",
        "refusal",
        "arguments",
        "args",
    ]
)
"""Those on the way to what a model writes, and those that hold it."""

type _Object = dict[str, Json]


class _BadCount(Exception):
    pass


@dataclass(slots=True)
class Report:
    """What a reply has said so far."""

    model: str | None = None
    usage: Usage | None = None
    extra: list[tuple[str | None, Usage]] = field(default_factory=list)
    """Work that is billed beside `usage`, with its model if that is another."""
    final: bool = False
    """`usage` is the vendor's last word."""
    speed: str | None = None
    service_tier: str | None = None
    begun: bool = False
    """Some event, or the whole reply, has been read."""
    output_bytes: int = 0
    """About how much the model was seen to write."""
    _anthropic: _Object = field(default_factory=dict)

    def add(self, found: Found) -> None:
        self.begun = True
        event = found.value
        kind = name_in(event.get("type")) or ""
        # Responses and Code Assist wrap a reply in `response`, and Anthropic's first event does in `message`.
        reply = _object(event.get("message" if kind == "message_start" else "response")) or event
        self.model = self.model or name_in(reply.get("model") or reply.get("modelVersion"))
        if "service_tier" in reply:
            self.service_tier = name_in(reply["service_tier"]) or self.service_tier
        if not kind.startswith("response.") or kind.endswith(".delta"):  # Its other events repeat the text.
            written = _text_size(reply) + found.pruned_bytes
            self.output_bytes += written
            self.final = self.final and not written
        try:
            if usage := _object(reply.get("usageMetadata")):
                self._add_gemini(usage, reply)
            elif usage := _object(reply.get("usage")):
                self._add_usage(usage, reply, kind)
            elif kind == "message_stop":
                self.final = self.final or self._anthropic.get("ended") is True
        except _BadCount:
            self.final = False

    def _add_gemini(self, usage: _Object, reply: _Object) -> None:
        if "promptTokenCount" in usage:
            cached = _count(usage, "cachedContentTokenCount")
            prompt = _count(usage, "promptTokenCount") + _count(usage, "toolUsePromptTokenCount")
            output = _count(usage, "candidatesTokenCount") + _count(usage, "thoughtsTokenCount")
            self.usage = Usage(max(prompt - cached, 0), output, cached)
            self.final = all(each.get("finishReason") for each in _objects(reply.get("candidates")))

    def _add_usage(self, usage: _Object, reply: _Object, kind: str) -> None:
        if "prompt_tokens" in usage:
            self.usage = _openai(usage, "prompt_tokens", "completion_tokens")
            # Some servers can be asked for the usage so far in every chunk.
            chunks = [each for each in _objects(reply.get("choices")) if "delta" in each]
            self.final = all(each.get("finish_reason") for each in chunks) or not _text_size(reply)
        elif "input_tokens_details" in usage or kind.startswith("response."):
            self.usage = _openai(usage, "input_tokens", "output_tokens")
            self.final = reply.get("status") not in ("queued", "in_progress")
        elif "output_tokens" in usage or "input_tokens" in usage:
            self._add_anthropic(usage)
            stopped = kind != "message_delta" or bool(_object(reply.get("delta")).get("stop_reason"))
            is_whole = "input_tokens" in self._anthropic and "output_tokens" in usage
            self._anthropic["ended"] = is_whole and kind != "message_start"
            self.final = is_whole and kind != "message_start" and stopped

    def _add_anthropic(self, usage: _Object) -> None:
        """A `message_delta` has the totals so far, and leaves out what has not changed."""
        self._anthropic |= {key: usage[key] for key in _ANTHROPIC_KEYS if usage.get(key) is not None}
        self.usage = _anthropic(self._anthropic)
        self.speed = name_in(usage.get("speed")) or self.speed
        iterations = _objects(self._anthropic.get("iterations"))
        if len(iterations) > _MOST_ITERATIONS:
            raise _BadCount
        fallback = next((each for each in iterations if each.get("type") == "fallback_message"), {})
        self.model = name_in(fallback.get("model")) or self.model
        # The totals have the serving model's own turns: no compaction, advisor, or model that declined.
        self.extra = []
        for each in iterations:
            model = name_in(each.get("model"))
            declined = fallback and model not in (None, self.model)
            if declined or each.get("type") not in ("message", "fallback_message"):
                self.extra.append((model, _anthropic(each)))


def _anthropic(usage: _Object) -> Usage:
    written = _count(usage, "cache_creation_input_tokens")
    for_an_hour = min(_count(_object(usage.get("cache_creation")), "ephemeral_1h_input_tokens"), written)
    plain, output = _count(usage, "input_tokens"), _count(usage, "output_tokens")
    return Usage(plain, output, _count(usage, "cache_read_input_tokens"), written - for_an_hour, for_an_hour)


def _openai(usage: _Object, input_key: str, output_key: str) -> Usage:
    """Its input includes the cached tokens, and its output the reasoning."""
    details = _object(usage.get(f"{input_key}_details"))
    read, written = _count(details, "cached_tokens"), _count(details, "cache_write_tokens")
    prompt = _count(usage, input_key)
    # Gemini's and xAI's servers for this format have the reasoning only in the total.
    output = max(_count(usage, output_key), _count(usage, "total_tokens") - prompt)
    return Usage(max(prompt - read - written, 0), output, read, written)


def _count(holder: _Object, key: str) -> int:
    value = holder.get(key)
    if value is None:
        return 0
    if type(value) is not int or not 0 <= value < _MOST_TOKENS:
        raise _BadCount
    return value


def _object(value: Json) -> _Object:
    return value if isinstance(value, dict) else {}


def _objects(value: Json) -> list[_Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _text_size(reply: _Object) -> int:
    size = 0
    pending: list[Json] = [reply]
    while pending:
        value = pending.pop()
        if type(value) is list:
            pending += value
        elif type(value) is dict:
            for key in _OUTPUT_KEYS.intersection(value):
                item = value[key]
                if type(item) is str:
                    size += len(item)
                elif key == "args" and type(item) is dict:
                    size += sum(len(each) for each in item.values() if type(each) is str)
                else:
                    pending.append(item)
    return size


class ReplyReader:
    """`add` only keeps a chunk. `step` reads a bounded part of what is kept, so the caller can pause."""

    def __init__(self, content_encoding: bytes = b"") -> None:
        self.report = Report()
        self.gave_up = False
        self._decoder: Decoder | None = None
        try:
            self._decoder = decoder(content_encoding)
        except Undecodable:
            self.gave_up = True
        self.memory = self._decoder.memory if self._decoder else 0
        self._batch = _BATCH_BYTES
        """What waits must be quick to read at the end. gzip can inflate a thousandfold, and others more."""
        if self._decoder:
            self._batch = 1 if self.memory else 768
        self._waiting = bytearray()
        self._pieces: Iterator[bytes] = iter(())
        self._allowance = _FREE_BYTES
        self._objects: JsonObjects | EventObjects | None = None

    def add(self, chunk: bytes) -> bool:
        """Whether it is time for steps. Events cost far less when they are read many at a time."""
        if self.gave_up:
            return False
        self._waiting += chunk
        return len(self._waiting) >= self._batch

    def step(self) -> bool:
        """Whether there was anything to read."""
        try:
            piece = next(self._pieces, None)
            if piece is None:
                self._pieces = self._decode(bytes(self._waiting))
                self._waiting.clear()
                piece = next(self._pieces, None)
        except Undecodable:
            self.gave_up, piece = True, None
        if piece:
            self._read(piece)
        return piece is not None

    def finish(self) -> Report:
        deadline = time.thread_time() + _LAST_SECONDS
        while not self.gave_up and self.step():
            self.gave_up = time.thread_time() > deadline
        if isinstance(self._objects, EventObjects):
            for found in self._objects.end_event():
                self.report.add(found)
        self._decoder, self._objects, self._pieces = None, None, iter(())
        return self.report

    def _decode(self, chunk: bytes) -> Iterator[bytes]:
        self._allowance += _MOST_INFLATION * len(chunk)
        for piece in self._decoder.feed(chunk) if self._decoder else (chunk,):
            self._allowance -= len(piece)
            if self._allowance < 0:
                raise Undecodable
            for start in range(0, len(piece), _STEP_BYTES):
                yield piece[start : start + _STEP_BYTES]

    def _read(self, piece: bytes) -> None:
        if self._objects is None:
            # By its first byte, since some origins stream with no Content-Type.
            piece = piece.lstrip(b" \t\r\n\xef\xbb\xbf")
            if not piece:
                return
            self._objects = JsonObjects(_KEEP) if piece[0] in b"{[" else EventObjects(_KEEP)
        for found in self._objects.feed(piece):
            self.report.add(found)
