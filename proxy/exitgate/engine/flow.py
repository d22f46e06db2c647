"""One attempt by a client, as the addon sees it."""

import asyncio
import io
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from mitmproxy.http import Headers, Request

from exitgate.engine.messages import END, Part, declared_length, interim_continue, tokens
from exitgate.engine.stream import Stream
from exitgate.limits import PIECE_BYTES
from exitgate.reasons import Reason, Refusal

_MOMENT_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Arrival:
    """How a connection reached the gate. It is the client's word, and unchecked."""

    captured: tuple[str, int] | None = None
    """The address that a client dialled, taking the gate for the origin."""
    connect: Request | None = None
    """The CONNECT that opened the tunnel."""
    tls: bool = False
    sni: str | None = None


@dataclass(frozen=True, slots=True)
class UploadLimit:
    size: int
    why: str


class Spool(Protocol):
    size: int

    def write(self, piece: bytes) -> None: ...
    def read(self, offset: int, size: int) -> bytes: ...
    def close(self) -> None: ...


def _nothing_to_end(why: Refusal) -> None:
    pass


class Flow:
    def __init__(self, arrival: Arrival, request: Request | None, client: Stream | None = None) -> None:
        self.id = secrets.token_hex(8)
        self.arrival = arrival
        self.request = request
        """None if what came could not be read as a request."""
        self.started = time.monotonic()
        self.ahead: list[Part] = []
        """What has been taken from the client, to be sent first."""
        self._client = client
        self._invited = False
        self._upload_limit: UploadLimit | None = None
        self._spool: Spool | None = None
        self._unspooled = 0
        self._after_spool: list[Part] = []
        self.end: Callable[[Refusal], None] = _nothing_to_end
        """Stops the exchange from outside."""
        self.undecided = False
        """Its body is being read, to learn what it does or which secrets it holds."""

        self.address: str | None = None
        self.status: int | None = None
        self.bytes_sent = 0
        self.bytes_received = 0
        self.failure: Refusal | None = None
        self.replied = False
        """The client has the origin's head, so the gate can no longer answer in its place."""
        self.abandoned = False
        """Nobody waits for a reply any more."""

    def limit_upload(self, limit: UploadLimit) -> None:
        assert self.request
        self._upload_limit = limit
        if self.request.data.method != b"CONNECT":
            self._check_upload(declared_length(self.request.headers.fields) or 0)

    def count_sent(self, size: int) -> None:
        """Before the bytes are sent."""
        self._check_upload(self.bytes_sent + size)
        self.bytes_sent += size

    def _check_upload(self, size: int) -> None:
        if self._upload_limit and size > self._upload_limit.size:
            raise Refusal(Reason.TOO_LARGE, self._upload_limit.why)

    async def next_part(self) -> Part:
        """What follows `ahead`."""
        assert self._client
        if not self._spool:
            return await self._client.receive()
        piece = self._spool.read(self._unspooled, PIECE_BYTES)
        self._unspooled += len(piece)
        return piece or self._after_spool.pop(0)

    async def spool_body(self, spool: Spool) -> None:
        """Move the whole body to `spool`, from which it will be sent. The flow closes it."""
        assert self._client
        self._spool = spool
        self.invite_body()
        while END not in self._after_spool:
            part = self.ahead.pop(0) if self.ahead else await self._client.receive()
            if isinstance(part, bytes):
                self._check_upload(spool.size + len(part))
                spool.write(part)
            else:
                self._after_spool.append(part)
        if spool.size < PIECE_BYTES:
            self.ahead = [spool.read(0, PIECE_BYTES), *self._after_spool]

    @property
    def trailers(self) -> list[tuple[bytes, bytes]]:
        """After `spool_body`."""
        return [field for part in self._after_spool if isinstance(part, Headers) for field in part.fields]

    @contextmanager
    def deciding(self) -> Iterator[None]:
        self.undecided = True
        try:
            yield
        finally:
            self.undecided = False

    def close(self) -> None:
        self.end = _nothing_to_end  # Or the flow and its exchange would wait for the cycle collector.
        if self._spool:
            self._spool.close()

    def invite_body(self) -> None:
        """Answer `Expect: 100-continue`, once."""
        assert self._client and self.request
        if not self._invited and not self._client.complete:
            self._invited = True
            expects = b"100-continue" in tokens(self.request.headers.fields, b"expect")
            if expects and not self.request.is_http10:
                self._client.send_head(interim_continue(), end=False)

    async def gather(self) -> None:
        """Take the body into `ahead` if it is all there, or is short and comes within a moment."""
        client = self._client
        assert client and self.request
        if not client.complete and 0 < (declared_length(self.request.headers.fields) or 0) < PIECE_BYTES:
            self.invite_body()
            with suppress(TimeoutError):
                async with asyncio.timeout(_MOMENT_SECONDS):
                    await client.peek(PIECE_BYTES)
        while client.complete and client.parts:
            self.ahead.append(await client.receive())

    async def read_body(self, limit: int) -> bytes | None:
        """The whole body, or None if it is longer than `limit`. Either way it is still sent in full."""
        body = await self.read_start(limit)
        return body if len(body) <= limit else None

    async def read_start(self, size: int) -> bytes:
        """More than `size` bytes of the body, or all of it."""
        assert self._client
        self.invite_body()
        body, rest = io.BytesIO(), self.ahead[1:]
        body.write(self.ahead[0] if self.ahead and isinstance(self.ahead[0], bytes) else b"")
        while rest[-1:] != [END] and (rest or body.tell() <= size):
            with self.deciding():
                part = await self._client.receive()
            if isinstance(part, bytes):
                self._check_upload(body.tell() + len(part))
                body.write(part)
            else:
                rest.append(part)
        self.ahead = [start := body.getvalue(), *rest]
        return start

    async def skip_body(self) -> None:
        assert self._client
        self.invite_body()
        while not self._client.complete:
            await self._client.receive()

    def replace_body(self, body: bytes) -> None:
        """After `read_body` gave the whole of it."""
        assert self.request
        self.ahead = [body, *(self._after_spool or self.ahead[1:])]
        if b"content-length" in self.request.headers:
            self.request.headers[b"content-length"] = str(len(body))
