"""mitmproxy's HTTP/2 layers, with flow control from end to end and a GOAWAY that lets streams finish.

A stream's window reopens only as its data is taken. The connection's window stays wide open, so one
stalled stream never holds up another.
"""

from dataclasses import dataclass

import h2.config
import h2.events
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.frame_buffer import FrameBuffer
from mitmproxy.connection import Connection
from mitmproxy.http import Headers, Request, Response
from mitmproxy.proxy import events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers.http import _events as layer
from mitmproxy.proxy.layers.http import _http2 as stock

from exitgate.engine.mitm.codec import (
    CREDIT_BYTES,
    Commands,
    Deliver,
    LayerCodec,
    Malformed,
    StreamBroken,
    StreamState,
    WakeStreams,
    new_context,
)
from exitgate.engine.mitm.h2_connection import MAX_STREAMS, BoundedH2Connection, GoingAway
from exitgate.http.fields import has_sound_length, with_plain_length
from exitgate.http.messages import END, Part, make_request, make_response
from exitgate.limits import WINDOW_BYTES
from exitgate.reasons import Reason, Refusal

_WIDEST_WINDOW = 8 * WINDOW_BYTES
_PINGS_IN_A_ROW = 2
"""A gRPC server hangs up on a client that sends more, with no head or data from the server in between."""


@dataclass
class _Window:
    size: int = WINDOW_BYTES
    padding: int = 0
    """What padding has used up of it."""
    taken: int = 0


class _Http2(stock.Http2Connection, LayerCodec):
    h2_conn: BoundedH2Connection
    multiplexed = True
    retiring = False
    pings_left = _PINGS_IN_A_ROW

    def __init__(self, context: Context, conn: Connection) -> None:
        stock.Http2Connection.__init__(self, context, conn)
        self.h2_conn = BoundedH2Connection(self.h2_conf)
        self._windows: dict[int, _Window] = {}

    def feed(self, data: bytes) -> Commands:
        received, rest = self.h2_conn.receive_plain_data(data)
        for stream_id, pieces in received.items():
            yield self._receive_data(stream_id, b"".join(pieces), padding=0)
        if rest:
            yield from super().feed(rest)
            yield WakeStreams()
        elif self.h2_conn._data_to_send:
            yield self.h2_conn.data_to_send()

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        yield from stock.Http2Connection._handle_event(self, event)

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        match event:
            case h2.events.DataReceived():
                padding = event.flow_controlled_length - len(event.data)
                delivery = self._receive_data(event.stream_id, event.data, padding)
                if event.data:
                    yield delivery
            case h2.events.TrailersReceived():
                yield Deliver(event.stream_id, Headers(event.headers))
            case h2.events.StreamEnded():
                yield Deliver(event.stream_id, END)
            case h2.events.StreamReset():
                refused = event.error_code == ErrorCodes.REFUSED_STREAM
                yield Deliver(event.stream_id, StreamBroken("the stream was reset", unprocessed=refused))
            case Exception():
                yield from self.protocol_error("HTTP/2 protocol error")
                return True
        return False

    def _receive_data(self, stream_id: int, data: bytes, padding: int) -> Deliver:
        self.pings_left = _PINGS_IN_A_ROW
        if self.h2_conn.inbound_flow_control_window < 2**30:
            self.h2_conn.increment_flow_control_window(2**29)
        window = self._windows.get(stream_id)
        if window is None:  # Answered already. Some clients listen only once they have sent all, so let them.
            self._open_window(stream_id, len(data) + padding)
        elif padding:
            window.padding += padding
            if window.padding >= CREDIT_BYTES:
                self._open_window(stream_id, window.padding)
                window.padding = 0
        return Deliver(stream_id, data)

    def _open_window(self, stream_id: int, size: int) -> None:
        if size and not self.is_closed(stream_id):
            self.h2_conn.increment_flow_control_window(size, stream_id)

    def credit(self, stream: StreamState, *, may_widen: bool) -> Commands:
        size, stream.uncredited = stream.uncredited, 0
        if window := self._windows.get(stream.id):
            window.taken += size
            # A reader that keeps up earns a wider window, which a distant origin needs for its speed.
            earned = not stream.buffered and window.taken > 8 * window.size
            if earned and window.size < _WIDEST_WINDOW and may_widen:
                size += window.size
                window.size *= 2
            self._open_window(stream.id, size)
            yield from self._flush()

    def _flush(self) -> Commands:
        return (self.h2_conn.data_to_send(),) if self.h2_conn._data_to_send else ()

    def send_part(self, stream_id: int, part: Part) -> Commands:
        if not self.is_open_for_us(stream_id):
            return
        if isinstance(part, bytes):
            self.h2_conn.send_plain_data(stream_id, part)
        elif part is END:
            self.h2_conn.end_stream(stream_id)
        elif part.fields:
            self.h2_conn.send_trailers(stream_id, [(name.lower(), value) for name, value in part.fields])
        yield from self._flush()

    def release(self, stream: StreamState) -> Commands:
        window = self._windows.pop(stream.id)
        if self.is_closed(stream.id):
            self.h2_conn.stream_trailers.pop(stream.id, None)
        elif self.h2_conf.client_side or not stream.end_sent:
            code = ErrorCodes.CANCEL if self.h2_conf.client_side else ErrorCodes.INTERNAL_ERROR
            self.h2_conn.stream_trailers.pop(stream.id, None)
            self.h2_conn.reset_stream(stream.id, code)
        else:
            self._open_window(stream.id, window.padding + stream.uncredited + stream.buffered)
        yield from self._flush()

    def has_backlog(self, stream_id: int) -> bool:
        return bool(self.h2_conn.stream_buffers.get(stream_id))

    def is_full(self) -> bool:
        return False

    def buffered_bytes(self) -> int:
        unsent = sum(len(piece.data) for pieces in self.h2_conn.stream_buffers.values() for piece in pieces)
        return unsent + self.h2_conn.unparsed_bytes()

    def leftover(self) -> bytes:
        return b""

    def discard(self) -> None:
        self.h2_conn.stream_buffers.clear()
        self.h2_conn.incoming_buffer = FrameBuffer()

    def goodbye(self) -> Commands:
        if self.h2_conn.state_machine.state.name != "CLOSED":
            self.h2_conn.close_connection()
        yield from self._flush()


