"""From a connection to a route: TLS, the token, the limits, and errors as JSON.

Nothing of a request but its head is looked at before its token has been accepted.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

import h11
import msgspec

from exitgate import faults
from exitgate.errors import StartError, UserError
from exitgate.gate.settings import GateSettings, Snapshot
from exitgate.jobs.manager import JobManager
from exitgate.jobs.store import Store, StoreUnavailable
from exitgate.jobs.store.opening import open_shared_store, open_store
from exitgate.network.listen import describe, is_local
from exitgate.server.control.routes import (
    ROUTES,
    ControlApi,
    ControlError,
    ControlRequest,
    DescribeStart,
    Route,
    find_route,
)
from exitgate.server.control.token import ControlToken
from exitgate.server.http_server import HEAD_BYTES, HttpCall, HttpReply, HttpServer
from exitgate.server.options import ControlOptions

MAX_CONNECTIONS = 256
"""Of those whose token has been accepted, and as many again of the others."""
BODY_BYTES = 128 * 1024
QUEUE_SECONDS = 3
_ANSWERS_AT_ONCE = 32
_RETRY = ("Retry-After", "1")


class RouteWorker:
    """Each route has a thread and a connection to the store, so that no listing holds up a revocation."""

    def __init__(
        self, route: Route, settings: GateSettings, describe_start: DescribeStart, proxy: str | None
    ) -> None:
        self._route = route
        replicas, threads = None, 1
        if settings.store and route.path.startswith("/v1/approvals"):
            from exitgate.jobs.shared_approvals import AnswererStore

            shared = open_shared_store(settings.store)
            self._store: Store = shared
            replicas = AnswererStore(shared, settings.placeholder_key)
            if route.method == "POST":  # An answer waits for the replica that holds its request.
                threads = _ANSWERS_AT_ONCE
        else:
            self._store = open_store(settings.state, settings.store)
        self._thread = ThreadPoolExecutor(threads, thread_name_prefix="control")
        jobs, ca = JobManager(self._store, settings.placeholder_key), str(settings.state.ca_path.absolute())
        self._api = ControlApi(jobs, settings.approvals, describe_start, proxy, ca, replicas)

    async def answer(self, request: ControlRequest) -> HttpReply:
        latest = time.monotonic() + QUEUE_SECONDS
        return await asyncio.wrap_future(self._thread.submit(self._answer, request, latest))

    def _answer(self, request: ControlRequest, latest: float) -> HttpReply:
        if time.monotonic() > latest:
            raise StoreUnavailable(f"this call waited over {QUEUE_SECONDS} s for the job store")
        return _reply(self._route.status, self._route.handle(self._api, request))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._store.close()


class ControlListener:
    def __init__(
        self,
        sock: socket.socket,
        options: ControlOptions,
        settings: GateSettings,
        describe_start: DescribeStart,
        proxy: str | None,
    ) -> None:
        """Raises UserError if it would not be safe to listen."""
        if not (is_local(sock) or options.tls or options.trust_network):
            raise UserError(
                f"Tokens and secrets would reach {describe(sock)} unencrypted. Pass --control-cert and "
                "--control-key, or --trust-network if nobody else can read that network."
            )
        self._sock = sock
        self._token = ControlToken(options.token_file, settings.keyring)
        self._server = HttpServer(self._answer, MAX_CONNECTIONS, _tls(*options.tls) if options.tls else None)
        self._workers = {route: RouteWorker(route, settings, describe_start, proxy) for route in ROUTES}

    @asynccontextmanager
    async def listening(self, in_force: Callable[[], Snapshot]) -> AsyncIterator[None]:
        self._in_force = in_force
        try:
            async with self._server.listening(self._sock):
                yield
        finally:
            for worker in self._workers.values():
                await asyncio.to_thread(worker.close)

    async def _answer(self, call: HttpCall) -> HttpReply:
        try:
            return await self._handle(call)
        except OSError:  # The caller has gone.
            raise
        except Exception as failure:
            error = _as_control_error(failure)
        message = self._in_force().keyring.redact(str(error))
        return _reply(error.status, {"error": message, "reason": error.reason}, *error.fields)

    async def _handle(self, call: HttpCall) -> HttpReply:
        head = await call.head()
        token = self._authenticate(head)
        route, path_id = find_route(head.method.decode(), head.target.decode("latin-1"))
        if not self._server.protect(call) and route.method != "DELETE":
            raise ControlError(503, "busy", f"{MAX_CONNECTIONS} calls are under way already.", _RETRY)
        declared = int(dict(head.headers).get(b"content-length", 0))
        body = await call.body(BODY_BYTES) if declared <= BODY_BYTES else None
        if body is None:
            raise ControlError(413, "too_large", f"A body has at most {BODY_BYTES} bytes.")
        if token in body:  # Labels, params and names go into the log.
            raise UserError("The body holds the control token, which belongs in Authorization alone.")
        self._authenticate(head)  # The token may have been changed while the body came.
        return await self._workers[route].answer(ControlRequest(self._in_force(), path_id, body))

    def _authenticate(self, head: h11.Request) -> bytes:
        if any(name == b"origin" for name, _ in head.headers):
            raise ControlError(403, "forbidden", "This request has an Origin, and web pages are not served.")
        given = b",".join(value for name, value in head.headers if name == b"authorization")
        scheme, _, token = given.partition(b" ")
        token = token.strip()
        if scheme.lower() != b"bearer" or not self._token.accepts(token, self._in_force().keyring):
            why = "Send the token of --control-token-file, as Authorization: Bearer TOKEN."
            raise ControlError(401, "unauthorized", why, ("WWW-Authenticate", "Bearer"))
        return token


def _as_control_error(error: Exception) -> ControlError:
    match error:
        case ControlError():
            return error
        case h11.RemoteProtocolError(error_status_hint=431):
            return ControlError(431, "too_large", f"A head has at most {HEAD_BYTES} bytes.")
        case h11.RemoteProtocolError():
            return ControlError(400, "bad_request", "That is not well-formed HTTP/1.1.")
        case StoreUnavailable():
            return ControlError(503, "store_unavailable", str(error), _RETRY)
        case UserError():
            return ControlError(400, "bad_request", str(error))
    return ControlError(500, "internal_error", faults.report(error).why)


def _reply(status: int, value: object, *fields: tuple[str, str]) -> HttpReply:
    body = b"" if value is None else msgspec.json.encode(value) + b"\n"
    return HttpReply(status, "application/json", body, [*fields, ("Cache-Control", "no-store")])


def _tls(cert: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")  # With none, OpenSSL would ask the terminal.
    except OSError as error:
        wanted = "they must be a certificate and its unencrypted key, in PEM"
        cause = wanted if isinstance(error, ssl.SSLError) else error.strerror
        raise StartError(f"cannot use --control-cert {cert} and --control-key {key}: {cause}.") from None
    return context
