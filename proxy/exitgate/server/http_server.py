"""The small HTTP/1.1 server of the admin and control listeners: one request to a connection.

Connections are limited in number and in time. When there are too many, one gives way to the newcomer,
so that idle ones cannot keep a caller out.
"""

import asyncio
import socket
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

import h11

SECONDS = 5
PROTECTED_SECONDS = 30
HEAD_BYTES = 16 * 1024


class HttpReply(NamedTuple):
    status: int
    content_type: str
    body: bytes
    fields: Sequence[tuple[str, str]] = ()


class HttpCall:
    """One connection and its request. Reading raises `h11.RemoteProtocolError`, whose text is the peer's."""

    def __init__(self, sock: socket.socket, peer: str) -> None:
        self.peer = peer
        self.deadline = asyncio.timeout(SECONDS)
        self._sock = sock
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=HEAD_BYTES)
        self._wants_body = True

    @asynccontextmanager
    async def connected(self, tls: ssl.SSLContext | None) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        self._reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(self._reader)
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, self._sock, ssl=tls)
        self._writer = asyncio.StreamWriter(transport, protocol, self._reader, loop)
        try:
            yield
        finally:
            transport.abort()

    def hang_up(self) -> None:
        """Whatever waits for the peer then fails, a TLS handshake too."""
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)

    async def head(self) -> h11.Request:
        request = await self._next_event()
        if not isinstance(request, h11.Request):
            raise ConnectionResetError
        self._wants_body = request.method != b"HEAD"
        return request

    async def body(self, most: int) -> bytes | None:
        """None if it is longer than that."""
        if self._http.they_are_waiting_for_100_continue and not self._writer.is_closing():
            self._writer.write(self._http.send(h11.InformationalResponse(status_code=100, headers=[])))
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            if len(body) > most:
                return None
        return bytes(body)

    async def send(self, reply: HttpReply) -> None:
        fields = [*reply.fields, ("Connection", "close")]
        if reply.status != HTTPStatus.NO_CONTENT:
            fields += [("Content-Type", reply.content_type), ("Content-Length", str(len(reply.body)))]
        head = h11.Response(status_code=reply.status, reason=HTTPStatus(reply.status).phrase, headers=fields)
        if self._writer.is_closing():
            return
        self._writer.write(self._http.send(head) + (reply.body if self._wants_body else b""))
        # To close with a body unread would reset the connection, and the caller could lose the reply.
        with suppress(h11.RemoteProtocolError):
            while self._http.their_state is h11.SEND_BODY:
                await self._next_event()
                await asyncio.sleep(0)  # Tiny chunks must not hold the gate's loop.
        self._writer.close()
        await self._writer.wait_closed()

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(HEAD_BYTES))
        return event


class HttpServer:
    def __init__(
        self,
        answer: Callable[[HttpCall], Awaitable[HttpReply]],
        max_connections: int,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._answer = answer
        self._max_connections = max_connections
        self._tls = tls
        self._open: list[HttpCall] = []
        self._protected: set[HttpCall] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def listening(self, sock: socket.socket) -> AsyncIterator[None]:
        sock.listen(socket.SOMAXCONN)
        sock.setblocking(False)
        accepting = asyncio.create_task(self._accept(sock))
        try:
            yield
        finally:
            tasks = [accepting, *self._tasks]
            accepting.cancel()
            for call in (*self._open, *self._protected):
                call.hang_up()
            await asyncio.wait(tasks)
            sock.close()

    def protect(self, call: HttpCall) -> bool:
        """A caller with the token gives way to nobody, and has longer. False if there are too many."""
        if len(self._protected) == self._max_connections or call not in self._open:
            return False
        self._open.remove(call)
        self._protected.add(call)
        call.deadline.reschedule(asyncio.get_running_loop().time() + PROTECTED_SECONDS)
        return True

    def _make_room(self) -> None:
        """Drops the oldest connection of the address that has the most."""
        counts = Counter(call.peer for call in self._open)
        oldest = max(self._open, key=lambda call: counts[call.peer])
        self._open.remove(oldest)
        oldest.hang_up()

    async def _accept(self, sock: socket.socket) -> None:
        """Not asyncio's server, which would leave TLS handshakes outside the limits."""
        while True:
            try:
                connection, peer = await asyncio.get_running_loop().sock_accept(sock)
            except OSError:  # Such as a lack of descriptors, which passes.
                await asyncio.sleep(0.1)
                continue
            if len(self._open) == self._max_connections:
                self._make_room()
            call = HttpCall(connection, peer[0] if isinstance(peer, tuple) else "")
            self._open.append(call)
            task = asyncio.create_task(self._serve(call))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve(self, call: HttpCall) -> None:
        try:
            with suppress(OSError):
                async with call.deadline, call.connected(self._tls):
                    await call.send(await self._answer(call))
        finally:
            self._protected.discard(call)
            with suppress(ValueError):
                self._open.remove(call)
