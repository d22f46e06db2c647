"""What a connection needs of the codec that reads and writes its protocol, and the codec for raw bytes."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Protocol, cast

import hpack.hpack
import hpack.table
from hyperframe.frame import Frame
from mitmproxy.connection import Client, ConnectionState
from mitmproxy.http import MessageData, Request, Response
from mitmproxy.options import Options
from mitmproxy.proxy import events
from mitmproxy.proxy.commands import CloseConnection, CloseTcpConnection, Command, Log, SendData
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import Layer

from exitgate.http.messages import END, Part
from exitgate.limits import WINDOW_BYTES
from exitgate.reasons import Refusal

__all__ = ["CloseConnection", "CloseTcpConnection", "Command", "Log", "SendData"]

type Commands = Iterable[Command | bytes]
"""Bytes are to be sent."""

CREDIT_BYTES = WINDOW_BYTES // 4
"""A stream's window is reopened by this much at least."""

# The only options that the HTTP layers read. Fields are checked by the gate, which can then answer.
_OPTIONS = SimpleNamespace(
    proxy_debug=False, validate_inbound_headers=False, normalize_outbound_headers=True, http2_ping_keepalive=0
)


NO_CLIENT = Client(peername=("", 0), sockname=("", 0))


def new_context() -> Context:
    """A layer sees only its own socket, so the addresses in its context mean nothing."""
    client = Client(peername=("", 0), sockname=("", 0), state=ConnectionState.OPEN)
    return Context(client, cast(Options, _OPTIONS))


class StreamBroken(Exception):
    """A connection or a stream ended badly. The message is ours, and quotes nothing that a peer sent."""

    def __init__(self, what: str, *, unprocessed: bool = False, fault: Refusal | None = None) -> None:
        super().__init__(what)
        self.fault = fault
        """Set if it was the gate's own bug."""
        self.unprocessed = unprocessed
        """The origin has said that it did nothing with the request."""


class StreamState:
    """What a codec may know of a stream."""

    def __init__(self, stream_id: int) -> None:
        self.id = stream_id
        self.buffered = 0
        """The bytes that have come and have not been taken."""
        self.uncredited = 0
        """The bytes that have been taken, and that the peer's window has not been reopened by."""
        self.complete = False
        """The peer has sent its end, though it may still be in the queue."""
        self.end_sent = False
        """We have sent ours."""


@dataclass
class Deliver(Command):
    stream_id: int
    part: Request | Response | Part | Exception


@dataclass
class Malformed(Command):
    """A client sent what cannot start an exchange. The connection ends."""

    refusal: Refusal
    request: Request | None = None


class Abort(Command):
    """Reset the connection, where closing it would pass for a clean end."""


class WakeStreams(Command):
    """A window may have opened, or settings come."""


class Codec(Protocol):
    multiplexed: bool

    def begin(self) -> Commands: ...

    def feed(self, data: bytes) -> Commands: ...

    def feed_eof(self) -> Commands: ...

    def send_head(self, stream_id: int, head: Request | Response, end: bool) -> Commands: ...

    def send_part(self, stream_id: int, part: Part) -> Commands: ...

    def release(self, stream: StreamState) -> Commands:
        """Nobody will read or write this stream again."""

    def credit(self, stream: StreamState, *, may_widen: bool) -> Commands:
        """The peer may send as much more as is `uncredited`."""

    def has_backlog(self, stream_id: int) -> bool:
        """Whether data waits for the peer's window."""

    def is_full(self) -> bool:
        """Whether much has come that it cannot parse yet."""

    def buffered_bytes(self) -> int: ...

    def leftover(self) -> bytes:
        """What was received and belongs to the next codec."""

    def goodbye(self) -> Commands: ...

    def discard(self) -> None:
        """The connection is gone. Its buffers should not wait for the cycle collector."""


class LayerCodec(Layer):
    """Turns a connection's calls into a mitmproxy layer's events."""

    def begin(self) -> Commands:
        return self.handle_event(events.Start())

    def feed(self, data: bytes) -> Commands:
        return self.handle_event(events.DataReceived(self.context.client, data))

    def feed_eof(self) -> Commands:
        return self.handle_event(events.ConnectionClosed(self.context.client))


class SerialCodec:
    """For codecs with one stream at a time, whose only flow control is TCP's."""

    multiplexed = False

    def credit(self, stream: StreamState, *, may_widen: bool) -> Commands:
        return ()

    def has_backlog(self, stream_id: int) -> bool:
        return False

    def goodbye(self) -> Commands:
        return ()

    def discard(self) -> None:
        pass


class RawCodec(SerialCodec):
    """Bytes as they come, as stream 0. Either direction may end before the other."""

    def begin(self) -> Commands:
        return ()

    def feed(self, data: bytes) -> Commands:
        yield Deliver(0, data)

    def feed_eof(self) -> Commands:
        yield Deliver(0, END)

    def send_head(self, stream_id: int, head: Request | Response, end: bool) -> Commands:
        raise TypeError("raw bytes have no head")

    def send_part(self, stream_id: int, part: Part) -> Commands:
        if isinstance(part, bytes):
            yield part
        else:
            yield CloseTcpConnection(NO_CLIENT, half_close=True)

    def release(self, stream: StreamState) -> Commands:
        yield CloseConnection(NO_CLIENT) if stream.end_sent else Abort()

    def is_full(self) -> bool:
        return False

    def buffered_bytes(self) -> int:
        return 0

    def leftover(self) -> bytes:
        return b""


def skip_debugging_work() -> None:
    """mitmproxy and h2 do this only to help their own debugging, and no subclass can reach it."""
    # It checks every field of every message against its annotation. `python -O` leaves it out as well.
    MessageData.__post_init__ = lambda self: None  # type: ignore[method-assign]
    # h2 spells out each frame, with all its data in hex, for a logger that discards it.
    Frame.__repr__ = object.__repr__  # type: ignore[method-assign]
    # hpack logs every header, real secrets included, wherever the program that we are in sends debug lines.
    hpack.hpack.log = hpack.table.log = logging.Logger("silent", logging.CRITICAL)
