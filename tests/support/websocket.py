"""A WebSocket origin and client, from the `websockets` library."""

import ssl
import threading

from websockets.sync.client import connect
from websockets.sync.server import serve

from tests.support.origin import Origin, tls_context


class WebSocketOrigin:
    service = Origin.service

    def __init__(self, handler):
        self.tls = tls_context("api.test")
        self._server = serve(handler, "127.0.0.1", 0, ssl=self.tls, max_size=None, ping_interval=None)
        self.port = self._server.socket.getsockname()[1]
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()


def open_websocket(gate, **settings):
    trust = ssl.create_default_context(cafile=gate.ca)
    return connect("wss://api.test/chat", proxy=gate.url, ssl=trust, max_size=None, **settings)
