"""Serves the live page on loopback: never without the token, under another name or to another site.

The token travels in the URL and never in a cookie, which a browser would give to every port of loopback.
"""

import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from hmac import compare_digest
from pathlib import Path

from flask import Flask, Response, request
from werkzeug.serving import WSGIRequestHandler, make_server

from exitgate.approvals.client import ApprovalClient
from exitgate.errors import StartError, UserError
from exitgate.policy.model import Policy
from exitgate.review.query.database import LogDatabase
from exitgate.review.query.filters import RequestFilter
from exitgate.review.web import page
from exitgate.review.web.integrity import IntegrityMonitor
from exitgate.review.web.page import content_policy
from exitgate.review.web.queries import NARROWINGS, newest

PAGE_ROWS = 50
MAX_ROWS = 2000
PERIODS = {
    "": ("All", None, None),
    "1h": ("Last hour", "1h", None),
    "today": ("Today", "today", None),
    "yesterday": ("Yesterday", "yesterday", "yesterday"),
    "7d": ("7 days", "7d", None),
}


class LivePage:
    """The parts of the live page, kept in step with the logs."""

    def __init__(
        self,
        database: LogDatabase,
        wanted: RequestFilter,
        policy: Policy | None,
        monitor: IntegrityMonitor,
        state: Path,
    ) -> None:
        self._database = database
        self._wanted = wanted
        self._policy = policy
        self._monitor = monitor
        self._state = state
        self._lock = threading.Lock()
        self._parts: dict[object, str] = {}

    def load(self, say: Callable[[str], object]) -> None:
        """The first reading, which settles what `--job` means."""
        self._database.refresh()
        self._wanted = replace(self._wanted, jobs=self._database.resolve(self._wanted.jobs, say))

    def page(self) -> str:
        return page.whole(self._database, live=True, periods=PERIODS, page_rows=PAGE_ROWS)

    def overview(self, period: str) -> str:
        with self._lock:
            return self._part(
                (period,), lambda: page.overview(self._database, self._during(period), self._policy)
            )

    def requests(self, period: str, narrowed: Mapping[str, str], rows: int) -> str:
        def make() -> str:
            listing = newest(self._database, self._during(period), narrowed, max(1, min(rows, MAX_ROWS)))
            return page.render("requests", listing=listing, live=True, most=MAX_ROWS)

        with self._lock:
            return self._part((period, rows, *sorted(narrowed.items())), make)

    def integrity(self) -> str:
        version = []
        for path in self._database.reader.logs.files():
            with suppress(OSError):
                status = path.stat()
                version.append((path, status.st_size, status.st_ctime_ns))
        return page.render("integrity", integrity=self._monitor.latest(version))

    def waiting(self) -> str:
        warnings: list[str] = []
        try:
            waiting = ApprovalClient(self._state, warnings.append).waiting()
        except UserError as error:
            waiting, warnings = [], [str(error)]
        return page.render("waiting", waiting=waiting, warnings=warnings)

    def answer(self, request_id: str, *, approve: bool) -> bool:
        return ApprovalClient(self._state, len).answer(request_id, approve=approve, via="ui")

    def _during(self, period: str) -> RequestFilter:
        """A period narrows what the command's own filters chose."""
        _, since, until = PERIODS.get(period, PERIODS[""])
        if not since:
            return self._wanted
        base = self._wanted
        asked = RequestFilter.typed(since, until, str(base.zone) if base.zone else None, {})
        return replace(
            base,
            since=max(filter(None, (base.since, asked.since))),
            until=min(filter(None, (base.until, asked.until)), default=None),
            zone=asked.zone,
        )

    def _part(self, key: tuple[object, ...], make: Callable[[], str]) -> str:
        if self._database.refresh():
            self._parts.clear()
        # "Last hour" moves on, even while the log stands still.
        key = (*key, time.time() // 60)
        if key not in self._parts:
            self._parts = dict(list(self._parts.items())[-8:]) | {key: make()}
        return self._parts[key]


_ADDRESS = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": f"{content_policy(live=True)}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _Handler(WSGIRequestHandler):
    timeout = 30

    def log(self, type: str, message: str, *args: object) -> None:
        """A request's line holds the token."""


class PageServer:
    def __init__(self, live: LivePage, port: int) -> None:
        try:
            listener = socket.create_server((_ADDRESS, port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise StartError(f"cannot listen on {_ADDRESS}:{port}: {cause}. Choose another --port.") from None
        with listener:
            port, token = listener.getsockname()[1], secrets.token_urlsafe(32)
            app = _app(live, port, token)
            self._server = make_server(
                _ADDRESS, port, app, threaded=True, request_handler=_Handler, fd=listener.fileno()
            )
        self.url = f"http://{_ADDRESS}:{port}/?token={token}"

    def serve(self) -> None:
        """Until the process is interrupted."""
        self._server.serve_forever()


def _refusal(port: int, token: str) -> Response | None:
    host, origin = request.headers.get("Host"), request.headers.get("Origin")
    suffix = "" if port == 80 else f":{port}"
    if host not in (f"{_ADDRESS}{suffix}", f"localhost{suffix}"):
        return _text(f"This page is served only as {_ADDRESS}:{port} and localhost:{port}.", 403)
    if origin != f"http://{host}" and (origin is not None or request.method not in ("GET", "HEAD")):
        return _text("Only the page itself may ask for this.", 403)
    if not compare_digest(request.args.get("token", "").encode(errors="replace"), token.encode()):
        return _text(
            "Open the whole address that `exitgate audit ui` printed. It changes at each start.", 403
        )
    return None


def _app(live: LivePage, port: int, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.before_request(lambda: _refusal(port, token))
    app.register_error_handler(UserError, lambda error: _text(str(error), 500))
    app.add_url_rule("/", "page", live.page)
    app.add_url_rule("/waiting", "waiting", live.waiting)
    app.add_url_rule("/integrity", "integrity", live.integrity)
    app.add_url_rule("/overview", "overview", lambda: live.overview(request.args.get("period", "")))

    @app.get("/requests")
    def requests() -> str:
        narrowed = {name: request.args.get(name, "") for name in NARROWINGS}
        return live.requests(
            request.args.get("period", ""), narrowed, request.args.get("rows", PAGE_ROWS, int)
        )

    @app.post("/<any(approve, deny):answer>")
    def answer(answer: str) -> Response:
        if live.answer(request.args.get("id", ""), approve=answer == "approve"):
            return _text("Approved." if answer == "approve" else "Denied.", 200)
        return _text("That request no longer waits: it was answered, ran out of time or was withdrawn.", 409)

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def _text(sentence: str, status: int) -> Response:
    return Response(sentence + "\n", status, mimetype="text/plain")
