"""A connection and its streams. It feeds a codec with what comes in, and carries out the codec's commands.

A stream is one side of one exchange: a queue of what its peer sent, and a way to answer. A peer may send more
only as the queue is emptied, and `drain` waits for a peer that is slow to read. So a loop of `receive`,
`send` and `drain` runs in flat memory. A failure in a codec ends the connection and every stream on it.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from operator import attrgetter
from typing import Protocol

from exitgate import faults
from exitgate.engine.mitm.codec import (
    CREDIT_BYTES,
    Abort,
    CloseConnection,
    CloseTcpConnection,
    Codec,
    Command,
    Commands,
    Deliver,
    Log,
    Malformed,
    RawCodec,
    SendData,
    StreamBroken,
    StreamState,
    WakeStreams,
)
from exitgate.engine.transport.sockets import SocketProtocol
from exitgate.engine.transport.tls import Tls
from exitgate.http.messages import END, End, Headers, Part, Request, Response
from exitgate.limits import CLIENT_PIECE_BYTES, PIECE_BYTES

SMALL_PIECE_BYTES = 2048


class Stream(StreamState):
    def __init__(self, connection: "Connection", stream_id: int) -> None:
        super().__init__(stream_id)
        self.connection = connection
        self.heads: deque[Response] = deque()
        self.parts: deque[Part] = deque()
        self.repeatable = False
        """Its request could safely be sent again."""
        self.failure: Exception | None = None
        self.on_broken: Callable[[], object] | None = None
        self.last_active_at = time.monotonic()
        self._waiters: list[asyncio.Future[None]] = []
        self._handler: tuple[Callable[[], bool], asyncio.Future[None]] | None = None

    def deliver_data(self, data: bytes) -> None:
        self.buffered += len(data)
        # Crumbs are joined, or a peer that sends single bytes would cost forty times its window.
        if self.parts and isinstance(last := self.parts[-1], bytes) and len(last) < SMALL_PIECE_BYTES:
            self.parts[-1] = last + data
        else:
            self.parts.append(data)
        if self._handler:
            self.connection.to_handle[self] = None
        else:
            self.wake()

    def deliver(self, part: Response | Headers | End) -> None:
        if part is not END and isinstance(part, Response):
            self.buffered += SMALL_PIECE_BYTES
            self.heads.append(part)
        else:
            self.complete = self.complete or part is END
            self.parts.append(part)
        self._stop_handling()
        self.wake()

    def fail(self, failure: Exception) -> None:
        """What is queued can still be taken; after it comes `failure`."""
        if self.failure is None:
            self.failure = failure
            self._stop_handling()
            self.wake()
        if self.on_broken and isinstance(failure, StreamBroken):
            notify, self.on_broken = self.on_broken, None
            notify()

    def wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    async def changed(self) -> None:
        if self.failure:
            raise self.failure
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        await waiter

    async def handle_data(self, handler: Callable[[], bool]) -> None:
        """Call `handler` whenever data has come, which costs far less than waking a task.

        Returns once the handler gives False or anything but data comes, and raises what the handler does.
        The handler is never called once the task that waits here has been cancelled.
        """
        if self.failure:
            raise self.failure
        stopped = asyncio.get_running_loop().create_future()
        self._handler = handler, stopped
        try:
            await stopped
        finally:
            self._handler = None

    def call_handler(self) -> None:
        if self._handler and not self._handler[1].done():
            try:
                if not self._handler[0]():
                    self._stop_handling()
            except Exception as error:
                self._stop_handling(error)

    def _stop_handling(self, error: Exception | None = None) -> None:
        if self._handler and not self._handler[1].done():
            if error:
                self._handler[1].set_exception(error)
            else:
                self._handler[1].set_result(None)

    @property
    def only_end_left(self) -> bool:
        """Nothing but the end is left."""
        return self.complete and len(self.parts) == 1

    async def receive_head(self) -> Response:
        while not self.heads:
            await self.changed()
        self.buffered -= SMALL_PIECE_BYTES
        self.last_active_at = time.monotonic()
        self.connection.consumed(self, 0)
        return self.heads.popleft()

    async def receive(self) -> Part:
        while not self.parts:
            await self.changed()
        if isinstance(self.parts[0], bytes):
            return self.take_data()
        self.last_active_at = time.monotonic()
        return self.parts.popleft()

    def take_data(self) -> bytes:
        """About a piece of the data at the front of the queue, if there is any."""
        parts, pieces, size = self.parts, [], 0
        while parts and isinstance(more := parts[0], bytes) and (not size or size + len(more) <= PIECE_BYTES):
            parts.popleft()
            pieces.append(more)
            size += len(more)
        if size:
            self.last_active_at = time.monotonic()
            self.buffered -= size
            self.connection.consumed(self, size)
        return b"".join(pieces)

    async def peek(self, size: int) -> bytes:
        """The first bytes, left in the queue. Fewer than `size` only if the peer sends no more."""
        while self.buffered < size and not self.complete:
            await self.changed()
        return self.unread()[:size]

    def unread(self) -> bytes:
        return b"".join(part for part in self.parts if isinstance(part, bytes))

    def send_head(self, head: Request | Response, *, end: bool) -> None:
        """`end` says that there is no body. `END` must be sent all the same."""
        self.connection.run(self.connection.codec.send_head(self.id, head, end))

    def send(self, part: Part) -> None:
        if part is END:
            self.end_sent, self.on_broken = True, None
        if part != b"" and not isinstance(self.failure, StreamBroken):
            self.connection.run(self.connection.codec.send_part(self.id, part))

    async def drain(self) -> None:
        while self.connection.is_behind(self):
            await self.changed()
        if isinstance(self.failure, StreamBroken):
            raise self.failure
        self.last_active_at = time.monotonic()

    def close(self) -> None:
        """If the message that we were sending is not whole, the peer gets an error, never a clean end."""
        self.on_broken = None
        self.connection.release(self)


_MOST_UNANSWERED_BYTES = 1024 * 1024
_BUFFERED = attrgetter("buffered")


class ConnectionOwner(Protocol):
    def opened(self, stream: Stream, request: Request) -> None: ...

    def malformed(self, what: Malformed) -> None: ...

    def closed(self) -> None: ...


class Connection(SocketProtocol):
    def __init__(self, *, is_client: bool) -> None:
        super().__init__(is_client=is_client)
        self.owner: ConnectionOwner | None = None
        self.codec: Codec = RawCodec()
        self.streams = {0: Stream(self, 0)}
        self.idle_since = time.monotonic()
        self.read_ahead = PIECE_BYTES
        """How much a stream may hold, where TCP is the only flow control."""
        self.to_handle: dict[Stream, None] = {}
        """Streams whose handlers are called once the codec has read all that came."""
        self._input: asyncio.Future[None] | None = None
        self._unanswered_bytes = 0
        """Bytes that were no stream's data, received while the peer was not reading our answers to them."""

    def switch[C: Codec](self, make: Callable[[], C]) -> C:
        """Hand the connection, and all that is unread, to another codec."""
        unread = self._take_unread()
        self.codec = codec = make()
        if isinstance(codec, RawCodec):
            self.open(0)
        self.idle_since = time.monotonic()
        self.run(codec.begin())
        self.received(unread)
        if self.at_eof:
            self.received_eof()
        return codec

    def raw(self) -> Stream:
        self.switch(RawCodec)
        return self.streams[0]

    def secure(self, tls: Tls) -> Stream:
        """Go on inside TLS, as raw bytes."""
        unread = self._take_unread()
        stream = self.raw()
        self.start_tls(tls, unread)
        return stream

    def _take_unread(self) -> bytes:
        raw, self.streams = self.streams.get(0), {}
        return (raw.unread() if raw else b"") + self.codec.leftover()

    def open(self, stream_id: int) -> Stream:
        stream = self.streams[stream_id] = Stream(self, stream_id)
        if self.closing_since is not None:
            stream.fail(StreamBroken("the connection was closed"))
        return stream

    def received(self, data: bytes) -> None:
        if self.congested:
            self._unanswered_bytes += len(data)
        if data:
            self.run(self.codec.feed(data))
        else:  # A handshake may have ended.
            self._wake()
        while self.to_handle:
            self.to_handle.popitem()[0].call_handler()
        self._announce_input()
        self.throttle()

    def received_eof(self) -> None:
        self.run(self.codec.feed_eof())

    def next_input(self) -> asyncio.Future[None]:
        """Is done when anything more comes, or the connection is lost."""
        self._input = self._input or self._loop.create_future()
        return self._input

    def _announce_input(self) -> None:
        if self._input:
            self._input.set_result(None)
            self._input = None

    def lost(self, failure: StreamBroken) -> None:
        self._announce_input()
        for stream in list(self.streams.values()):
            stream.fail(failure)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.codec.discard()
        if self.owner:
            owner, self.owner = self.owner, None
            owner.closed()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unanswered_bytes = 0
        self._wake()
        self.throttle()

    def close(self) -> None:
        if self.closing_since is None:
            self.run(self.codec.goodbye())
            super().close()
            self.lost(StreamBroken("the connection was closed"))

    def run(self, todo: Commands) -> None:
        try:
            for command in todo:
                if isinstance(command, bytes):
                    self.write(command)
                elif isinstance(command, Deliver):
                    self._deliver(command)
                else:
                    self._carry_out(command)
        except Exception as error:
            refusal = faults.report(error)
            self.abort()
            self.lost(StreamBroken("the gate failed", fault=refusal))
            if self.owner and all(stream.end_sent or stream.id == 0 for stream in self.streams.values()):
                self.owner.malformed(Malformed(refusal))

    def _carry_out(self, command: Command) -> None:
        match command:
            case SendData():
                self.write(command.data)
            case WakeStreams():
                self._wake()
            case CloseTcpConnection(half_close=True):
                self.write_eof()
            case CloseConnection():
                self.close()
            case Abort():
                self.abort()
            case Malformed() if self.owner:
                self.owner.malformed(command)
            case Log():  # These quote what peers sent.
                pass
            case _:
                raise TypeError(type(command).__name__)

    def _deliver(self, delivery: Deliver) -> None:
        part = delivery.part
        stream = self.streams.get(delivery.stream_id)
        if isinstance(part, bytes):
            if stream:
                if self.congested:
                    self._unanswered_bytes -= len(part)
                stream.deliver_data(part)
        elif part is not END and isinstance(part, Request):
            assert self.owner
            opened = Stream(self, delivery.stream_id)
            self.owner.opened(opened, part)
            self.streams[opened.id] = opened
        elif isinstance(part, Exception):
            if stream:
                stream.fail(part)
        elif stream:
            stream.deliver(part)

    def consumed(self, stream: Stream, size: int) -> None:
        stream.uncredited += size
        if stream.uncredited >= CREDIT_BYTES and self.codec.multiplexed:
            self.run(self.codec.credit(stream, may_widen=not self.scheduler.strained))
        if self.paused:
            self.throttle()

    def is_behind(self, stream: Stream) -> bool:
        return self.congested or self.codec.has_backlog(stream.id)

    def release(self, stream: Stream) -> None:
        if self.streams.get(stream.id) is stream:
            del self.streams[stream.id]
            self.idle_since = time.monotonic()
            if self.closing_since is None and self._is_stuck(stream):
                self.abort()
            elif self.closing_since is None:
                self.run(self.codec.release(stream))
                self.throttle()

    def _is_stuck(self, stream: Stream) -> bool:
        """An origin that takes nothing more would keep the rest of an abandoned upload in memory."""
        is_origin = not self._is_client
        return is_origin and self.congested and not (stream.complete or self.codec.multiplexed)

    def buffered_bytes(self) -> int:
        queued = sum(map(_BUFFERED, self.streams.values()))
        return super().buffered_bytes() + queued + self.codec.buffered_bytes()

    def _wake(self) -> None:
        for stream in self.streams.values():
            stream.wake()

    def throttle(self) -> None:
        held = 0 if self.codec.multiplexed else sum(map(_BUFFERED, self.streams.values()))
        room = (
            min(self.read_ahead, CLIENT_PIECE_BYTES) if held and self.scheduler.strained else self.read_ahead
        )
        full = held > room or self.codec.is_full() or self._unanswered_bytes > _MOST_UNANSWERED_BYTES
        self.set_reading(not full or self.closing_since is not None)
