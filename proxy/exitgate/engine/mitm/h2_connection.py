"""h2's connection, with bounds on what a peer can make it hold, and DATA frames read and written in bulk."""

import struct
from collections.abc import Buffer
from dataclasses import dataclass

import h2.config
import h2.events
from h2.connection import AllowedStreamIDs, ConnectionState
from h2.exceptions import ProtocolError
from h2.stream import H2Stream, StreamState
from hyperframe.frame import DataFrame, Frame, GoAwayFrame
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection

from exitgate.limits import HEAD_BYTES, WINDOW_BYTES

MAX_STREAMS = 128
_FRAME_HEAD = struct.Struct(">IBI")
_RECEIVING = (StreamState.OPEN, StreamState.HALF_CLOSED_LOCAL)


class BoundedH2Connection(BufferedH2Connection):
    MAX_CLOSED_STREAMS = 16 * MAX_STREAMS

    def __init__(self, config: h2.config.H2Configuration) -> None:
        super().__init__(config)
        self.local_settings.initial_window_size = WINDOW_BYTES
        self.local_settings.max_concurrent_streams = MAX_STREAMS
        if config.client_side:
            self.local_settings.enable_push = 0
        self.local_settings.acknowledge()
        # Past the gate's own limit, so that a large head gets an answer and spares the connection.
        self.decoder.max_header_list_size = 2 * HEAD_BYTES

    def initiate_connection(self) -> None:
        super().initiate_connection()  # type: ignore[no-untyped-call]
        # A client may open more streams than we ask, before it has heard us.
        self.local_settings.max_concurrent_streams = 2 * MAX_STREAMS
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
        return [], [GoingAway(frame.last_stream_id)]


@dataclass
class GoingAway(h2.events.Event):
    last_stream_id: int
