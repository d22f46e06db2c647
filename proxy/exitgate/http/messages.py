"""Requests and responses, which are mitmproxy's, and the parts that follow their heads."""

import enum
import time
from typing import Any

from mitmproxy.http import Headers, Request, Response

from exitgate.http.fields import Fields, tokens, values

__all__ = ["Headers", "Request", "Response"]


class End(enum.Enum):
    END = enum.auto()


END = End.END

type Part = bytes | Headers | End
"""What follows a head: pieces of the body, perhaps trailers, and the end."""


class QuickHeaders(Headers):
    """mitmproxy's framing rules look several names up in every message, and its own way takes ten calls."""

    def __init__(self, fields: Fields) -> None:
        self.fields = tuple(fields)

    def __contains__(self, name: Any) -> bool:
        return bool(self._values(name))

    def get(self, name: str | bytes, default: Any = None) -> Any:
        found = self._values(name)
        return b", ".join(found).decode(errors="surrogateescape") if found else default

    def _values(self, name: str | bytes) -> list[bytes]:
        return values(self.fields, (name.encode() if isinstance(name, str) else name).lower())


def is_websocket(request: Request) -> bool:
    return (
        request.data.method == b"GET"
        and request.data.http_version == b"HTTP/1.1"
        and b"websocket" in tokens(request.headers.fields, b"upgrade")
    )


def make_request(
    method: bytes, scheme: bytes, authority: bytes, path: bytes, version: bytes, fields: Fields
) -> Request:
    """With `host` and `port` left empty: the gate reads the raw authority, with its own normaliser."""
    headers = QuickHeaders(fields)
    return Request("", 0, method, scheme, authority, path, version, headers, None, None, time.time(), None)


def make_response(
    status: int, phrase: bytes, fields: Fields = (), body: bytes = b"", version: bytes = b"HTTP/1.1"
) -> Response:
    return Response(version, status, phrase, QuickHeaders(fields), body, None, time.time(), None)


def interim_continue() -> Response:
    return make_response(100, b"Continue")


def head_bytes(request: Request) -> int:
    """About how much memory a head takes, with the copies that judging it makes."""
    fields = request.headers.fields
    return 4 * len(request.data.path) + sum([2 * len(value) + len(name) + 200 for name, value in fields])


def proxy_login(request: Request) -> bytes:
    return b",".join(values(request.headers.fields, b"proxy-authorization"))
