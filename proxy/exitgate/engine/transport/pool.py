"""Connections to origins, kept for the next request whichever client connection it comes on.

One is reused only for the same target, trust and route, and only while its address is among those
vetted for the new request. `OriginConnection.suits` says which requests may take it.
"""

import asyncio
import enum
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from exitgate.engine.mitm.http1 import Http1Client
from exitgate.engine.mitm.http2 import Http2Client
from exitgate.engine.transport.connection import Connection, Stream
from exitgate.engine.transport.dial import dial
from exitgate.engine.transport.keepalive import BRIEF_IDLE_SECONDS, UNKNOWN, KeepAlive, read_keep_alive
from exitgate.engine.transport.liveness import Liveness
from exitgate.engine.transport.sessions import SessionCache, SessionKey
from exitgate.gate.flow import Destination
from exitgate.http.messages import Response
from exitgate.limits import POOL_SECONDS
from exitgate.network.upstream_proxy import UpstreamProxy
from exitgate.policy.hosts import Target

_MOST_SPARE = 128
"""Idle connections to one origin, beyond one for each connected client that used one last."""
_MOST_SPARE_FOR_A_CLIENT = 512
"""The same, to all origins together."""
_MOST_SPARE_IN_ALL = 1024
"""The same, for all clients together. Each job has connections of its own, and leaves some behind."""


class UpstreamProtocol(enum.Enum):
    RAW = enum.auto()
    HTTP1 = enum.auto()
    HTTP1_TO_PROXY = enum.auto()
    """Plain HTTP with absolute URLs, since upstream proxies seldom allow a CONNECT to port 80."""
    HTTP2 = enum.auto()
    """Over TLS the origin may still choose HTTP/1.1."""


class _Departed:
    """Stands for a client's connection that has closed, and would hold as much memory as the origin's."""

    gone = True


@dataclass(slots=True)
class OriginConnection:
    connection: Connection
    address: tuple[str, int]
    codec: Http1Client | Http2Client | None
    session_key: SessionKey | None
    """Until its TLS session has been kept."""
    last_user: Connection | type[_Departed] | None = None
    """The client's connection whose request it carried last."""
    carried_body: bool = False
    """It has carried a body, which an HTTP/1 origin may have left unread."""
    keep_alive: KeepAlive = UNKNOWN
    """As its last reply showed."""
    liveness: Liveness | None = None
    """For HTTP/2."""

    def open(self, client: Connection, *, has_body: bool) -> Stream:
        """The head must be sent before the next `await`: stream numbers are taken in order."""
        self.connection.scheduler = client.scheduler
        if not self.connection.codec.multiplexed:
            self.last_user, self.carried_body = client, self.carried_body or has_body
        return self.connection.open(self.codec.next_stream_id()) if self.codec else self.connection.streams[0]

    def suits(self, client: Connection | None, *, repeatable: bool) -> bool:
        """An HTTP/1 origin may close at any moment, and a request that is not `repeatable` then fails."""
        if not self.has_room:
            return False
        if self.last_user is None or (repeatable and not self.carried_body):
            return True
        idle = time.monotonic() - self.connection.heard_at
        if self.last_user is not client:
            # Clients that have no name share a pool, and are told apart by their address's scheduler.
            same_sender = client is not None and client.scheduler is self.connection.scheduler
            if not (same_sender and self.last_user.gone and self.keep_alive.dependable):
                return False
            if idle > BRIEF_IDLE_SECONDS and not repeatable:
                return False
        return idle < self.keep_alive.seconds and not self.connection.has_unread_input()

    @property
    def orphaned(self) -> bool:
        """No request can take it any more."""
        left_behind = self.last_user is not None and self.last_user.gone
        return left_behind and self.carried_body and not self.keep_alive.dependable

    @property
    def has_room(self) -> bool:
        connection = self.connection
        return (
            connection.closing_since is None
            and self.codec is not None
            and self.codec.has_room(len(connection.streams))
        )


class _Key(NamedTuple):
    target: Target
    roots: frozenset[bytes]
    via: UpstreamProxy | None
    client: str | None
    protocol: UpstreamProtocol


