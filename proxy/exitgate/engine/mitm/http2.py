"""mitmproxy's HTTP/2 layers, with flow control from end to end and a GOAWAY that lets streams finish.

A stream's window reopens only as its data is taken. The connection's window stays wide open, so one
stalled stream never holds up another.
"""

import struct
from collections.abc import Buffer
from dataclasses import dataclass

import h2.config
import h2.events
from h2.connection import AllowedStreamIDs, ConnectionState
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.frame_buffer import FrameBuffer
from h2.stream import H2Stream
from h2.stream import StreamState as H2State
from hyperframe.frame import DataFrame, Frame, GoAwayFrame
from mitmproxy.connection import Connection
from mitmproxy.http import Headers, Request, Response
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers.http import _events as layer
from mitmproxy.proxy.layers.http import _http2 as stock
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection

from exitgate.engine.mitm.codec import (
    Commands,
    Deliver,
    LayerCodec,
    Malformed,
    StreamBroken,
    StreamState,
    WakeStreams,
    new_context,
)
from exitgate.http.fields import has_sound_length, with_plain_length
from exitgate.http.messages import END, Part, make_request, make_response
from exitgate.limits import HEAD_BYTES, WINDOW_BYTES
from exitgate.reasons import Reason, Refusal

_WIDEST_WINDOW = 8 * WINDOW_BYTES
_MAX_STREAMS = 128
_FRAME_HEAD = struct.Struct(">IBI")
_RECEIVING = (H2State.OPEN, H2State.HALF_CLOSED_LOCAL)
_PINGS_IN_A_ROW = 2
"""A gRPC server hangs up on a client that sends more, with no head or data from the server in between."""


class _Connection(BufferedH2Connection):
    MAX_CLOSED_STREAMS = 16 * _MAX_STREAMS

    def __init__(self, config: h2.config.H2Configuration) -> None:
        super().__init__(config)
        self.local_settings.initial_window_size = WINDOW_BYTES
        self.local_settings.max_concurrent_streams = _MAX_STREAMS
        if config.client_side:
            self.local_settings.enable_push = 0
        self.local_settings.acknowledge()
        # Past the gate's own limit, so that a large head gets an answer and spares the connection.
        self.decoder.max_header_list_size = 2 * HEAD_BYTES

    def initiate_connection(self) -> None:
        super().initiate_connection()  # type: ignore[no-untyped-call]
        # A client may open more streams than we ask, before it has heard us.
        self.local_settings.max_concurrent_streams = 2 * _MAX_STREAMS
        self.local_settings.acknowledge()

    def _begin_new_stream(self, stream_id: int, allowed_ids: AllowedStreamIDs) -> H2Stream:
        """h2 would end the whole connection for one wrong Content-Length. The relay checks each stream's."""
        stream = super()._begin_new_stream(stream_id, allowed_ids)
        stream._initialize_content_length = lambda headers: None  # type: ignore[method-assign]
        return stream

    def receive_data(self, data: Buffer) -> list[h2.events.Event]:
        """h2 would gather a frame of 16 MB, or a head of 8 MB, before it looked at the size."""
        received: list[h2.events.Event] = super().receive_data(data)
        if self.unparsed_bytes() > self.max_inbound_frame_size + 1024:
            raise ProtocolError("a frame or a head is too large")
        return received

    def receive_plain_data(self, data: bytes) -> tuple[dict[int, list[memoryview]], bytes]:
        """Reads the DATA frames at the start that change nothing but windows, at a tenth of h2's cost.

        Gives their contents by stream, and the rest, which is for `receive_data`. So is any frame at fault.
        """
        frames = self.incoming_buffer
        if frames._headers_buffer or self.state_machine.state is ConnectionState.CLOSED:
            return {}, data
        if frames._data:
            data, frames._data = b"".join((frames._data, data)), bytearray()
        received: dict[int, list[memoryview]] = {}
        view, position, window = memoryview(data), 0, self._inbound_flow_control_window_manager
        while position + _FRAME_HEAD.size <= len(data):
            length_and_type, flags, stream_id = _FRAME_HEAD.unpack_from(data, position)
            length, stream = length_and_type >> 8, self.streams.get(stream_id)
            if length_and_type & 0xFF != DataFrame.type or flags or stream is None:
                break
            state, stream_window = stream.state_machine, stream._inbound_window_manager
            most = min(
                self.max_inbound_frame_size, window.current_window_size, stream_window.current_window_size
            )
            if not (0 < length <= most and state.headers_received and state.state in _RECEIVING):
                break
            start = position + _FRAME_HEAD.size
            if start + length > len(data):
                frames._data += view[position:]
                return received, b""
            position = start + length
            window.current_window_size -= length
            stream_window.current_window_size -= length
            received.setdefault(stream_id, []).append(view[start:position])
        return received, data[position:]

    def send_plain_data(self, stream_id: int, data: bytes) -> None:
        """For a stream that is open for us. What must wait for a window is left to `send_data`."""
        stream, view = self.streams[stream_id], memoryview(data)
        size = min(len(data), self.outbound_flow_control_window, stream.outbound_flow_control_window)
        if size < 0 or self.stream_buffers.get(stream_id):
            size = 0
        self.outbound_flow_control_window -= size
        stream.outbound_flow_control_window -= size
        for start in range(0, size, self.max_outbound_frame_size):
            length = min(size - start, self.max_outbound_frame_size)
            self._data_to_send += _FRAME_HEAD.pack(length << 8 | DataFrame.type, 0, stream_id)
            self._data_to_send += view[start : start + length]
        if size < len(data):
            self.send_data(stream_id, data[size:])

    def unparsed_bytes(self) -> int:
        frames = self.incoming_buffer
        return len(frames._data) + sum(len(frame.data) for frame in frames._headers_buffer)

    def local_flow_control_window(self, stream_id: int) -> int:
        return max(0, super().local_flow_control_window(stream_id))  # SETTINGS can take it below zero.

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[h2.events.Event]]:
        """h2 would refuse every later frame, though the streams up to the last one named go on."""
        return [], [_GoingAway(frame.last_stream_id)]


