"""Joins each request with its response, in request order and in bounded memory. No record is dropped."""

import json
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from exitgate.audit.logs import LogFiles
from exitgate.audit.reader import LogReader
from exitgate.audit.records import FindingRecord, Record, UsageRecord, expects_response, own_fields
from exitgate.reasons import Reason

WINDOW = 20_000
"""How many later requests may queue up behind one that still waits for its response."""
LOOKUP_STATUSES = {"The gate could not look up": 502, "The gate did not look up": 502, "The look-up of": 504}
"""A request whose host was not found has no response record. Its `detail` tells what the client was sent."""


def _response_fields() -> dict[str, str]:
    """Each field of a response, and its name in a joined record: a name that the request has is prefixed."""
    of_request, of_response = own_fields("request"), own_fields("response")
    plain = {name: name for name in of_response if name not in of_request}
    clashing = [name for name in of_response if name in of_request and name not in ("id", "findings")]
    return plain | {name: f"response_{name}" for name in ("time", *clashing)}


RESPONSE_FIELDS = _response_fields()


@dataclass(frozen=True, slots=True, kw_only=True)
class LoggedRequest:
    """A request with its response: one object of `audit show --json`. A field that is absent there is None.

    The fields are those of `RequestRecord` and `ResponseRecord`, in records.py.
    """

    v: int
    event: Literal["request", "response"]
    """It is "response" when the request's own record was not found, as when its file has been deleted."""
    time: str
    chain: str | None = None
    seq: int | None = None
    prev: str | None = None
    # The request's.
    id: str | None = None
    client: str | None = None
    method: str | None = None
    scheme: str | None = None
    host: str | None = None
    port: int | None = None
    path: str | None = None
    query_keys: list[str] | None = None
    verdict: Literal["allow", "deny"] | None = None
    enforced: bool | None = None
    reason: str | None = None
    detail: str | None = None
    service: str | None = None
    secrets: list[str] | None = None
    policy: str | None = None
    job: str | None = None
    approval: str | None = None
    overrides: list[str] | None = None
    operations: list[str] | None = None
    truncated: bool | None = None
    removed: list[str] | None = None
    quiet: bool | None = None
    message_of: str | None = None
    model_call: bool | None = None
    # The response's.
    status: int | None = None
    address: str | None = None
    bytes_sent: int | None = None
    bytes_received: int | None = None
    duration_ms: float | None = None
    masked: int | None = None
    error: str | None = None
    response_time: str | None = None
    response_reason: str | None = None
    response_removed: list[str] | None = None
    captured: list[str] | None = None
    model: str | None = None
    usage: UsageRecord | None = None
    cost: float | None = None
    estimated: bool | None = None
    # The request's, and then the response's.
    findings: list[FindingRecord] | None = None


def read_requests(path: Path, *, chain: str | None = None) -> list[LoggedRequest]:
    """The requests in a log and its rotated files, oldest first: all of them, or those of one chain.

    Lines that are not valid records are skipped silently. Raises UserError if the log cannot be read.
    """
    known = {field.name for field in fields(LoggedRequest)}
    reader = LogReader(LogFiles.named([path]), lambda note: None, typed=True)
    with closing(reader.logs):
        records = reader if chain is None else _records_of_chain(reader, chain)
        return [
            LoggedRequest(**{name: value for name, value in exchange.joined().items() if name in known})
            for exchange in exchanges(records)
        ]


def _records_of_chain(reader: LogReader, chain: str) -> Iterator[Record]:
    quoted = json.dumps(chain).encode()
    for block in reader.logs.read():
        # One run is a small part of a long log, and searching a block is far quicker than parsing it.
        if quoted in block.data:
            yield from (record for record in reader.records(block) if record.get("chain") == chain)