class Pool:
    def __init__(self) -> None:
        self._origins: dict[_Key, list[OriginConnection]] = {}
        self._dialling: dict[_Key, asyncio.Event] = {}
        self._sessions = SessionCache()

    def find_reusable(
        self,
        destination: Destination,
        protocol: UpstreamProtocol,
        client: Connection | None,
        *,
        repeatable: bool,
    ) -> OriginConnection | None:
        for origin in reversed(self._origins.get(_key(destination, protocol), ())):
            if origin.suits(client, repeatable=repeatable) and origin.address in destination.addresses:
                return origin
        return None

    async def share_or_dial(self, destination: Destination, protocol: UpstreamProtocol) -> OriginConnection:
        """Requests that come in a burst wait for one connection, which HTTP/2 may let them share."""
        key = _key(destination, protocol)
        if protocol is not UpstreamProtocol.HTTP2:
            return await self.dial(destination, protocol)
        if first := self._dialling.get(key):
            await first.wait()
            return self.find_reusable(destination, protocol, None, repeatable=False) or await self.dial(
                destination, protocol
            )
        done = self._dialling[key] = asyncio.Event()
        try:
            return await self.dial(destination, protocol)
        finally:
            del self._dialling[key]
            done.set()

    async def dial(self, destination: Destination, protocol: UpstreamProtocol) -> OriginConnection:
        connection, address, session_key = await dial(
            destination,
            self._sessions,
            http2=protocol is UpstreamProtocol.HTTP2,
            tunnel=protocol is not UpstreamProtocol.HTTP1_TO_PROXY,
        )
        origin = OriginConnection(connection, address, None, session_key)
        if protocol is UpstreamProtocol.HTTP2 and _agreed_on_http2(destination, connection):
            origin.codec = codec = connection.switch(Http2Client)
            origin.liveness = Liveness(connection, codec)
            await _settings(connection, codec)
        elif protocol is not UpstreamProtocol.RAW:
            origin.codec = connection.switch(Http1Client)
        self._origins.setdefault(_key(destination, protocol), []).append(origin)
        return origin

    def note_reply(self, origin: OriginConnection, head: Response) -> None:
        if origin.session_key:
            self._sessions.keep(origin.session_key, origin.connection.tls[-1])
            origin.session_key = None
        if not origin.connection.codec.multiplexed:
            origin.keep_alive = read_keep_alive(head)

    def sweep(self, now: float, patience: float) -> None:
        """`patience` is for an HTTP/2 origin that does not answer a ping."""
        self._sessions.sweep(now)
        spare: Counter[str | None] = Counter()
        kept = 0
        for key, origins in reversed(list(self._origins.items())):
            origins[:] = [origin for origin in origins if not origin.connection.gone]
            if not origins:
                del self._origins[key]
            for origin in origins:
                if origin.liveness:
                    origin.liveness.sweep(now, patience)
                if origin.last_user and origin.last_user.gone:
                    origin.last_user = _Departed
            clients = {
                origin.last_user for origin in origins if origin.last_user and not origin.last_user.gone
            }
            idle = [origin for origin in reversed(origins) if not origin.connection.streams]
            idle.sort(key=lambda origin: origin.last_user not in clients)
            for rank, origin in enumerate(idle):
                spare[key.client] += rank >= len(clients)
                surplus = rank >= _MOST_SPARE + len(clients) or spare[key.client] > _MOST_SPARE_FOR_A_CLIENT
                if rank >= len(clients) and not surplus:
                    kept += 1
                    surplus = kept > _MOST_SPARE_IN_ALL
                if surplus or origin.orphaned or now - origin.connection.idle_since > POOL_SECONDS:
                    origin.connection.close()

    def connections(self) -> Iterator[Connection]:
        return (origin.connection for origins in self._origins.values() for origin in origins)


def _key(destination: Destination, protocol: UpstreamProtocol) -> _Key:
    return _Key(destination.target, destination.roots, destination.via, destination.client, protocol)


def _agreed_on_http2(destination: Destination, connection: Connection) -> bool:
    return destination.target.scheme == "http" or connection.tls[-1].session.selected_alpn_protocol() == "h2"


async def _settings(connection: Connection, codec: Http2Client) -> None:
    """Until they come, we do not know how many streams the origin takes."""
    waiter = connection.open(-1)
    try:
        while not codec.has_settings:
            await waiter.changed()
    except BaseException:
        connection.abort()
        raise
    finally:
        del connection.streams[-1]
