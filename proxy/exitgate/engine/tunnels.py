"""What follows HTTP on a connection: a raw tunnel, or WebSocket."""

import asyncio
import io
import os
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial

from wsproto.frame_protocol import (
    CloseReason,
    Frame,
    FrameProtocol,
    Opcode,
    ParseFailed,
    XorMaskerNull,
    XorMaskerSimple,
)
from wsproto.utilities import generate_accept_token

from exitgate.engine.body import RequestBody
from exitgate.engine.shares import ClientShare
from exitgate.engine.transport.connection import Stream
from exitgate.gate.flow import FillMessage, Flow
from exitgate.gate.masking import ResponseFilter
from exitgate.http.fields import tokens, values
from exitgate.http.messages import END, Request, Response
from exitgate.limits import BUFFERED_BODY_BYTES, PIECE_BYTES, WEBSOCKET_MESSAGE_BYTES
from exitgate.reasons import Reason, Refusal

type _Count = Callable[[int], Awaitable[None]]


class Tunnel:
    def __init__(
        self, flow: Flow, upload: RequestBody, share: ClientShare, client: Stream, origin: Stream
    ) -> None:
        self._flow = flow
        self._upload = upload
        self._share = share
        self._client = client
        self._origin = origin
        self._directions: list[_WebSocketDirection] = []

    def unreserved_bytes(self) -> int:
        return sum(direction.unreserved_bytes for direction in self._directions)

    async def relay_bytes(self) -> None:
        """Until both directions have ended: the end of one is passed on, and the other goes on."""
        up = partial(_pump_bytes, self._client, self._origin, self._upload.count_sent)
        down = partial(_pump_bytes, self._origin, self._client, self._count_received)
        await self._run_both(up, down, until=asyncio.FIRST_EXCEPTION)

    async def relay_websocket(self, response_filter: ResponseFilter, fill: FillMessage | None) -> None:
        up = _WebSocketDirection(self._share, self._origin, bytes, from_client=True, fill=fill)
        down = _WebSocketDirection(self._share, self._client, response_filter.message, from_client=False)
        self._directions = [up, down]
        try:
            await self._run_both(
                partial(up.pump, self._client, self._upload.count_sent),
                partial(down.pump, self._origin, self._count_received),
                until=asyncio.FIRST_COMPLETED,
            )
        except ParseFailed as failed:
            refusal = Refusal(Reason.BAD_REQUEST, "A WebSocket frame was malformed.")
            if failed.code == CloseReason.MESSAGE_TOO_BIG:
                why = f"A WebSocket message was over {WEBSOCKET_MESSAGE_BYTES >> 20} MiB."
                refusal = Refusal(Reason.TOO_LARGE, why)
            for direction in self._directions:
                direction.close(failed.code, f"exitgate: {refusal.reason}: {refusal.why}")
            raise refusal from None
        except Refusal as refusal:
            code = CloseReason.TRY_AGAIN_LATER if refusal.status == 503 else CloseReason.POLICY_VIOLATION
            up.close(CloseReason.GOING_AWAY, "")
            down.close(code, f"exitgate: {refusal.reason}: {refusal.why}")
            raise
        finally:
            # WebSocket has a closing handshake of its own, by which peers tell a clean end from a broken one.
            self._client.send(END)
            self._origin.send(END)

    async def _count_received(self, size: int) -> None:
        self._flow.bytes_received += size

    async def _run_both(self, *pumps: Callable[[], Coroutine[None, None, None]], until: str) -> None:
        tasks = [self._share.create_task(pump) for pump in pumps]
        try:
            done, _ = await asyncio.wait(tasks, return_when=until)
        finally:
            for task in tasks:
                task.cancel()
        for failure in [task.exception() for task in done]:
            if failure:
                raise failure


async def _pump_bytes(source: Stream, sink: Stream, count: _Count) -> None:
    while isinstance(data := await source.receive(), bytes):
        await count(len(data))
        sink.send(data)
        await sink.drain()
    sink.send(END)


