"""Real origins on loopback: an HTTP/1.1 server that records what it gets, and a bare socket to script."""

import base64
import hashlib
import json
import socket
import ssl
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme


@cache
def origin_ca():
    return trustme.CA()


def tls_context(*names, alpn=("http/1.1",), ca=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (ca or origin_ca()).issue_cert(*names).configure_cert(context)
    context.set_alpn_protocols(list(alpn))
    return context


@dataclass
class Seen:
    method: str
    path: str
    fields: list
    body: bytes = b""
    size: int = 0
    sha256: str = ""
    trailers: bytes = b""
    port: int = 0

    def header(self, name):
        return next((value for key, value in self.fields if key.lower() == name.lower()), None)

    @property
    def login(self):
        return base64.b64decode(self.header("authorization").split()[1]).decode()


class Handler(BaseHTTPRequestHandler):
    """What a route is given. `seen` is the request, and `reply`, `start` and `chunk` answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.serve
        raise AttributeError(name)

    def serve(self):
        target = self.requestline.split()[1]
        self.seen = Seen(self.command, target, list(self.headers.items()), port=self.client_address[1])
        origin = self.server.origin
        origin.seen.append(self.seen)
        path = target.partition("?")[0]
        route = origin.routes.get(path) or origin.default
        if not getattr(route, "reads_body", False):
            self.read_body()
        route(self)

    def read_body(self):
        digest, kept = hashlib.sha256(), bytearray()
        for piece in self.pieces():
            digest.update(piece)
            self.seen.size += len(piece)
            if self.seen.size <= 64 << 20:
                kept += piece
        self.seen.body, self.seen.sha256 = bytes(kept), digest.hexdigest()

    def pieces(self):
        if self.headers.get("transfer-encoding") != "chunked":
            yield from self._exactly(int(self.headers.get("content-length", 0)))
            return
        while size := int(self.rfile.readline() or b"-1", 16):
            if size < 0:
                raise ConnectionError
            yield from self._exactly(size)
            self.rfile.readline()
        while (line := self.rfile.readline()).strip():
            self.seen.trailers += line

    def _exactly(self, size):
        while size:
            piece = self.rfile.read1(min(size, 1 << 18))
            if not piece:
                raise ConnectionError
            size -= len(piece)
            yield piece

    def start(self, status=200, fields=(), phrase=None, length=None):
        self.send_response_only(status, phrase)
        framing = ("Transfer-Encoding", "chunked") if length is None else ("Content-Length", str(length))
        for name, value in [*dict(fields).items(), framing]:
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def reply(self, body=b"", status=200, fields=(), phrase=None):
        self.start(status, fields, phrase, len(body))
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


def reads_body(route):
    """Marks a route that reads the request's body itself, or not at all."""
    route.reads_body = True
    return route


def ok(handler):
    handler.reply(b"ok")


def echo(handler):
    seen = handler.seen
    body = {"method": seen.method, "path": seen.path, "headers": dict(seen.fields)}
    handler.reply(json.dumps(body).encode(), fields={"Content-Type": "application/json"})


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False

    def server_bind(self):  # The stock one looks up its own name.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def finish_request(self, request, client_address):
        self.origin.connections += 1
        if self.origin.tls:
            request = self.origin.tls.wrap_socket(request, server_side=True)
        with request:
            self.origin.handle(request, client_address, self)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class Origin:
    """Answers `ok`, or echoes the request's head at /echo. Add to `routes` for more."""

    def __init__(self, tls=None):
        self.tls = tls
        self.seen = []
        self.connections = 0
        self.routes = {"/echo": echo}
        self.default = ok
        self._server = _Server(("127.0.0.1", 0), None)
        self._server.origin = self
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def handle(self, sock, address, server):
        Handler(sock, address, server)

    def service(self, *hosts, **settings):
        """A policy's service that sends `hosts` here."""
        route = {"connect_to": f"127.0.0.1:{self.port}"} | ({"ca_file": "origin-ca.pem"} if self.tls else {})
        return {"hosts": list(hosts), "allow": "all", **route, **settings}

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class ScriptedOrigin(Origin):
    """Gives each connection's socket to `script`."""

    def __init__(self, script, tls=None):
        self._script = script
        super().__init__(tls)

    def handle(self, sock, address, server):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.settimeout(60)
        self._script(sock)


def read_head(sock):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := sock.recv(1)):
        head += byte
    return head


def read_all(sock):
    """Until the peer closes or resets."""
    data = bytearray()
    with suppress(ConnectionResetError, ssl.SSLEOFError):
        while piece := sock.recv(1 << 16):
            data += piece
    return bytes(data)
