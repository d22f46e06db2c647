"""Opening a connection to a destination: to its vetted addresses only, or through the upstream proxy."""

import asyncio
import os
import socket
from typing import NamedTuple

import aiohappyeyeballs

from exitgate.engine.mitm.codec import StreamBroken
from exitgate.engine.mitm.http1 import Http1Client
from exitgate.engine.transport.connection import Connection
from exitgate.engine.transport.listener import is_reserved
from exitgate.engine.transport.sessions import SessionCache, SessionKey
from exitgate.engine.transport.tls import Tls, origin_context
from exitgate.gate.flow import Destination
from exitgate.http.messages import END, make_request
from exitgate.network.listen import format_address
from exitgate.network.upstream_proxy import UpstreamProxy


class Dialled(NamedTuple):
    connection: Connection
    """Of raw bytes, inside verified TLS if the target has it."""
    address: tuple[str, int]
    session_key: SessionKey | None


async def dial(
    destination: Destination, sessions: SessionCache, *, http2: bool, tunnel: bool, resume: bool = True
) -> Dialled:
    """Without `tunnel`, a connection through the upstream proxy ends at that proxy."""
    target, via = destination.target, destination.via
    connection = Connection(is_client=False)
    key = session = None
    try:
        if via:
            address = destination.addresses[0]
            await _reach_proxy(connection, via, address if tunnel else None)
        else:
            address = await _connect(connection, destination.addresses)
        if target.scheme == "https":
            context = origin_context(destination.roots, http2=http2)
            key = SessionKey(target, context, via, address, destination.client)
            session = sessions.find(key) if resume else None
            await _secure(connection, Tls(context, target.host, session))
        return Dialled(connection, address, key)
    except BaseException as error:
        if hasattr(connection, "transport"):
            connection.abort()
        if key:
            sessions.forget(key)
        if not (session and isinstance(error, StreamBroken)):
            raise
    # Some servers fail a handshake that offers a session, where they should ignore the offer.
    return await dial(destination, sessions, http2=http2, tunnel=tunnel, resume=False)


async def _connect(connection: Connection, addresses: tuple[tuple[str, int], ...]) -> tuple[str, int]:
    infos = [
        (socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, 0, "", (host, port))
        for host, port in addresses
    ]
    try:
        sock = await aiohappyeyeballs.start_connection(infos, happy_eyeballs_delay=0.25)
        if is_reserved(sock.fileno()):
            sock.close()
            raise StreamBroken("the gate has too many connections open to make another")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        address: tuple[str, int] = sock.getpeername()[:2]
        await asyncio.get_running_loop().create_connection(lambda: connection, sock=sock)
    except OSError as error:
        raise StreamBroken(_cause(error)) from None
    return address


def _cause(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "its name does not resolve"
    return os.strerror(error.errno).lower() if error.errno else "no address answered"


async def _secure(connection: Connection, tls: Tls) -> None:
    stream = connection.secure(tls)
    while not tls.ready:
        if stream.complete:
            raise StreamBroken("it hung up during the TLS handshake")
        await stream.changed()


async def _reach_proxy(connection: Connection, via: UpstreamProxy, onward: tuple[str, int] | None) -> None:
    try:
        await asyncio.get_running_loop().create_connection(lambda: connection, via.proxy.host, via.proxy.port)
        if via.proxy.scheme == "https":
            await _secure(connection, Tls(origin_context(frozenset(), http2=False), via.proxy.host))
        if onward:
            await _open_tunnel(connection, via, format_address(onward).encode())
    except OSError as error:
        raise StreamBroken(f"the upstream proxy could not be reached: {_cause(error)}") from None
    except StreamBroken as broken:
        raise StreamBroken(f"the upstream proxy failed: {broken}") from None


async def _open_tunnel(connection: Connection, via: UpstreamProxy, authority: bytes) -> None:
    fields = [(b"Host", authority), *proxy_fields(via)]
    stream = connection.open(connection.switch(Http1Client).next_stream_id())
    stream.send_head(make_request(b"CONNECT", b"", authority, b"", b"HTTP/1.1", fields), end=True)
    stream.send(END)
    status = (await stream.receive_head()).status_code
    if status != 200:
        raise StreamBroken(refused_by_proxy(status))
    connection.raw()


def proxy_fields(via: UpstreamProxy) -> list[tuple[bytes, bytes]]:
    return [(b"Proxy-Authorization", via.authorization)] if via.authorization else []


def refused_by_proxy(status: int) -> str:
    return f"it answered {status}" + (": check the credentials in --via" if status == 407 else "")
