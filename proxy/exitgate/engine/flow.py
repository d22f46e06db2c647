"""One attempt by a client, as the addon sees it."""

import asyncio
import io
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from mitmproxy.http import Request

from exitgate.engine.messages import END, Part, declared_length, interim_continue, tokens
from exitgate.engine.stream import Stream
from exitgate.limits import PIECE_BYTES
from exitgate.reasons import Reason, Refusal

_MOMENT_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Arrival:
    """How a connection reached the gate. All but `captured` is the client's word, and unchecked."""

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
        self._spool: BinaryIO | None = None
        self._after_spool: list[Part] = []
        self.end: Callable[[Refusal], None] = lambda why: None
        """Stops the exchange from outside."""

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
        if self._spool:
            return self._spool.read(PIECE_BYTES) or self._after_spool.pop(0)
        return await self._client.receive()

    async def spool_body(self, file: BinaryIO, limit: int) -> bool:
        """Copy the whole body to `file`, from which it will be sent. False if it is longer than `limit`.

        The flow closes the file. Read it with `os.pread`, which leaves its position alone.
        """
        assert self._client
        self._spool = file
        self.invite_body()
        parts, kept = list(self.ahead), END in self.ahead
        while END not in self._after_spool:
            part = parts.pop(0) if parts else await self._client.receive()
            if not isinstance(part, bytes):
                self._after_spool.append(part)
                continue
            self._check_upload(file.tell() + len(part))
            if file.tell() + len(part) > limit:
                return False
            file.write(part)
        size = file.tell()
        file.seek(0)
        if not kept:
            self.ahead = [file.read(), *self._after_spool] if size < PIECE_BYTES else []
        return True

    def close(self) -> None:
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
        self.ahead[0] = body
        if b"content-length" in self.request.headers:
            self.request.headers[b"content-length"] = str(len(body))
