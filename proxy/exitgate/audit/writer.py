"""The audit log's writer: one hash chain for each gate process.

When `write` returns, the kernel has the whole line. When it raises AuditUnavailable, the chain is where it
was, and what the record describes must not happen.
"""

import json
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Self

from exitgate.audit.heads import HeadFile
from exitgate.audit.records import FIRST_PREV, MAX_UNSEALED_SECONDS, VERSION, Record, SealRecord, timestamp
from exitgate.audit.sinks import FileSink, StreamSink, open_sink
from exitgate.errors import StartError
from exitgate.reasons import Reason, Refusal

if TYPE_CHECKING:
    from exitgate.audit.seals import Signer

_OVERDUE = timedelta(seconds=MAX_UNSEALED_SECONDS / 2)
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def _now() -> datetime:
    return datetime.now(UTC)


class AuditUnavailable(Exception):
    """The record is not in the log. The message says why, and names no path."""


class AuditLog:
    def __init__(self, sink: StreamSink | FileSink, clock: Callable[[], datetime] = _now) -> None:
        self.chain = os.urandom(8).hex()
        self.destination = sink.name
        self.observers: list[Callable[[Record], None]] = []
        """Each is given every written record, in order and one at a time. It must not raise."""
        self.failure: str | None = None
        """Why the last write failed, if it did."""
        self.failures = 0
        self._sink: StreamSink | FileSink | None = sink
        self._clock = clock
        self._seq = 1
        self._prev = FIRST_PREV
        self._signer: Signer | None = None
        self._head: HeadFile | None = None
        self._last_signed: SealRecord = {"after_seq": 0, "after_time": ""}
        self._unsealed_since: datetime | None = None
        self._backlog: deque[tuple[str, Mapping[str, object]]] = deque()
        self._lock = threading.RLock()

    @classmethod
    def open(cls, path: Path | None, rotate_bytes: int = 0) -> Self:
        """None is standard output."""
        try:
            return cls(open_sink(path, rotate_bytes))
        except OSError as error:
            raise StartError(
                f"cannot open the audit log {path or '-'}: {error.strerror}. Name another with --audit."
            ) from None

    def start(self, fields: Mapping[str, object], signer: "Signer", head: HeadFile | None) -> None:
        """Begins a sealed chain."""
        with self._lock:
            self._signer, self._head = signer, head
            self._append("start", fields, self._clock(), signer)

    def write(self, event: str, fields: Mapping[str, object]) -> None:
        with self._lock:
            if self._backlog:
                self.write_backlog()
            self._write(event, fields)

    def write_or_refuse(self, event: str, fields: Mapping[str, object]) -> None:
        """For what is about to happen, and must not if it cannot be recorded."""
        try:
            self.write(event, fields)
        except AuditUnavailable:
            why = "The gate cannot write its audit log, and lets nothing out until it can."
            raise Refusal(Reason.AUDIT_UNAVAILABLE, why) from None

    def write_best_effort(self, event: str, fields: Mapping[str, object]) -> None:
        """For what has happened already, or lets nothing out."""
        with suppress(AuditUnavailable):
            self.write(event, fields)

    def write_or_queue(self, event: str, fields: Mapping[str, object]) -> None:
        """For a record that must not be lost: until it is in the log, every later `write` fails."""
        with self._lock, suppress(AuditUnavailable):
            self._backlog.append((event, fields))
            self.write_backlog()

    def write_backlog(self) -> None:
        with self._lock:
            while self._backlog:
                self._write(*self._backlog[0])
                self._backlog.popleft()

    def _write(self, event: str, fields: Mapping[str, object]) -> None:
        now = self._clock()
        # Verification counts on this bound, so it must hold when the timer is late or the clock jumps.
        if self._unsealed_since and abs(now - self._unsealed_since) > _OVERDUE:
            self.seal()
        self._append(event, fields, now)
        self._unsealed_since = self._unsealed_since or now

    def seal(self) -> None:
        """Signs what is new. After a failure it signs anyway, to learn whether there is room again."""
        with self._lock:
            if self._signer and (self._unsealed_since or self.failure):
                self._append("seal", self._last_signed, self._clock(), self._signer)

    def stop(self) -> None:
        """Ends the chain and closes the log, since a record after `stop` would look forged."""
        with self._lock:
            try:
                self.write_backlog()
                self._append("seal", {**self._last_signed, "final": True}, self._clock(), self._signer)
                self._append("stop", {}, self._clock(), self._signer)
                head = self._head
                if head:
                    self._head = None
                    head.close(stopped=True)
            finally:
                self.close()

    def close(self) -> None:
        with self._lock:
            sink, head, self._sink, self._head = self._sink, self._head, None, None
            if head is not None:
                head.close(stopped=False)
            if sink is not None:
                sink.close()

    def _append(
        self, event: str, fields: Mapping[str, object], now: datetime, signer: "Signer | None" = None
    ) -> None:
        if self._sink is None:
            raise AuditUnavailable("the audit log is closed")
        time = timestamp(now)
        shared = {
            "v": VERSION,
            "event": event,
            "time": time,
            "chain": self.chain,
            "seq": self._seq,
            "prev": self._prev,
        }
        # The shared fields come first in the line, and no event's field can replace one.
        record = {**shared, **fields, **shared}
        try:
            line = signer.sign(_line(record | {"key": signer.key})) if signer else _line(record)
            digest = sha256(line).hexdigest()
            if self._head:
                self._head.announce(digest)
            self._sink.append(line + b"\n")
        except OSError as error:
            self.failure = f"the audit log cannot be written: {error.strerror}"
            self.failures += 1
            raise AuditUnavailable(self.failure) from error
        except (TypeError, ValueError) as error:
            raise AuditUnavailable(f"a {event} record holds a value that is not JSON") from error
        self.failure = None
        self._prev = digest
        if self._head:
            self._head.advance(self._seq, self._prev, time)
        if signer:
            self._last_signed = {"after_seq": self._seq, "after_time": time}
            self._unsealed_since = None
        self._seq += 1
        for observer in self.observers:
            observer(record)


def _line(record: Record) -> bytes:
    text = _encode(record)
    if "\\ud" in text:
        # Strict parsers drop a line with a lone surrogate, so a bad byte in a path would hide its request.
        loose = json.dumps(record, ensure_ascii=False)
        text = _encode(json.loads(re.sub("[\ud800-\udfff]", lambda bad: rf"\\u{ord(bad[0]):x}", loose)))
    return text.encode()