def accepts_websocket(request: Request, response: Response) -> bool:
    keys, fields = values(request.headers.fields, b"sec-websocket-key"), response.headers.fields
    return (
        len(keys) == 1
        and tokens(fields, b"upgrade") == [b"websocket"]
        and values(fields, b"sec-websocket-accept") == [generate_accept_token(keys[0])]
        and not values(fields, b"sec-websocket-extensions")
    )


class _WebSocketDirection:
    """One direction of a WebSocket. A message is gathered whole, so that no fragment can split a secret."""

    def __init__(
        self,
        share: ClientShare,
        sink: Stream,
        change: Callable[[bytes], bytes],
        *,
        from_client: bool,
        fill: FillMessage | None = None,
    ) -> None:
        self.unreserved_bytes = 0
        self._share = share
        self._memory = share.reservation()
        self._sink = sink
        self._change = change
        self._fill = fill
        self._from_client = from_client
        self._reader = FrameProtocol(client=not from_client, extensions=[])
        self._message = io.BytesIO()
        self._closed = False
        self._mid_frame = False

    async def pump(self, source: Stream, count: _Count) -> None:
        try:
            while isinstance(data := await source.receive(), bytes):
                await count(len(data))
                self._reader.receive_bytes(data)
                for frame in self._reader.received_frames():
                    await self._pass_on(frame)
                    await self._share.pause()
        finally:
            self._message.close()
            self._memory.shrink(0)

    async def _pass_on(self, frame: Frame) -> None:
        payload = frame.payload
        if isinstance(payload, tuple):
            self.close(payload[0], self._change(payload[1].encode()).decode(errors="replace"))
            return
        data = payload.encode() if isinstance(payload, str) else bytes(payload)
        if frame.opcode.iscontrol():
            await self._send(frame.opcode, data)
            return
        await self._gather(data)
        if frame.message_finished:
            data, self._message = self._message.getvalue(), io.BytesIO()
            self._memory.shrink(len(data))
            if self._fill and not self._closed:
                data = await self._fill(data, text=frame.opcode is Opcode.TEXT)
                self.unreserved_bytes = max(0, len(data) - self._memory.size)
            await self._send(frame.opcode, data)
            self._memory.shrink(0)
            self.unreserved_bytes = 0

    async def _gather(self, data: bytes) -> None:
        size = self._message.tell() + len(data)
        if size > WEBSOCKET_MESSAGE_BYTES:
            raise ParseFailed("", CloseReason.MESSAGE_TOO_BIG)
        if size > BUFFERED_BODY_BYTES:
            await self._memory.reserve(WEBSOCKET_MESSAGE_BYTES)
        self.unreserved_bytes = 0 if self._memory.size else size
        self._message.write(data)

    async def _send(self, opcode: Opcode, payload: bytes) -> None:
        """One frame, a piece at a time: wsproto's writer would make five copies of a large one."""
        if self._closed:
            return
        payload = self._change(payload)
        key = os.urandom(4) if self._from_client else b""
        masker = XorMaskerSimple(key) if key else XorMaskerNull()
        self._sink.send(_frame_header(opcode, len(payload), key))
        self._mid_frame = True
        for start in range(0, len(payload) or 1, PIECE_BYTES):
            if start:
                await self._share.pause()
            self._sink.send(bytes(masker.process(bytearray(payload[start : start + PIECE_BYTES]))))
            await self._sink.drain()
        self._mid_frame = False

    def close(self, code: int, reason: str) -> None:
        if not (self._closed or self._mid_frame):
            self._closed = True
            writer = FrameProtocol(client=self._from_client, extensions=[])
            self._sink.send(bytes(writer.close(code, reason or None)))


def _frame_header(opcode: Opcode, size: int, key: bytes) -> bytes:
    short, width = (size, 0) if size < 126 else (126, 2) if size < 65536 else (127, 8)
    return (
        bytes((0x80 | opcode, short | (0x80 if key else 0))) + (size.to_bytes(width) if width else b"") + key
    )
