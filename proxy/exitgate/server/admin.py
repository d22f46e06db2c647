"""The `--admin` listener. It only reports, and trusts nobody: in a pod the agent shares loopback."""

from collections.abc import Callable

import h11
from prometheus_client import generate_latest

from exitgate.audit.writer import AuditLog
from exitgate.server.http_server import HttpCall, HttpReply, HttpServer
from exitgate.server.metrics import Metrics

MAX_CONNECTIONS = 64
_TEXT = "text/plain; charset=utf-8"
_METRICS = "text/plain; version=0.0.4; charset=utf-8"

type AdminReply = tuple[int, str, bytes]


class Admin:
    def __init__(self, audit: AuditLog, draining: Callable[[], bool]) -> None:
        self._audit = audit
        self._draining = draining
        self.metrics = Metrics(audit)
        self.listening = HttpServer(self._reply, MAX_CONNECTIONS).listening

    def _answer(self, request: h11.Request) -> AdminReply:
        if request.method not in (b"GET", b"HEAD"):
            return 405, _TEXT, b"This listener only reports. Use GET.\n"
        match request.target.partition(b"?")[0]:
            case b"/healthz":
                return 200, _TEXT, b"ok\n"
            case b"/readyz":
                why = "the gate is stopping" if self._draining() else self._audit.failure
                return (503, _TEXT, f"not ready: {why}\n".encode()) if why else (200, _TEXT, b"ready\n")
            case b"/metrics":
                return 200, _METRICS, generate_latest(self.metrics.registry)
        return 404, _TEXT, b"There are /healthz, /readyz and /metrics.\n"

    async def _reply(self, call: HttpCall) -> HttpReply:
        try:
            reply = self._answer(await call.head())
        except h11.RemoteProtocolError:
            reply = 400, _TEXT, b"That is not HTTP.\n"
        return HttpReply(*reply, fields=[("Allow", "GET, HEAD")])
