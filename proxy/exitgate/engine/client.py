"""One client's connection: through CONNECT and TLS to the HTTP inside, and an exchange for each request.

Bytes pass unread only in a tunnel that the gate has forwarded. All else is TLS, HTTP, or refused.
"""

import asyncio
import re
import ssl
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address, ip_address

from exitgate import faults
from exitgate.engine.captured import CapturedTunnel
from exitgate.engine.exchange import Exchange
from exitgate.engine.mitm.codec import Malformed, StreamBroken
from exitgate.engine.mitm.http1 import Http1Server, closing_reply, could_be_http1
from exitgate.engine.mitm.http2 import Http2Server
from exitgate.engine.shares import ClientShare, ClientShares
from exitgate.engine.transport.connection import Connection, Stream
from exitgate.engine.transport.listener import is_reserved
from exitgate.engine.transport.pool import Pool
from exitgate.engine.transport.tls import ClientTls
from exitgate.errors import StartError
from exitgate.gate.flow import ConnectionInfo, Flow
from exitgate.gate.pipeline import Gate
from exitgate.http.messages import END, Request, head_bytes, make_response, proxy_login
from exitgate.limits import KEEP_ALIVE_SECONDS, PIECE_BYTES, Limits
from exitgate.network.listen import GateSockets
from exitgate.policy.hosts import BadHost, Target, normalise_host, parse_authority
from exitgate.reasons import Reason, Refusal

type _Peer = tuple[str, str | None]
"""An address, and the client at it once that is known."""

_TLS_HANDSHAKE = b"\x16"
_HTTP2_PREFACE = b"PRI "
_SILENCE_SECONDS = 2
"""A captured client that is silent for this long is taken to be waiting for the server to speak."""
_REFUSED_SECONDS = 1
"""How long a refused tunnel waits for first bytes, which show how its client can be told why."""
_LOGIN = re.compile(rb"\n(?i:proxy-authorization): *([^\r\n]*)\r?\n")


