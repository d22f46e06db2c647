"""A request's body on its way from the client: read ahead for a verdict, set aside for approval, and sent."""

import asyncio
import io
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from exitgate.approvals.spool import Spool
from exitgate.engine.shares import ClientShare
from exitgate.engine.transport.connection import SMALL_PIECE_BYTES, Stream
from exitgate.gate.flow import BodyFilter, UploadLimit
from exitgate.http.fields import body_kind, declared_length, tokens
from exitgate.http.messages import END, Headers, Part, Request, interim_continue
from exitgate.limits import BUFFERED_BODY_BYTES, PIECE_BYTES, RESENT_BODY_BYTES
from exitgate.reasons import Reason, Refusal

_MOMENT_SECONDS = 0.02
_FEW_CONNECTIONS = 16
"""A client with more has no long body gathered, since together they could fill its share of buffers."""


class RequestBody:
    """The gate sees it as a `gate.flow.Body`, which documents the methods that the gate calls."""

    def __init__(self, request: Request, client: Stream, share: ClientShare) -> None:
        self.ahead: list[Part] = []
        """What has been taken from the client, to be sent first."""
        self.bytes_sent = 0
        self.pay: Callable[[int], Awaitable[None]] | None = None
        self.resendable = True
        """All that has been sent is still in `ahead`."""
        self._request = request
        self._client = client
        self._share = share
        self._memory = share.reservation()
        self._being_read: io.BytesIO | None = None
        self._invited = False
        self._limit: UploadLimit | None = None
        self._next_to_send = 0
        self._spool: Spool | None = None
        self._unspooled = 0
        self._after_spool: list[Part] = []
        self._filter: BodyFilter | None = None
        self._unfiltered: deque[Part] = deque()
        """What has been taken from the client, and has yet to pass the filter."""

    @property
    def whole(self) -> bool:
        return bool(self.ahead) and self.ahead[-1] is END

    @property
    def size_ahead(self) -> int:
        return sum(len(part) for part in self.ahead if isinstance(part, bytes))

    def unreserved_bytes(self) -> int:
        being_read = self._being_read.tell() if self._being_read else 0
        unfiltered = sum(len(part) for part in self._unfiltered if isinstance(part, bytes))
        unfiltered += self._filter.held_bytes if self._filter else 0
        return max(0, being_read + unfiltered + self.size_ahead - self._memory.size)

    def limit(self, limit: UploadLimit | None) -> None:
        self._limit = limit
        if limit and self._request.data.method != b"CONNECT":
            self._check_limit(declared_length(self._request.headers.fields) or 0)
        self._check_limit(self.bytes_sent)

    async def count_sent(self, size: int) -> None:
        """Before the bytes are sent."""
        self._check_limit(self.bytes_sent + size)
        if self.pay and size:
            await self.pay(self.bytes_sent + size)
        self.bytes_sent += size

    def _check_limit(self, size: int) -> None:
        if self._limit and size > self._limit.size:
            raise Refusal(Reason.TOO_LARGE, self._limit.why)

    def invite(self) -> None:
        """Answer `Expect: 100-continue`, once."""
        if not self._invited and not self._client.complete:
            self._invited = True
            expects = b"100-continue" in tokens(self._request.headers.fields, b"expect")
            if expects and not self._request.is_http10:
                self._client.send_head(interim_continue(), end=False)

    async def _receive(self) -> Part:
        """What follows `ahead`."""
        if not self._spool:
            return await self._from_client()
        await self._share.pause()
        piece = self._spool.read(self._unspooled, PIECE_BYTES)
        self._unspooled += len(piece)
        return piece or self._after_spool.pop(0)

    async def _from_client(self) -> Part:
        while self._filter:
            await self._share.pause()
            if not self._unfiltered:
                self._unfiltered.extend(pieces(await self._client.receive()))
                continue
            part = self._unfiltered.popleft()
            if not isinstance(part, bytes):
                self._unfiltered.appendleft(part)
                released, self._filter = self._filter.feed(b"", last=True), None
            else:
                released = self._filter.feed(part, last=False)
            if released:
                return released
        return self._unfiltered.popleft() if self._unfiltered else await self._client.receive()

    def pass_through(self, body_filter: BodyFilter) -> None:
        assert not self._spool
        self._filter = body_filter
        self._unfiltered.extend(piece for part in self.ahead for piece in pieces(part))
        self.ahead = []

    async def reserve(self, size: int) -> None:
        await self._memory.reserve(size)

    async def read(self, limit: int) -> bytes | None:
        if (declared_length(self._request.headers.fields) or 0) > limit:
            return None
        body = await self.read_start(limit)
        return body if len(body) <= limit else None

    async def read_start(self, size: int) -> bytes:
        self.invite()
        declared = declared_length(self._request.headers.fields)
        # A body of unknown length must reserve the most that it could need, so only a long one reserves.
        unreserved = BUFFERED_BODY_BYTES if declared is None else PIECE_BYTES
        start = self.ahead.pop(0) if self.ahead else b""
        assert isinstance(start, bytes)
        body = self._being_read = io.BytesIO(start)
        body.seek(0, io.SEEK_END)
        try:
            while not self.whole and (self.ahead or body.tell() <= size):
                if body.tell() > unreserved:
                    await self._memory.reserve(
                        declared if declared and body.tell() <= declared < size else size
                    )
                part = await self._receive()
                if isinstance(part, bytes):
                    body.write(part)
                    self._check_limit(body.tell())
                else:
                    self.ahead.append(part)
        finally:  # Even after a refusal, since a plain rule may allow the request unread.
            self._being_read = None
            self._memory.shrink(body.tell())
            start = body.getvalue()
            self.ahead.insert(0, start)
        return start

    def replace(self, body: bytes) -> None:
        self.ahead[0] = body
        if b"content-length" in self._request.headers:
            self._request.headers[b"content-length"] = str(len(body))

    async def move_to(self, spool: Spool) -> None:
        self._spool = spool
        self.invite()
        while END not in self._after_spool:
            part = self.ahead.pop(0) if self.ahead else await self._from_client()
            if not isinstance(part, bytes):
                self._after_spool.append(part)
                continue
            self._check_limit(spool.size + len(part))
            for start in range(0, len(part), PIECE_BYTES):
                await self._share.pause()
                spool.write(part[start : start + PIECE_BYTES])
        self._memory.shrink(0)
        if spool.size < PIECE_BYTES:
            self.ahead = [spool.read(0, PIECE_BYTES), *self._after_spool]

    @property
    def trailers(self) -> list[tuple[bytes, bytes]]:
        parts = self._after_spool or self.ahead
        return [field for part in parts if isinstance(part, Headers) for field in part.fields]

    async def gather(self) -> None:
        """Take the body into `ahead` if it is all there, or is short and comes within a moment."""
        if self._filter or self._unfiltered:
            return
        client = self._client
        if not client.complete and self._is_worth_a_moment():
            self.invite()
            with suppress(TimeoutError):
                async with asyncio.timeout(_MOMENT_SECONDS):
                    while not client.complete and self._is_worth_a_moment():
                        self.ahead.append(await client.receive())
        while client.complete and client.parts:
            self.ahead.append(await client.receive())

    def _is_worth_a_moment(self) -> bool:
        """An HTTP/1 connection outlives a body only if that is known to be one line of JSON."""
        fields = self._request.headers.fields
        declared = declared_length(fields) or 0
        if not declared or self.size_ahead > declared:
            return False
        if declared < PIECE_BYTES:
            return True
        is_http1_json = not self._request.is_http2 and body_kind(fields) == "json"
        has_room = len(self._share.connections) <= _FEW_CONNECTIONS and not self._share.strained
        return is_http1_json and declared <= RESENT_BODY_BYTES and has_room

    async def skip(self) -> None:
        self.invite()
        while not self._client.complete:
            await self._client.receive()

    def rewind(self) -> None:
        assert self.resendable
        self._next_to_send = self.bytes_sent = 0

    async def next_to_send(self) -> Part:
        if not self.resendable or self.bytes_sent > RESENT_BODY_BYTES or self._share.crowded:
            self._forget(self._next_to_send)
        if self._next_to_send < len(self.ahead):
            self._next_to_send += 1
            return self.ahead[self._next_to_send - 1]
        part = await self._receive()
        last = self.ahead[-1] if self.ahead else None
        # Crumbs are joined, or a client that sends single bytes would cost forty times its body.
        if isinstance(part, bytes) and isinstance(last, bytes) and len(last) < SMALL_PIECE_BYTES:
            self.ahead[-1] = last + part
        else:
            self.ahead.append(part)
        self._next_to_send = len(self.ahead)
        return part

    def forget_sent(self) -> None:
        """But for the last part, which may still be on its way out."""
        self._forget(max(self._next_to_send - 1, 0))

    def _forget(self, parts: int) -> None:
        self.resendable = False
        del self.ahead[:parts]
        self._next_to_send -= parts
        self._memory.shrink(self.size_ahead)

    def close(self) -> None:
        self.ahead, self._being_read, self._filter = [], None, None
        self._unfiltered.clear()
        self._memory.shrink(0)
        if self._spool:
            self._spool.close()


def fits(declared: int | None, size: int, *, whole: bool) -> bool:
    """HTTP/2 can send more or less than it declares, and HTTP/1 would misplace the next message."""
    return declared is None or size == declared or (size < declared and not whole)


def pieces(part: Part) -> Iterable[Part]:
    """A body that was read whole goes on like any other, or each layer below would hold a copy of it."""
    if not isinstance(part, bytes):
        return (part,)
    return (part[start : start + PIECE_BYTES] for start in range(0, len(part), PIECE_BYTES))
