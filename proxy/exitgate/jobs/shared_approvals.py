"""Held requests, answers and timed approvals in the shared store. Every call may block. A stored format.

The store only carries messages. The gate that holds a request decides which answer counts, and says so in a
receipt. Each message is sealed for the request or grant that it is about, with its end on the store's clock.

    gates          the gates that hold something
    held:GATE      their requests by id, for as long as the gate renews them
    answers:GATE   answers that the gate has yet to take
    receipt:NONCE  whether an answer counted
    grant:NAME     a timed approval
"""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple

from exitgate.approvals.queue import Answer, HeldRequest
from exitgate.approvals.shared_grants import StoredGrant
from exitgate.jobs.sealing import Sealer
from exitgate.jobs.store import StoreUnavailable

if TYPE_CHECKING:
    from exitgate.jobs.store.redis import RedisStore

_ANSWER_SECONDS = 2.5
"""A gate takes no answer that is older."""
_RECEIPT_SECONDS = _ANSWER_SECONDS + 0.5

# Whatever else has been written under one of our names is removed, or is read as nothing.
_HELPERS = """
local lease, longest, time = 3, 8192, string.format('%.6f', now)
local function typed(name, kind)
  local key = prefix .. name
  if redis.call('TYPE', key).ok ~= kind then redis.call('DEL', key) end
  return key
end
local function read(name)
  local value = redis.pcall('GETRANGE', prefix .. name, 0, longest)
  return type(value) == 'string' and value or ''
end
local function gates() return redis.call('ZRANGEBYSCORE', typed('gates', 'zset'), time, '+inf') end
"""
_SYNC = """
local at = 0
local function take() at = at + 1; return ARGV[at] end
local gate = take()
local held, inbox = typed('held:' .. gate, 'hash'), typed('answers:' .. gate, 'list')
local all_gates = typed('gates', 'zset')
-- First, since a full or read-only server refuses it.
redis.call('ZADD', all_gates, string.format('%.6f', now + lease), gate)
redis.call('ZREMRANGEBYSCORE', all_gates, '-inf', time)
if take() == '1' then redis.call('DEL', held) end
for _ = 1, take() do redis.call('HDEL', held, take()) end
for _ = 1, take() do redis.call('HSET', held, take(), take()) end
forget_at(held, now + lease)
for _ = 1, take() do redis.call('DEL', prefix .. 'grant:' .. take()) end
for _ = 1, take() do
  local key = prefix .. take()
  redis.call('SET', key, take())
  forget_at(key, tonumber(take()))
end
local grants, answers = {}, {}
for number = 1, take() do grants[number] = read('grant:' .. take()) end
for _, answer in ipairs(redis.call('LRANGE', inbox, -500, -1)) do
  table.insert(answers, string.sub(answer, 1, longest))
end
redis.call('DEL', inbox)
return {time, redis.call('HLEN', held), grants, answers}
"""
_GATES = "return {time, gates()}"
_LIST = "return redis.call('HGETALL', typed('held:' .. ARGV[1], 'hash'))"
_FIND = """
local found = {}
for _, gate in ipairs(gates()) do
  local sealed = redis.call('HGET', typed('held:' .. gate, 'hash'), ARGV[1])
  if sealed then table.insert(found, {gate, sealed}) end
end
return {time, found}
"""
_SEND = """
if redis.call('HEXISTS', typed('held:' .. ARGV[1], 'hash'), ARGV[2]) == 0 then return 0 end
local inbox = typed('answers:' .. ARGV[1], 'list')
redis.call('RPUSH', inbox, ARGV[3])
forget_at(inbox, now + 60)
return 1
"""
_RECEIPT = "return read('receipt:' .. ARGV[1])"
_TAKE_BACK = "return redis.call('LREM', typed('answers:' .. ARGV[1], 'list'), 0, ARGV[2])"


class SentAnswer(NamedTuple):
    request_id: str
    answer: Answer
    nonce: str
    ends: float


@dataclass(frozen=True, slots=True)
class Changes:
    """What a gate tells the store in one call, and the grants that it asks for."""

    start_over: bool
    settled: Sequence[str]
    held: dict[str, bytes]
    receipts: dict[str, bool]
    ended_grants: Sequence[str]
    new_grants: dict[str, StoredGrant]
    wanted_grants: Sequence[str]


class News(NamedTuple):
    now: float
    listed: int
    """How many requests the store has of this gate."""
    grants: dict[str, StoredGrant]
    answers: list[SentAnswer]


class _Sealed:
    def __init__(self, store: "RedisStore", key: bytes) -> None:
        self._store = store
        self._sealer = Sealer(key)

    def _run(self, script: str, *arguments: object) -> Any:
        with self._store.connection():
            return self._store.run(_HELPERS + script, *arguments)


