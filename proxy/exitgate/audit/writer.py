"""The audit log's writer: one hash chain for each gate process.

When `write` returns, the kernel has the whole line. When it raises AuditUnavailable, the chain is where it
was, and what the record describes must not happen.
"""

import json
import os
import re
import threading
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Self

from exitgate.audit.records import FIRST_PREV, VERSION, Record
from exitgate.audit.sinks import FileSink, StreamSink, open_sink
from exitgate.errors import StartError

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class AuditUnavailable(Exception):
    """The record is not in the log. The message says why, and names no path."""


class AuditLog:
    def __init__(self, sink: StreamSink | FileSink) -> None:
        self.chain = os.urandom(8).hex()
        self.observers: list[Callable[[Record], None]] = []
        """Each is given every written record, in order and one at a time. It must not raise."""
        self._sink: StreamSink | FileSink | None = sink
        self._seq = 1
        self._prev = FIRST_PREV
        self._lock = threading.RLock()

    @classmethod
    def open(cls, path: Path | None) -> Self:
        """None is standard output."""
        try:
            return cls(open_sink(path))
        except OSError as error:
            raise StartError(
                f"cannot open the audit log {path or '-'}: {error.strerror}. Name another with --audit."
            ) from None

    def write(self, event: str, fields: Mapping[str, object]) -> None:
        with self._lock:
            if self._sink is None:
                raise AuditUnavailable("the audit log is closed")
            head = self._head(event)
            # The shared fields come first in the line, and no event's field can replace one.
            record = {**head, **fields, **head}
            try:
                line = _line(record)
                self._sink.append(line + b"\n")
            except OSError as error:
                raise AuditUnavailable(f"the audit log cannot be written: {error.strerror}") from error
            except (TypeError, ValueError) as error:
                raise AuditUnavailable(f"a {event} record holds a value that is not JSON") from error
            self._seq += 1
            self._prev = sha256(line).hexdigest()
            for observer in self.observers:
                observer(record)

    def close(self) -> None:
        with self._lock:
            sink, self._sink = self._sink, None
            if sink is not None:
                sink.close()

    def _head(self, event: str) -> Record:
        return {
            "v": VERSION,
            "event": event,
            "time": datetime.now(UTC).isoformat(timespec="microseconds")[:-6] + "Z",
            "chain": self.chain,
            "seq": self._seq,
            "prev": self._prev,
        }


def _line(record: Record) -> bytes:
    text = _encode(record)
    if "\\ud" in text:
        # Strict parsers drop a line with a lone surrogate, so a bad byte in a path would hide its request.
        loose = json.dumps(record, ensure_ascii=False)
        text = _encode(json.loads(re.sub("[\ud800-\udfff]", lambda bad: rf"\\u{ord(bad[0]):x}", loose)))
    return text.encode()
