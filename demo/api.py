"""A local HTTPS API that answers only to its token."""

import hmac
import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import trustme

HOST = "api.shop.test"
ORDERS = [
    {"id": 1, "region": "north", "item": "kettle", "quantity": 2, "unit_price": 24.5},
    {"id": 2, "region": "south", "item": "teapot", "quantity": 1, "unit_price": 31.0},
    {"id": 3, "region": "north", "item": "mug", "quantity": 12, "unit_price": 4.25},
    {"id": 4, "region": "west", "item": "kettle", "quantity": 3, "unit_price": 24.5},
    {"id": 5, "region": "south", "item": "=tray", "quantity": 5, "unit_price": 9.8},
]


class Server(ThreadingHTTPServer):
    def server_bind(self) -> None:
        """The stock one looks up its own name."""
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()


@contextmanager
def serving(handler: type[BaseHTTPRequestHandler], host: str, ca: trustme.CA | None) -> Iterator[int]:
    """Serves `host` on loopback, over TLS if there is a CA, and gives the port."""
    with Server(("127.0.0.1", 0), handler) as server:
        if ca:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            ca.issue_cert(host).configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def shop(token: str) -> type[BaseHTTPRequestHandler]:
    class Shop(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            sent = self.headers.get("Authorization", "")
            if not hmac.compare_digest(sent.encode(), f"Bearer {token}".encode()):
                self._reply(401, {"error": "wrong token"})
            elif self.path == "/v1/orders":
                self._reply(200, ORDERS)
            elif self.path == "/v1/whoami":
                self._reply(200, {"account": "demo", "authenticated": True})
            else:
                self._reply(404, {"error": "no such page", "your_authorization_header": sent})

        def _reply(self, status: int, body: object) -> None:
            data = json.dumps(body).encode() + b"\n"
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Shop


def write_ca(ca: trustme.CA, directory: Path) -> None:
    ca.cert_pem.write_to_path(str(directory / "demo-ca.pem"))