@dataclass
class _GoingAway(h2.events.Event):
    last_stream_id: int


@dataclass
class _Window:
    size: int = WINDOW_BYTES
    owed: int = 0
    taken: int = 0


class _Http2(stock.Http2Connection, LayerCodec):
    h2_conn: _Connection
    multiplexed = True
    retiring = False

    def __init__(self, context: Context, conn: Connection) -> None:
        stock.Http2Connection.__init__(self, context, conn)
        self.h2_conn = _Connection(self.h2_conf)
        self._windows: dict[int, _Window] = {}

    def feed(self, data: bytes) -> Commands:
        received, rest = self.h2_conn.receive_plain_data(data)
        for stream_id, pieces in received.items():
            yield from self._receive_data(stream_id, b"".join(pieces), padding=0)
        if rest:
            yield from super().feed(rest)
            yield WakeStreams()
        else:
            yield from self._flush()

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        yield from stock.Http2Connection._handle_event(self, event)

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        match event:
            case h2.events.DataReceived():
                padding = event.flow_controlled_length - len(event.data)
                yield from self._receive_data(event.stream_id, event.data, padding)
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

    def _receive_data(self, stream_id: int, data: bytes, padding: int) -> CommandGenerator[None]:
        if self.h2_conn.inbound_flow_control_window < 2**30:
            self.h2_conn.increment_flow_control_window(2**29)
        if window := self._windows.get(stream_id):
            if data:
                yield Deliver(stream_id, data)
            if padding:
                self._credit(stream_id, window, padding)
        else:  # Answered already. Some clients listen only once they have sent all, so let them.
            self._open_window(stream_id, len(data) + padding)

    def _credit(self, stream_id: int, window: _Window, size: int) -> None:
        window.owed += size
        if window.owed >= WINDOW_BYTES // 4:
            self._open_window(stream_id, window.owed)
            window.owed = 0

    def _open_window(self, stream_id: int, size: int) -> None:
        if size and not self.is_closed(stream_id):
            self.h2_conn.increment_flow_control_window(size, stream_id)

    def consumed(self, stream: StreamState, size: int, *, may_widen: bool) -> Commands:
        if window := self._windows.get(stream.id):
            window.taken += size
            # A reader that keeps up earns a wider window, which a distant origin needs for its speed.
            earned = not stream.buffered and window.taken > 8 * window.size
            if earned and window.size < _WIDEST_WINDOW and may_widen:
                size += window.size
                window.size *= 2
            self._credit(stream.id, window, size)
            yield from self._flush()

    def _flush(self) -> Commands:
        h2_conn = self.h2_conn
        return (commands.SendData(self.conn, h2_conn.data_to_send()),) if h2_conn._data_to_send else ()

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
            self._open_window(stream.id, window.owed + stream.buffered)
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
        if isinstance(event, h2.events.RequestReceived) and len(self._windows) >= 2 * _MAX_STREAMS:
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
    pings_left = _PINGS_IN_A_ROW

    def __init__(self) -> None:
        context = new_context()
        super().__init__(context, context.server)

    def ping(self) -> Commands:
        self.pings_left -= 1
        self.h2_conn.ping(bytes(8))
        yield from self._flush()

    def _receive_data(self, stream_id: int, data: bytes, padding: int) -> CommandGenerator[None]:
        self.pings_left = _PINGS_IN_A_ROW
        return super()._receive_data(stream_id, data, padding)

    def next_stream_id(self) -> int:
        return self.h2_conn.get_next_available_stream_id()

    def has_room(self, streams: int) -> bool:
        most = min(self.h2_conn.remote_settings.max_concurrent_streams, _MAX_STREAMS)
        spent = self.retiring or self.h2_conn.highest_outbound_stream_id > 2**30
        return self.has_settings and not spent and streams < most

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, h2.events.ResponseReceived):
            self.pings_left = _PINGS_IN_A_ROW
        if isinstance(event, h2.events.ResponseReceived | h2.events.InformationalResponseReceived):
            yield Deliver(event.stream_id, _response(event.headers))
        elif isinstance(event, h2.events.RemoteSettingsChanged):
            self.has_settings = True
        elif isinstance(event, _GoingAway):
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