class ClientConnection(Connection):
    def __init__(self, clients: "Clients", *, captured: bool) -> None:
        super().__init__(is_client=True)
        self.owner = self
        self.client: str | None = None
        """The name that it first logged in with. It counts against that client's limits."""
        self.exchanges: set[Exchange] = set()
        self._clients = clients
        self._captured = captured
        self._is_new = True
        self._info = ConnectionInfo()
        self._tunnel_start: asyncio.Task[None] | None = None
        self._awaits_codec = False
        self._raw_target: Target | None = None
        """Where a captured client is bound, if it does not speak HTTP."""
        self._logged = False
        """Whether the log knows of this connection's tunnel."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        address = transport.get_extra_info("peername")
        self.peer: str = "local"
        if isinstance(address, tuple):
            # A sandbox can call from any of its addresses, and must not get a share for each.
            self.peer = "sandbox" if self._clients.sockets.stand_ins else address[0]
        if refusal := self._clients.join(self):
            self.switch(Http1Server)
            self.malformed(Malformed(refusal))
        elif self._captured:
            dialled = transport.get_extra_info("sockname")[:2]
            self._capture(dialled, self._clients.sockets.host_at(dialled))
        else:
            self.switch(Http1Server)

    def _capture(self, dialled: tuple[str, int], host: str | None, connect: Stream | None = None) -> None:
        """`host` is what the address stands for. It decides only where a raw tunnel goes."""
        self._info, self._captured = ConnectionInfo(captured=dialled), True
        self._awaits_codec = True
        with suppress(BadHost):
            self._raw_target = Target("tcp", normalise_host(host), dialled[1]) if host else None
        self._tunnel_start = self.scheduler.create_task(partial(self._start_tunnel, connect))

    def received_eof(self) -> None:
        """The codec that read a relay's announcement would hang up. The next one is told of the end."""
        if not self._awaits_codec:
            super().received_eof()

    def buffer_updated(self, nbytes: int) -> None:
        """A login is looked for before anything is parsed, so that no client queues behind another."""
        if self._is_new and not self._captured and self.closing_since is None:
            self._is_new = False
            if login := _LOGIN.search(self._buffer[:nbytes]):
                self._identify(login[1], None)
        super().buffer_updated(nbytes)

    def _identify(self, login: bytes, request: Request | None) -> None:
        try:
            client = self._clients.gate.senders.share_of(login)
            refusal = self._clients.identify(self, client) if client else None
        except Exception as error:
            refusal = faults.report(error)
        if refusal:
            self.malformed(Malformed(refusal, request))

    def opened(self, stream: Stream, request: Request) -> None:
        flow = Flow(self._info, request)
        is_for_the_proxy = self._info.connect is None and not self._captured
        if is_for_the_proxy and self.client is None:
            self._identify(proxy_login(request), request)
        if self.closing_since is not None:
            return
        is_connect = is_for_the_proxy and request.data.method == b"CONNECT"
        stand_in = self._stand_in(request) if is_for_the_proxy else None
        if is_connect and self.peer == "local" and (dialled := _announced(request)):
            self._capture(dialled, request.headers.get("exitgate-host"))
        elif is_connect and stand_in:
            self._capture(stand_in, self._clients.sockets.host_at(stand_in), stream)
        elif is_connect and self._clients.gate.senders.is_new_job(flow):
            self._tunnel_start = self.scheduler.create_task(partial(self._connect_new_job, flow, stream))
        elif is_connect:
            self._connect(flow, stream)
        else:
            if stand_in:
                flow.connection_info, request.data.authority = ConnectionInfo(captured=stand_in), b""
            self._logged = True
            self._clients.start_exchange(flow, stream, self)

    def _connect(self, flow: Flow, stream: Stream) -> None:
        if self._clients.gate.intercepts(flow):
            self._info, self._logged = ConnectionInfo(connect=flow.request), False
            self._tunnel_start = self.scheduler.create_task(partial(self._start_tunnel, stream))
        else:
            self._logged = True
            self._clients.start_exchange(flow, stream, self)

    async def _connect_new_job(self, flow: Flow, stream: Stream) -> None:
        try:
            await self._clients.gate.senders.look_up_job(flow)
            self._connect(flow, stream)
        except Exception as error:
            refusal = error if isinstance(error, Refusal) else faults.report(error)
            self.malformed(Malformed(refusal, flow.request))

    def _stand_in(self, request: Request) -> tuple[str, int] | None:
        """A client that looked a name up itself may ask the proxy for the answer. It means the name."""
        stand_ins = self._clients.sockets.stand_ins
        if stand_ins and request.data.authority[:1].isdigit():
            with suppress(ValueError):
                target = parse_authority(request.data.authority.decode(), "http")
                if IPv4Address(target.host) in stand_ins:
                    return target.host, target.port
        return None

    async def _start_tunnel(self, connect: Stream | None = None) -> None:
        self._awaits_codec = False
        try:
            if connect:
                connect.send_head(make_response(200, b"Connection established"), end=True)
                connect.send(END)
            if self._raw_target and await self._wants_raw_tunnel(self._raw_target):
                self._info, self.read_ahead = ConnectionInfo(), PIECE_BYTES
                self.switch(partial(CapturedTunnel, self._raw_target))
                return
            async with asyncio.timeout(self._clients.limits.head_timeout):
                first = await self._first_bytes()
            self.read_ahead = PIECE_BYTES
            self.switch(Http2Server if first == _HTTP2_PREFACE else Http1Server)
        except TimeoutError:
            if self.tls and self.tls[-1].ready:  # Browsers open connections that they may never use.
                self.close()
            else:
                self.malformed(Malformed(self._too_slow()))
        except StreamBroken as broken:
            if self.tls and not self.tls[-1].ready:
                why = f"The TLS handshake did not finish ({broken}). Does the client trust the gate's CA?"
                self.malformed(Malformed(Refusal(Reason.BAD_REQUEST, why)))
            self.close()
        except Exception as error:
            self.malformed(Malformed(faults.report(error)))

    async def _wants_raw_tunnel(self, target: Target) -> bool:
        """Also where the policy has none, so that the refusal names the host and what would allow it."""
        gate = self._clients.gate
        if gate.is_tunnel(target):
            return True
        self.read_ahead = len(_HTTP2_PREFACE)
        stream, may_be_http = self.raw(), gate.may_serve_http(target)
        try:
            async with asyncio.timeout(
                self._clients.limits.head_timeout if may_be_http else _SILENCE_SECONDS
            ):
                await stream.peek(1)
        except TimeoutError:
            return True
        first = stream.unread()
        if not first:  # It hung up, as a spare connection or a check of the port does.
            return not may_be_http
        return not (first.startswith((_TLS_HANDSHAKE, _HTTP2_PREFACE)) or could_be_http1(first))

    async def _first_bytes(self) -> bytes:
        self.read_ahead = len(_HTTP2_PREFACE)  # All that is read now will be parsed in one step.
        stream = self.raw()
        if await stream.peek(1) == _TLS_HANDSHAKE:
            stream = self.secure(self._clients.tls.start(self._choose_certificate))
        if not await stream.peek(1):
            raise StreamBroken("the client hung up")
        return await stream.peek(len(_HTTP2_PREFACE))

    def _choose_certificate(self, sni: str | None) -> ssl.SSLContext | None:
        self._info = replace(self._info, tls=True, sni=sni)
        try:
            return self._clients.tls.presenting(self._clients.gate.certificate_for(self._info))
        except StartError as error:
            refusal = Refusal(Reason.INTERNAL_ERROR, str(error))
        except Exception as error:
            refusal = faults.report(error)
        self._logged = True
        self._clients.gate.refuse(Flow(self._info, None), refusal)
        return None

    def malformed(self, what: Malformed) -> None:
        if self._logged and self.tls and not self.tls[-1].ready:
            return
        self._logged = True
        reply = self._clients.gate.refuse(Flow(self._info, what.request), what.refusal)
        if isinstance(self.codec, Http1Server):
            self.write(closing_reply(reply))
        if not self.codec.multiplexed:
            self.close()

    def closed(self) -> None:
        if self._tunnel_start and not self._tunnel_start.done():
            self._tunnel_start.add_done_callback(lambda _: self.closed())
            return
        self._clients.leave(self)
        if not self._logged and (self._info.connect or self._info.sni):
            self._clients.gate.log_unused_tunnel(Flow(self._info, None))

    def sweep(self, now: float) -> None:
        self.notice_reset()
        if self.streams or self.closing_since is not None:
            return
        since = self.codec.head_since if isinstance(self.codec, Http1Server) else None
        if isinstance(self.codec, CapturedTunnel) and now - self.idle_since > _REFUSED_SECONDS:
            self.abort()
        elif since and now - since > self._clients.limits.head_timeout:
            self.malformed(Malformed(self._too_slow()))
        elif now - self.idle_since > KEEP_ALIVE_SECONDS:
            self.close()

    @property
    def is_busy(self) -> bool:
        """An idle one may still be finishing a reply, or be about to bring its first request."""
        return bool(self.streams) or self.unsent or time.monotonic() - self.idle_since < 1

    def buffered_bytes(self) -> int:
        connect = head_bytes(self._info.connect) if self._info.connect else 0
        return super().buffered_bytes() + connect + sum(each.buffered_bytes() for each in self.exchanges)

    def drop(self, why: Refusal) -> None:
        for exchange in self.exchanges:
            exchange.end(why)
        (self.abort if self.is_busy else self.close)()

    def retire(self) -> None:
        """The gate is stopping: close once nothing is under way."""
        if isinstance(self.codec, Http1Server):
            self.codec.close_after_reply = True
        if not self.streams:
            self.close()

    def _too_slow(self) -> Refusal:
        why = (
            f"No whole request head came within {self._clients.limits.head_timeout:g} s (--head-timeout). "
            "A protocol in which the server speaks first needs a service with `tcp: true`."
        )
        return Refusal(Reason.BAD_REQUEST, why, status=408)


