"""The first and the last of mitmproxy's addons, which send requests to the gate and kill all else."""

import asyncio
import logging
import socket
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import cast

from mitmproxy import connection, ctx, exceptions, http, tls
from mitmproxy.proxy import layer, layers
from mitmproxy.proxy.server_hooks import ServerConnectionHookData
from OpenSSL.crypto import X509

from exitgate.addon import options
from exitgate.addon.inner_gate import CLIENT_HEADER, InnerGate, MitmproxyClient, RequestLine
from exitgate.errors import UserError
from exitgate.gate.flow import ConnectionInfo, Flow
from exitgate.gate.settings import GateSettings
from exitgate.http.messages import proxy_login
from exitgate.limits import BUFFERED_BODY_BYTES
from exitgate.network.listen import GateSockets, format_address
from exitgate.reasons import Reason, Refusal
from exitgate.server.background import BackgroundGate

_logger = logging.getLogger("exitgate")


class Recorder:
    """Notes what a client sent, and takes its token out, before any other addon sees either."""

    name = "exitgate_recorder"

    def __init__(self, router: "Router") -> None:
        self._router = router

    def http_connect(self, flow: http.HTTPFlow) -> None:
        self._router.note_connect(flow)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        self._router.note_request(flow)


class Router:
    name = "exitgate_router"

    def __init__(self) -> None:
        self._prepared = False
        self._is_public = False
        """It was asked to listen beyond loopback, and may."""
        self._settings: GateSettings | None = None
        self._fixed_options: dict[str, object] = {}
        self._background: BackgroundGate | None = None
        self._address: tuple[str, int] | None = None
        """The gate's. Until it has one, mitmproxy can connect to nothing."""
        self._by_connection: dict[str, MitmproxyClient] = {}
        self._by_key: dict[bytes, MitmproxyClient] = {}

    # Starting and stopping. mitmproxy exits if an error is logged while it starts.

    def prepare(self) -> None:
        """Before mitmproxy serves anyone."""
        if self._prepared:
            return
        self._prepared = True
        try:
            if ctx.master.addons.get("proxyserver").is_running:
                raise UserError("Load the addon when mitmproxy starts. Until then, nothing is served.")
            self._settings = options.open_settings()
            self._is_public = options.public_address() is not None
        except (UserError, OSError) as error:
            _logger.error("exitgate: %s", error)
        self._fixed_options = {name: getattr(ctx.options, name) for name in options.FIXED}

    async def running(self) -> None:
        if not self._settings:
            return
        # mitmproxy has begun to bind by the time that it loads a script, and its default is every address.
        for server in ctx.master.addons.get("proxyserver").servers:
            if not self._is_public and not all(options.is_loopback(each[0]) for each in server.listen_addrs):
                await server.stop()
                await server.start()
        sock = socket.create_server(("127.0.0.1", 0))
        address, listeners = sock.getsockname(), ctx.master.addons.get("proxyserver").listen_addrs()
        own = [address, *(listener[:2] for listener in listeners)]
        if "web_port" in ctx.options:
            own.append(("0.0.0.0", ctx.options.web_port))
        sockets = GateSockets([sock], own=own, known_as=[format_address(listener) for listener in listeners])
        self._background = BackgroundGate(self._settings, sockets, make_gate=partial(InnerGate, self._by_key))
        try:
            self._background.start(wait=True)
        except UserError as error:
            _logger.error("exitgate: %s", error)
            return
        self._address = address
        _logger.info("exitgate: the gate is running; clients must trust %s", self._settings.state.ca_path)

    def configure(self, updated: Collection[str]) -> None:
        """mitmproxy undoes a change that this refuses."""
        if not (self._settings and self._fixed_options):
            return
        try:
            options.check_safety()
        except UserError as error:
            raise exceptions.OptionsError(str(error)) from None
        for name, value in self._fixed_options.items():
            if getattr(ctx.options, name) != value:
                raise exceptions.OptionsError(f"{name} cannot change while exitgate runs. Start it again.")

    def done(self) -> None:
        self._address = None
        if self._background:
            self._background.stop()

    # The way out.

    def client_connected(self, conn: connection.Client) -> None:
        if not (self._is_public or options.is_loopback(conn.sockname[0])):
            conn.error = "exitgate serves only loopback."

    def server_connect(self, data: ServerConnectionHookData) -> None:
        """The denial comes first, so that it stands if anything here fails."""
        earlier, data.server.error = data.server.error, "exitgate lets mitmproxy connect only to its gate."
        if self._address and data.server.address == self._address and data.server.transport_protocol == "tcp":
            data.server.error = earlier

    def note_connect(self, flow: http.HTTPFlow) -> None:
        client, connect = self._client(flow.client_conn), flow.request
        client.connect = connect.copy()
        client.login = proxy_login(connect)
        connect.headers.pop("proxy-authorization", None)

    def note_request(self, flow: http.HTTPFlow) -> None:
        """A request that this has not seen, or that differs from what it saw, is denied."""
        client, request = self._client(flow.client_conn), flow.request
        client.used = True
        if client.connect is None:
            client.login = proxy_login(request)
        request.headers.pop("proxy-authorization", None)  # A client's token stays out of flows too.
        tls = request.scheme == "https"
        client.expected[flow.id] = RequestLine(
            request.host, request.port, tls, request.data.method, request.data.path
        )

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response is None and _is_long(flow.request) and not options.needs_whole_requests():
            flow.request.stream = flow.request.stream or True
        self.request(flow)

    def request(self, flow: http.HTTPFlow) -> None:
        if self._address and flow.server_conn.via != ("http", self._address):
            flow.server_conn = connection.Server(
                address=flow.server_conn.address, via=("http", self._address)
            )

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        client, connect = self._client(flow.client_conn), flow.request
        client.targets[connect.data.authority] = connect.host, connect.port
        connect.headers[CLIENT_HEADER] = client.key
        if client.login:
            connect.headers[b"Proxy-Authorization"] = client.login

    async def tls_start_server(self, data: tls.TlsData) -> None:
        """mitmproxy reads ca.pem only once, and the gate's CA may have been rotated since."""
        trusted = data.ssl_conn.get_context().get_cert_store() if data.ssl_conn else None
        if trusted:
            for certificate in await self._ask(InnerGate.ca_certificates):
                trusted.add_cert(X509.from_cryptography(certificate))

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        flow.response.stream = flow.response.stream or _is_long(flow.response)
        if self._client(flow.client_conn).connect is None and flow.response.status_code != 101:
            # mitmproxy would keep a connection to the gate for each host, and the sixth would wait for ever.
            flow.response.headers["Connection"] = "close"

    def response(self, flow: http.HTTPFlow) -> None:
        self._forget(flow)

    # What the client does before it sends a request.

    async def http_connect(self, flow: http.HTTPFlow) -> None:
        client = self._client(flow.client_conn)
        own_flow = Flow(ConnectionInfo(), client.connect)
        answer = await self._ask(lambda gate: _begin(gate.refuse_connect(own_flow)))
        refusal = await asyncio.wrap_future(answer)
        if refusal:
            flow.response, client.connect = refusal, None

    def next_layer(self, data: layer.NextLayer) -> None:
        """Only TLS and HTTP. On port 53, mitmproxy would take anything for DNS."""
        if isinstance(data.layer, layers.DNSLayer | layers.TCPLayer | layers.UDPLayer):
            data.layer = layers.HttpLayer(data.context, layers.http.HTTPMode.transparent)

    async def tls_start_client(self, data: tls.TlsData) -> None:
        """mitmproxy has made a certificate of its own by now. The gate's takes its place."""
        info = self._info(data.context.client)
        if data.ssl_conn and info.connect:
            leaf = await self._ask(lambda gate: gate.certificate_for(info))
            data.ssl_conn.use_certificate(leaf.certificate)
            data.ssl_conn.use_privatekey(leaf.key)

    # Attempts that never reach the gate are logged from here.

    async def tls_failed_client(self, data: tls.TlsData) -> None:
        why = "The TLS handshake did not finish. Does the client trust the gate's CA?"
        await self._log(data.context.client, None, why)

    async def error(self, flow: http.HTTPFlow) -> None:
        self._forget(flow)
        if not flow.server_conn.timestamp_start:
            why = "mitmproxy refused or dropped it before it reached the gate."
            await self._log(flow.client_conn, flow.request, why)

    async def client_disconnected(self, conn: connection.Client) -> None:
        client, flow = self._client(conn), Flow(self._info(conn), None)
        del self._by_connection[conn.id], self._by_key[client.key]
        if self._address and client.connect and not client.used:
            await self._ask(lambda gate: gate.log_unused_tunnel(flow))

    async def _log(self, conn: connection.Client, request: http.Request | None, why: str) -> None:
        if client := self._by_connection.get(conn.id):
            client.used = True
        flow = Flow(self._info(conn), request and _as_sent(request))
        await self._ask(lambda gate: gate.refuse(flow, Refusal(Reason.BAD_REQUEST, why)))

    def _client(self, conn: connection.Client) -> MitmproxyClient:
        if conn.id not in self._by_connection:
            client = self._by_connection[conn.id] = MitmproxyClient()
            self._by_key[client.key] = client
        return self._by_connection[conn.id]

    def _forget(self, flow: http.HTTPFlow) -> None:
        if client := self._by_connection.get(flow.client_conn.id):
            client.expected.pop(flow.id, None)

    def _info(self, conn: connection.Client) -> ConnectionInfo:
        client = self._by_connection.get(conn.id)
        return ConnectionInfo(connect=client.connect if client else None, tls=conn.tls, sni=conn.sni)

    async def _ask[T](self, question: Callable[[InnerGate], T]) -> T:
        assert self._background
        return await asyncio.wrap_future(
            self._background.call(lambda running: question(cast(InnerGate, running.gate)))
        )


def _begin[T](work: Coroutine[None, None, T]) -> Future[T]:
    """Runs it in this thread's loop. Another thread may wait for the result."""
    return asyncio.run_coroutine_threadsafe(work, asyncio.get_running_loop())


def _is_long(message: http.Message) -> bool:
    """Short bodies are kept whole, for mitmproxy's views and addons. Events and downloads must stream."""
    length = message.headers.get("content-length", "")
    if length.isdigit():
        return int(length) > BUFFERED_BODY_BYTES
    return isinstance(message, http.Response) or message.is_http2 or "transfer-encoding" in message.headers


def _as_sent(request: http.Request) -> http.Request:
    """mitmproxy has moved a whole URL's host out of the request line."""
    copy = request.copy()
    copy.data.authority = copy.data.authority or f"{request.host}:{request.port}".encode(errors="replace")
    return copy