class Http2Server(_Http2):
    h2_conf = stock.Http2Server.h2_conf

    def __init__(self) -> None:
        context = new_context()
        super().__init__(context, context.client)

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, h2.events.RequestReceived) and len(self._windows) >= 2 * MAX_STREAMS:
            event = ProtocolError("streams are opened and reset faster than they end")  # type: ignore[assignment]
        if isinstance(event, h2.events.RequestReceived):
            self._windows[event.stream_id] = _Window()
            yield Deliver(event.stream_id, _request(event.headers))
            return False
        if isinstance(event, Exception):
            yield Malformed(Refusal(Reason.BAD_REQUEST, "The client broke the rules or limits of HTTP/2."))
        return (yield from super().handle_h2_event(event))

    def send_head(self, stream_id: int, head: Request | Response, end: bool) -> Commands:
        assert isinstance(head, Response)
        if self.is_open_for_us(stream_id):
            event = layer.ResponseHeaders(stream_id, head)
            fields = yield from stock.format_h2_response_headers(self.context, event)
            self.h2_conn.send_headers(stream_id, fields, end_stream=end)
            yield from self._flush()


def _request(fields: list[tuple[bytes, bytes]]) -> Request:
    """A pseudo-header that is repeated, unknown or late stays among the fields, for the gate to refuse."""
    pseudo: dict[bytes, bytes] = {}
    names = (b":method", b":scheme", b":authority", b":path")
    for name, value in fields:
        if name in pseudo or name not in names:
            break
        pseudo[name] = value
    method, scheme, authority, path = (pseudo.get(name, b"") for name in names)
    rest = with_plain_length(fields[len(pseudo) :])
    return make_request(method, scheme, authority, path, b"HTTP/2.0", rest)


class Http2Client(_Http2):
    h2_conf = stock.Http2Client.h2_conf
    has_settings = False

    def __init__(self) -> None:
        context = new_context()
        super().__init__(context, context.server)

    def ping(self) -> Commands:
        self.pings_left -= 1
        self.h2_conn.ping(bytes(8))
        yield from self._flush()

    def next_stream_id(self) -> int:
        return self.h2_conn.get_next_available_stream_id()

    def has_room(self, streams: int) -> bool:
        most = min(self.h2_conn.remote_settings.max_concurrent_streams, MAX_STREAMS)
        spent = self.retiring or self.h2_conn.highest_outbound_stream_id > 2**30
        return self.has_settings and not spent and streams < most

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, h2.events.ResponseReceived):
            self.pings_left = _PINGS_IN_A_ROW
        if isinstance(event, h2.events.ResponseReceived | h2.events.InformationalResponseReceived):
            yield Deliver(event.stream_id, _response(event.headers))
        elif isinstance(event, h2.events.RemoteSettingsChanged):
            self.has_settings = True
        elif isinstance(event, GoingAway):
            self.retiring = True
            for stream_id in [known for known in self._windows if known > event.last_stream_id]:
                yield Deliver(stream_id, StreamBroken("it is shutting the connection down", unprocessed=True))
        return (yield from super().handle_h2_event(event))

    def send_head(self, stream_id: int, head: Request | Response, end: bool) -> Commands:
        assert isinstance(head, Request)
        self._windows[stream_id] = _Window()
        event = layer.RequestHeaders(stream_id, head, end)
        fields = yield from stock.format_h2_request_headers(self.context, event)
        self.h2_conn.send_headers(stream_id, fields, end_stream=end)
        yield from self._flush()


def _response(fields: list[tuple[bytes, bytes]]) -> Response | StreamBroken:
    try:
        status, headers = stock.parse_h2_response_headers(fields)
    except ValueError:
        status, headers = 0, Headers()
    plain = with_plain_length(headers.fields)
    if not 100 <= status <= 999 or status == 101 or not has_sound_length(plain):
        return StreamBroken("its reply was not valid HTTP/2")
    return make_response(status, b"", plain)
