"""Serves the live page on loopback: never without the token, under another name or to another site.

The token travels in the URL and never in a cookie, which a browser would give to every port of loopback.
"""

import os
import secrets
import socket
from hmac import compare_digest

from flask import Flask, Response, request
from werkzeug.serving import WSGIRequestHandler, make_server

from exitgate.approvals.view import parse_duration
from exitgate.errors import StartError, UserError
from exitgate.review.web import page
from exitgate.review.web.controls import Controls, NotDone
from exitgate.review.web.live import LivePage
from exitgate.review.web.page import Regions, content_policy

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
    def __init__(self, live: LivePage, controls: Controls, port: int) -> None:
        try:
            listener = socket.create_server((_ADDRESS, port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise StartError(f"cannot listen on {_ADDRESS}:{port}: {cause}. Choose another --port.") from None
        with listener:
            port, token = listener.getsockname()[1], secrets.token_urlsafe(32)
            app = _app(live, controls, port, token)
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


def _app(live: LivePage, controls: Controls, port: int, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.before_request(lambda: _refusal(port, token))
    app.register_error_handler(UserError, lambda error: _text(str(error), 500))
    app.register_error_handler(NotDone, lambda error: _text(str(error), 409))
    app.add_url_rule("/", "page", live.page)
    app.add_url_rule("/alive", "alive", lambda: "")
    app.add_url_rule("/gates", "gates", live.gates)
    app.add_url_rule("/integrity", "integrity", live.integrity)
    app.add_url_rule("/overview", "overview", lambda: live.overview(_asked("period"), _rows()))
    app.add_url_rule("/story", "story", lambda: live.story(_asked("job"), _rows()))
    app.add_url_rule("/requests", "requests", lambda: live.requests(request.args, _rows()))

    @app.get("/jobs")
    def jobs() -> Regions:
        try:
            return page.live_jobs(controls.jobs.list(), _asked("job"))
        except UserError as error:
            return page.live_jobs([], "", str(error))

    @app.get("/waiting")
    def waiting() -> dict[str, object]:
        warnings: list[str] = []
        held = [(each.id, page.render("held", held=each)) for each in controls.waiting(warnings.append)]
        return {"waiting": held, "warnings": warnings}

    @app.post("/<any(approve, deny):answer>")
    def answer(answer: str) -> Response:
        approve = answer == "approve"
        try:
            seconds = parse_duration(_asked("for")) if approve and _asked("for") else None
        except ValueError as error:
            return _text(str(error), 400)
        return _text(controls.answer(_asked("id"), approve=approve, seconds=seconds), 200)

    @app.post("/revoke")
    def revoke() -> Response:
        return _text(controls.revoke(_asked("id")), 200)

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def _asked(name: str) -> str:
    return request.args.get(name, "")


def _rows() -> int:
    return request.args.get("rows", 0, int)


def _text(sentence: str, status: int) -> Response:
    return Response(sentence + "\n", status, mimetype="text/plain")
