"""One socket, with any TLS on it. What is written in one turn of the loop leaves in one piece."""

import asyncio
import os
import select
import socket
import ssl
import struct
import time
from contextlib import suppress
from functools import lru_cache, partial
from typing import cast

from exitgate.engine.mitm.codec import StreamBroken
from exitgate.engine.transport.scheduler import Scheduler
from exitgate.engine.transport.tls import Tls, describe
from exitgate.limits import CLIENT_PIECE_BYTES, LINGER_SECONDS, PIECE_BYTES

_FLUSH_BYTES = 64 * 1024


@lru_cache(maxsize=8)
def _read_buffer(loop: asyncio.AbstractEventLoop) -> memoryview:
    """One for all of a loop's sockets. Its size bounds each of a connection's own buffers."""
    return memoryview(bytearray(PIECE_BYTES))


class SocketProtocol(asyncio.BufferedProtocol):
    """A subclass gets plaintext through `received`, then perhaps `received_eof`, and at last `lost`."""

    def __init__(self, *, is_client: bool) -> None:
        self.tls: list[Tls] = []
        """Outermost first: there are two through an upstream proxy that speaks TLS itself."""
        self.scheduler = Scheduler()
        self.heard_at = time.monotonic()
        self.congested = False
        self.at_eof = False
        self.gone = False
        self.closing_since: float | None = None
        self._is_client = is_client
        self._outbox: list[bytes] = []
        self._outbox_size = 0
        self._flush_due = False
        self.paused = False
        self._loop = asyncio.get_running_loop()
        self._buffer = _read_buffer(self._loop)
        self._small_buffer = self._buffer[:CLIENT_PIECE_BYTES]
        self._waiting_input: bytes | None = None
        """It has been read, and waits for its client's turn. Nothing more is read meanwhile."""

    def received(self, data: bytes) -> None:
        raise NotImplementedError

    def received_eof(self) -> None:
        raise NotImplementedError

    def lost(self, failure: StreamBroken) -> None:
        raise NotImplementedError

    def throttle(self) -> None:
        """Call `set_reading` with whether there is room for more."""
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")

    def get_buffer(self, sizehint: int) -> memoryview:
        is_client = self._is_client
        return self._small_buffer if is_client or self.scheduler.strained else self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.heard_at = time.monotonic()
        data = self._buffer[:nbytes]
        if self.scheduler.taking_turns or self._waiting_input is not None:
            self._waiting_input = (self._waiting_input or b"") + data
            self.set_reading(False)
            self.scheduler.run(self._take_input, from_client=self._is_client)
        else:
            self.scheduler.run(partial(self._decrypt, data))

    def _take_input(self) -> None:
        if self._waiting_input is not None:
            data, self._waiting_input = self._waiting_input, None
            self._decrypt(data)
            self.throttle()

    def _decrypt(self, data: bytes | memoryview, depth: int = 0) -> None:
        if self.closing_since is not None:
            return
        answers = ended = False
        try:
            for tls in self.tls[depth:]:
                data = tls.decrypt(data)
                answers, ended = answers or tls.has_output, ended or tls.ended
        except ssl.SSLError as error:
            self.lost(StreamBroken(describe(error)))
            self.close()
            return
        if answers:
            self.flush()
        self.received(bytes(data))
        if ended:
            self.eof_received()

    def eof_received(self) -> bool:
        self._take_input()
        if self.closing_since is not None:
            self.transport.close()
        elif not self.at_eof:
            self.at_eof = True
            self.received_eof()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._take_input()
        if exc is not None and not self._is_client:
            # An origin that answers early and hangs up fails our write, with its answer still unread.
            with suppress(OSError, ValueError):
                while data := os.read(self._socket.fileno(), _FLUSH_BYTES):
                    self._decrypt(data)
        self.closing_since = self.closing_since or time.monotonic()
        self.gone = True
        self.lost(StreamBroken("the connection was reset" if exc else "the connection was closed"))

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False

    def start_tls(self, tls: Tls, unread: bytes) -> None:
        self.flush()
        self.tls.append(tls)
        self._decrypt(unread, depth=len(self.tls) - 1)

    def write(self, data: bytes) -> None:
        if self.closing_since is not None:
            return
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self.flush)
        self._outbox.append(data)
        self._outbox_size += len(data)
        if self._outbox_size >= _FLUSH_BYTES:
            self.flush()

    def cork(self) -> None:
        """The caller will `flush` what it writes, so the loop need not turn for that."""
        self._flush_due = True

    def flush(self) -> None:
        self._flush_due = False
        data = b"".join(self._outbox)
        self._outbox.clear()
        self._outbox_size = 0
        if self.closing_since is not None or self.transport.is_closing():
            return
        for tls in reversed(self.tls):
            data = tls.encrypt(data)
        if data:
            self.transport.write(data)

    def has_unread_input(self) -> bool:
        """Bytes, or the peer's end, have come and the loop has not got to them yet."""
        if self._waiting_input is not None or self.transport.is_closing():
            return True
        poll = select.poll()
        poll.register(self._socket.fileno(), select.POLLIN)
        return bool(poll.poll(0))

    @property
    def unsent(self) -> bool:
        return bool(self._outbox) or self.transport.get_write_buffer_size() > 0

    def buffered_bytes(self) -> int:
        unsent = self._outbox_size + self.transport.get_write_buffer_size()
        return len(self._waiting_input or b"") + unsent + sum(tls.buffer_size for tls in self.tls)

    def set_reading(self, reading: bool) -> None:
        reading = reading and self._waiting_input is None
        if reading == self.paused and not self.transport.is_closing():
            self.paused = not reading
            (self.transport.resume_reading if reading else self.transport.pause_reading)()

    def write_eof(self) -> None:
        self.flush()
        if self.tls:
            self.tls[-1].shut_down()
            self.flush()
        if not self.transport.is_closing():
            with suppress(OSError):
                self.transport.write_eof()

    def close(self) -> None:
        """Send what is written, and end. A client is heard out first, or a reset could overtake its reply."""
        if self.closing_since is not None:
            return
        self.write_eof()
        self.closing_since = time.monotonic()
        if self._is_client and not self.at_eof:
            self.set_reading(True)
        else:
            self.transport.close()

    def notice_reset(self) -> None:
        """While reading is paused, the loop does not."""
        deaf = self.paused and not self.transport.is_closing()
        if deaf and self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.abort()

    def cut_short(self, now: float, patience: float) -> None:
        """When a peer drags a close out, stop hearing it out, and later stop waiting for it to read."""
        if self.closing_since is not None and now - self.closing_since > LINGER_SECONDS:
            (self.abort if now - self.closing_since > patience else self.transport.close)()

    def abort(self) -> None:
        self.closing_since = self.closing_since or time.monotonic()
        with suppress(OSError, ValueError):  # uvloop raises the second for a socket that it has closed.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.transport.abort()
