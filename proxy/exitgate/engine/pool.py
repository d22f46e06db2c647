"""Connections to origins, kept for the next request whichever client connection it comes on.

One is reused only for the same target, trust and route, and only while its address is among those
vetted for the new request.
"""

import asyncio
import enum
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from exitgate.engine.dial import dial
from exitgate.engine.hooks import Destination
from exitgate.engine.http1 import Http1Client
from exitgate.engine.http2 import Http2Client
from exitgate.engine.link import Link
from exitgate.engine.stream import Stream
from exitgate.limits import POOL_SECONDS


class Speak(enum.Enum):
    RAW = enum.auto()
    HTTP1 = enum.auto()
    HTTP1_TO_PROXY = enum.auto()
    """Plain HTTP with absolute URLs, since company proxies seldom allow a CONNECT to port 80."""
    HTTP2 = enum.auto()
    """Over TLS the origin may still choose HTTP/1.1."""


@dataclass(slots=True)
class Origin:
    link: Link
    address: tuple[str, int]
    codec: Http1Client | Http2Client | None
    used: bool = False

    def open(self) -> Stream:
        """The head must be sent before the next `await`: stream numbers are taken in order."""
        self.used = True
        return self.link.open(self.codec.next_stream_id()) if self.codec else self.link.streams[0]

    @property
    def has_room(self) -> bool:
        link = self.link
        return (
            link.closing_since is None and self.codec is not None and self.codec.has_room(len(link.streams))
        )


class Pool:
    def __init__(self) -> None:
        self._origins: dict[Hashable, list[Origin]] = {}
        self._dialling: dict[Hashable, asyncio.Event] = {}

    def free(self, destination: Destination, speak: Speak) -> Origin | None:
        for origin in reversed(self._origins.get(_key(destination, speak), ())):
            if origin.has_room and origin.address in destination.addresses:
                return origin
        return None

    async def share_or_dial(self, destination: Destination, speak: Speak) -> Origin:
        """Requests that come in a burst wait for one connection, which HTTP/2 may let them share."""
        key = _key(destination, speak)
        if speak is not Speak.HTTP2:
            return await self.dial(destination, speak)
        if first := self._dialling.get(key):
            await first.wait()
            return self.free(destination, speak) or await self.dial(destination, speak)
        done = self._dialling[key] = asyncio.Event()
        try:
            return await self.dial(destination, speak)
        finally:
            del self._dialling[key]
            done.set()

    async def dial(self, destination: Destination, speak: Speak) -> Origin:
        link, address = await dial(
            destination, http2=speak is Speak.HTTP2, tunnel=speak is not Speak.HTTP1_TO_PROXY
        )
        origin = Origin(link, address, None)
        if speak is Speak.HTTP2 and _agreed_on_http2(destination, link):
            origin.codec = codec = link.switch(Http2Client)
            await _settings(link, codec)
        elif speak is not Speak.RAW:
            origin.codec = link.switch(Http1Client)
        self._origins.setdefault(_key(destination, speak), []).append(origin)
        return origin

    def sweep(self) -> None:
        for key, origins in list(self._origins.items()):
            origins[:] = [origin for origin in origins if not origin.link.gone]
            if not origins:
                del self._origins[key]
        for link in self.links():
            if not link.streams and time.monotonic() - link.idle_since > POOL_SECONDS:
                link.close()

    def links(self) -> Iterator[Link]:
        return (origin.link for origins in self._origins.values() for origin in origins)


def _key(destination: Destination, speak: Speak) -> Hashable:
    return destination.target, destination.ca_file, destination.via, speak


def _agreed_on_http2(destination: Destination, link: Link) -> bool:
    return destination.target.scheme == "http" or link.tls[-1].session.selected_alpn_protocol() == "h2"


async def _settings(link: Link, codec: Http2Client) -> None:
    """Until they come, we do not know how many streams the origin takes."""
    waiter = link.open(-1)
    try:
        while not codec.has_settings:
            await waiter.changed()
    except BaseException:
        link.abort()
        raise
    finally:
        del link.streams[-1]
