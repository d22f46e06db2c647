"""A request, as far as a policy judges it."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from exitgate.policy.hosts import Scheme, Target, parse_authority

_URL = re.compile(r"(?:([A-Za-z]+)://)?([^/?#]*)([^?#]*)(?:\?([^#]*))?(?:#.*)?")
_SCHEMES: dict[str, Scheme] = {"http": "http", "https": "https", "ws": "http", "wss": "https"}


@dataclass(frozen=True, slots=True)
class Request:
    target: Target
    method: str
    """As sent; `WS` for a WebSocket handshake, and `CONNECT` for a raw tunnel."""
    path: str
    """As sent, without the query, decoded as latin-1. Empty for a raw tunnel."""
    overrides: tuple[str, ...] = ()
    """The methods that method-override headers or a `_method` query key name."""

    @property
    def methods(self) -> list[str]:
        """Every method that an origin may take this for."""
        if not self.overrides:
            return [self.method.upper()]
        named = (word.strip() for value in self.overrides for word in value.upper().split(","))
        return list(dict.fromkeys([self.method.upper(), *filter(None, named)]))


def parse_request(method: str, url: str) -> Request:
    """The request that a client would make of a URL that a person typed. Raises ValueError."""
    match = _URL.fullmatch(url)
    if match is None or not re.fullmatch(r"[A-Za-z-]+", method):
        raise ValueError("a request is METHOD URL, as in GET https://example.com/path")
    scheme, authority, path, query = match.groups("")
    method, scheme = method.upper(), scheme.lower()
    if method == "CONNECT" and scheme in ("", "tcp") and not path:
        return Request(parse_authority(authority, "tcp"), method, "")
    if scheme not in _SCHEMES:
        raise ValueError("a URL starts with https:// or http://; a raw tunnel is CONNECT HOST:PORT")
    return Request(
        parse_authority(authority, _SCHEMES[scheme]),
        "WS" if method == "GET" and scheme in ("ws", "wss") else method,
        path.encode(errors="surrogateescape").decode("latin-1") or "/",
        tuple(value for key, value in parse_qsl(query) if key == "_method"),
    )