def _announced(request: Request) -> tuple[str, int] | None:
    """The address that a relay's client dialled. A client that lied could as well have dialled it."""
    if b"exitgate-captured" not in request.headers:
        return None
    with suppress(ValueError):
        host, _, port = request.data.authority.decode().rpartition(":")
        if 0 < int(port) < 65536:
            return str(ip_address(host.strip("[]"))), int(port)
    return None


class Clients:
    """All the clients' connections and exchanges, counted against their limits."""

    def __init__(self, gate: Gate, limits: Limits, sockets: GateSockets) -> None:
        self.gate = gate
        self.sockets = sockets
        self.limits = limits
        self.tls = ClientTls()
        self.pool = Pool()
        self.connections: dict[ClientConnection, ClientShare] = {}
        self.exchanges: set[Exchange] = set()
        self._shares = ClientShares(limits)
        self._connection_counts: Counter[_Peer] = Counter()
        self._request_counts: Counter[_Peer] = Counter()

    def join(self, connection: ClientConnection) -> Refusal | None:
        self.connections[connection] = self._shares.of(connection.peer, None)
        return self._count_in(connection)

    def identify(self, connection: ClientConnection, client: str) -> Refusal | None:
        """From now on it counts as that client's connection."""
        self._count_out(connection)
        connection.client = client
        self.connections[connection] = self._shares.of(connection.peer, client)
        return self._count_in(connection)

    def leave(self, connection: ClientConnection) -> None:
        self._count_out(connection)
        del self.connections[connection]

    def _count_in(self, connection: ClientConnection) -> Refusal | None:
        connection.scheduler = self.connections[connection]
        self.connections[connection].connections.add(connection)
        self._connection_counts[_counted_as(connection)] += 1
        count, most = self._connection_counts[_counted_as(connection)], self.limits.max_connections
        # Even the refused are heard out, and that too has a limit.
        if count > 2 * most or is_reserved(connection.transport.get_extra_info("socket").fileno()):
            asyncio.get_running_loop().call_soon(connection.transport.close)
        if count <= most:
            return None
        return Refusal(Reason.RATE_LIMITED, f"This client has {most} connections open (--max-connections).")

    def _count_out(self, connection: ClientConnection) -> None:
        self.connections[connection].connections.remove(connection)
        _count_down(self._connection_counts, _counted_as(connection))

    def start_exchange(self, flow: Flow, client: Stream, connection: ClientConnection) -> None:
        counted_as, most = _counted_as(connection), self.limits.max_connections
        if self._request_counts[counted_as] >= most:
            why = f"This client has {most} requests under way (--max-connections)."
            flow.failure = Refusal(Reason.RATE_LIMITED, why)
        exchange = Exchange(self.gate, self.pool, self.limits, flow, client, self.connections[connection])
        self.exchanges.add(exchange)
        connection.exchanges.add(exchange)
        self._request_counts[counted_as] += 1

        def finished(_: object) -> None:
            self.exchanges.remove(exchange)
            connection.exchanges.remove(exchange)
            _count_down(self._request_counts, counted_as)

        exchange.task.add_done_callback(finished)


def _counted_as(connection: ClientConnection) -> _Peer:
    return connection.peer, connection.client


def _count_down(counts: Counter[_Peer], peer: _Peer) -> None:
    counts[peer] -= 1
    if not counts[peer]:
        del counts[peer]