class HolderStore(_Sealed):
    """The side of the gate that holds requests."""

    def __init__(self, store: "RedisStore", key: bytes) -> None:
        super().__init__(store, key)
        self._gate = os.urandom(8).hex()

    def seal(self, held: HeldRequest, ends: float) -> bytes:
        return self._sealer.seal_value(f"held {self._gate} {held.id}".encode(), [ends, asdict(held)])

    def sync(self, changes: Changes, now: float) -> News:
        grants = [self._entry("grant", name, grant, grant.ends) for name, grant in changes.new_grants.items()]
        receipts = [self._entry("receipt", *receipt, now + 60) for receipt in changes.receipts.items()]
        time_text, listed, found, answers = self._run(
            _SYNC,
            self._gate,
            int(changes.start_over),
            *_counted(list(zip(changes.settled))),
            *_counted(list(changes.held.items())),
            *_counted(list(zip(changes.ended_grants))),
            *_counted(grants + receipts),
            *_counted(list(zip(changes.wanted_grants))),
        )
        opened = {
            name: self._sealer.open_value(f"grant {name}".encode(), sealed)
            for name, sealed in zip(changes.wanted_grants, found, strict=True)
            if sealed
        }
        genuine = {name: StoredGrant(*grant) for name, grant in opened.items() if grant}
        return News(float(time_text), listed, genuine, list(filter(None, map(self._open_answer, answers))))

    def _entry(self, kind: str, name: str, value: object, ends: float) -> tuple[str, bytes, float]:
        return f"{kind}:{name}", self._sealer.seal_value(f"{kind} {name}".encode(), value), ends

    def _open_answer(self, message: bytes) -> SentAnswer | None:
        request_id, _, sealed = message.partition(b" ")
        opened = self._sealer.open_value(b"answer " + request_id, sealed)
        if opened is None:
            return None
        answer, nonce, ends = opened
        return SentAnswer(request_id.decode(), Answer(**answer), nonce, ends)


class AnswererStore(_Sealed):
    """The side of `exitgate approvals --store` and of the control listener."""

    def waiting(self, warn: Callable[[str], object] = lambda text: None) -> list[HeldRequest]:
        """At every replica, the oldest first."""
        now, gates = self._run(_GATES)
        found = []
        for gate in gates:
            flat = self._run(_LIST, gate)
            found += [self._open(gate, *entry) for entry in zip(flat[::2], flat[1::2], strict=True)]
        if None in found:
            warn("Some of what the store holds cannot be opened. Is placeholder.key the gates' own?")
        waiting = [held for ends, held in filter(None, found) if float(now) < ends]
        return sorted(waiting, key=lambda held: held.since)

    def find(self, request_id: str) -> HeldRequest | None:
        found = self._locate(request_id)
        return found[1] if found else None

    def settle(self, request_id: str, answer: Answer) -> bool:
        """Whether this answer counted. Raises `StoreUnavailable` if the gate does not say."""
        found = self._locate(request_id)
        if found is None:
            return False
        gate, held, now = found
        nonce, name = os.urandom(16).hex(), held.id.encode()
        sealed = self._sealer.seal_value(b"answer " + name, [asdict(answer), nonce, now + _ANSWER_SECONDS])
        message = name + b" " + sealed
        try:
            if not self._run(_SEND, gate, name, message):
                return False
            counted = self._wait_for_receipt(nonce)
            if counted is not None:
                return counted
            never_taken = self._run(_TAKE_BACK, gate, message)
        except StoreUnavailable as error:
            raise StoreUnavailable(
                f"{error}. Only the gate's log can say whether the answer counted."
            ) from None
        if never_taken:
            raise StoreUnavailable("the gate that holds this request is silent, so the answer did not count.")
        raise StoreUnavailable("the gate fell silent, and only its log can say whether the answer counted.")

    def _wait_for_receipt(self, nonce: str) -> bool | None:
        deadline = time.monotonic() + _RECEIPT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.02)
            counted = self._sealer.open_value(f"receipt {nonce}".encode(), self._run(_RECEIPT, nonce))
            if counted is not None:
                return bool(counted)
        return None

    def _locate(self, request_id: str) -> tuple[bytes, HeldRequest, float] | None:
        """With its gate, and the time."""
        name = request_id.encode(errors="replace")
        now, found = self._run(_FIND, name)
        for gate, sealed in found:
            opened = self._open(gate, name, sealed)
            if opened and float(now) < opened[0]:
                return gate, opened[1], float(now)
        return None

    def _open(self, gate: bytes, request_id: bytes, sealed: bytes) -> tuple[float, HeldRequest] | None:
        opened = self._sealer.open_value(b"held %b %b" % (gate, request_id), sealed)
        if opened is None:
            return None
        ends, entry = opened
        # A gate of another release may know more fields, or fewer.
        known = {field.name for field in fields(HeldRequest)} & entry.keys()
        return ends, HeldRequest(**{name: entry[name] for name in known})


def _counted(rows: Sequence[Sequence[object]]) -> list[object]:
    return [len(rows), *(part for row in rows for part in row)]