@dataclass(slots=True)
class LoggedExchange:
    """At least one of the two is there. A response is alone when its request is out of reach."""

    request: Record | None
    response: Record | None = None

    def joined(self) -> Record:
        response = self.response or {}
        renamed = {joined: response.get(name) for name, joined in RESPONSE_FIELDS.items()}
        renamed["status"] = self.status()
        findings = self.findings()
        return (self.request or response) | renamed | ({"findings": findings} if findings else {})

    def status(self) -> int | None:
        if self.response:
            return self.response.get("status")
        if not self.request or self.request.get("reason") != Reason.UPSTREAM_ERROR:
            return None
        detail = str(self.request.get("detail"))
        return next((status for start, status in LOOKUP_STATUSES.items() if detail.startswith(start)), None)

    def findings(self) -> list[FindingRecord]:
        """All are in what the client sent. The response has those that came after the request's record."""
        return [each for part in (self.request, self.response) if part for each in part.get("findings") or ()]


def exchanges(records: Iterable[Record], window: int = WINDOW) -> Iterator[LoggedExchange]:
    queue: deque[tuple[str, LoggedExchange]] = deque()
    # Several requests share a key only if lines were repeated, as by a log shipper.
    waiting: dict[str, deque[LoggedExchange]] = {}

    def waits(key: str, exchange: LoggedExchange) -> bool:
        return key in waiting and waiting[key][0] is exchange

    def release(key: str) -> LoggedExchange:
        copies = waiting[key]
        if len(copies) == 1:
            del waiting[key]
        return copies.popleft()

    for record in records:
        key = f"{record.get('chain')} {record.get('id')}"
        if record["event"] == "request":
            exchange = LoggedExchange(record)
            queue.append((key, exchange))
            if expects_response(record):
                waiting.setdefault(key, deque()).append(exchange)
        elif record["event"] == "response":
            if key in waiting:
                release(key).response = record
            else:
                queue.append((key, LoggedExchange(None, record)))
        while queue and (len(queue) > window or not waits(*queue[0])):
            key, exchange = queue.popleft()
            if waits(key, exchange):
                release(key)
            yield exchange
    yield from (exchange for _, exchange in queue)


POLL_SECONDS = 0.2
PATIENCE_SECONDS = 2


class LiveJoiner:
    """Gives an exchange when it ends, and also once before that if it has been open for a while."""

    def __init__(self) -> None:
        self._unreported: OrderedDict[object, tuple[float, Record]] = OrderedDict()
        self._reported: OrderedDict[object, Record] = OrderedDict()

    def add(self, record: Record, now: float) -> Iterator[LoggedExchange]:
        key = (record.get("chain"), record.get("id"))
        if record["event"] == "response":
            request = (
                self._unreported.pop(key)[1] if key in self._unreported else self._reported.pop(key, None)
            )
            yield LoggedExchange(request, record)
        elif record["event"] == "request" and not expects_response(record):
            yield LoggedExchange(record)
        elif record["event"] == "request":
            if key in self._unreported or len(self._unreported) >= WINDOW:
                yield self._report_open(key if key in self._unreported else next(iter(self._unreported)))
            self._unreported[key] = (now, record)

    def overdue(self, now: float) -> Iterator[LoggedExchange]:
        for key in [key for key, (seen, _) in self._unreported.items() if now - seen >= PATIENCE_SECONDS]:
            yield self._report_open(key)

    def _report_open(self, key: object) -> LoggedExchange:
        request = self._reported[key] = self._unreported.pop(key)[1]
        if len(self._reported) > WINDOW:
            self._reported.popitem(last=False)
        return LoggedExchange(request)


def follow(records: Iterable[Record], caught_up: Callable[[], object]) -> Iterator[LoggedExchange]:
    """Exchanges as they happen, for ever. One that stays open holds up no other.

    `records` gives what is new each time that it is iterated, as a `LogReader` does.
    """
    joiner = LiveJoiner()
    while True:
        for record in records:
            yield from joiner.add(record, time.monotonic())
        yield from joiner.overdue(time.monotonic())
        caught_up()
        time.sleep(POLL_SECONDS)
