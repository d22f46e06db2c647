"""What an engine hands the gate: one request of a client's, and the connection that it came on."""

import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from exitgate.approvals.spool import Spool
from exitgate.http.fields import Fields
from exitgate.http.messages import Request, proxy_login
from exitgate.network.upstream_proxy import UpstreamProxy
from exitgate.policy.hosts import Target
from exitgate.quota import Reservation
from exitgate.reasons import Refusal


@dataclass(frozen=True, slots=True)
class ConnectionInfo:
    """How a connection reached the gate. It is the client's word, and unchecked."""

    captured: tuple[str, int] | None = None
    """The address that a client dialled, taking the gate for the origin."""
    connect: Request | None = None
    """The CONNECT that opened the tunnel."""
    tls: bool = False
    sni: str | None = None


@dataclass(frozen=True, slots=True)
class Destination:
    target: Target
    """Its host is sent as SNI, and is the name that the certificate must hold."""
    addresses: tuple[tuple[str, int], ...]
    """All that may be dialled, or asked of the upstream proxy."""
    roots: frozenset[bytes]
    """Certificates in DER that are trusted beside the system's."""
    via: UpstreamProxy | None
    client: str | None
    """A connection is shared only within one client, or one job."""


@dataclass(frozen=True, slots=True)
class UploadLimit:
    size: int
    why: str


class BodyFilter(Protocol):
    held_bytes: int

    def feed(self, chunk: bytes, *, last: bool) -> bytes:
        """What may be sent now. In all it gives as many bytes as it takes. May raise a `Refusal`."""


class Body(Protocol):
    """A request's body. Whatever the gate reads of it is still sent in full."""

    bytes_sent: int
    pay: Callable[[int], Awaitable[None]] | None
    """Is awaited before each piece is sent, with the size up to its end. May raise a `Refusal`."""

    def limit(self, limit: UploadLimit | None) -> None:
        """Raises a `Refusal` if the body is declared too long or has become so, and later if it does."""

    async def read(self, limit: int) -> bytes | None:
        """All of it, or None if it is longer than `limit`."""

    async def read_start(self, size: int) -> bytes:
        """More than `size` bytes, or all of it."""

    def replace(self, body: bytes) -> None:
        """After `read` gave all of it."""

    async def reserve(self, size: int) -> None:
        """Memory for a longer body, before `replace`."""

    def pass_through(self, body_filter: BodyFilter) -> None:
        """From now on it is read, set aside and sent as the filter gives it, from its first byte."""

    async def move_to(self, spool: Spool) -> None:
        """All of it, to be sent from there later."""

    @property
    def trailers(self) -> Fields:
        """After `move_to`, or after `read` gave all of it."""


class Share(Protocol):
    """The share of the gate that a request counts against: its client's, or else its address's."""

    name: str

    def run(self, work: Callable[[], object], *, first: bool = False) -> None:
        """In this share's turn. With `first`, before any of its work that is waiting."""

    async def pause(self) -> None:
        """Gives way to other clients, if this share's turn is over."""

    def reservation(self) -> Reservation: ...


class FillMessage(Protocol):
    async def __call__(self, message: bytes, *, text: bool) -> bytes:
        """What to send in the place of a whole WebSocket message of the client's. May raise a `Refusal`."""


class Flow:
    body: Body
    share: Share
    end: Callable[[Refusal], None]
    """Stops the exchange. A flow has these three only if it is given to `Gate.admit`."""

    def __init__(self, connection_info: ConnectionInfo, request: Request | None) -> None:
        self.id = secrets.token_hex(8)
        self.connection_info = connection_info
        self.request = request
        """None if what came could not be read as a request."""
        addressed = connection_info.connect or request
        self.login = proxy_login(addressed) if addressed else b""
        """Its Proxy-Authorization, which the request loses before it is sent."""
        self.started = time.monotonic()

        self.address: str | None = None
        """The origin's, once it has been connected to."""
        self.sent_whole = False
        """The origin has been sent the request's end."""
        self.status: int | None = None
        self.bytes_received = 0
        self.failure: Refusal | None = None
        self.replied = False
        """The client has the origin's head, so the gate can no longer answer in its place."""
        self.abandoned = False
        """Nobody waits for a reply any more."""
