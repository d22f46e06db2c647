"""A request, as far as a policy judges it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote_plus

from exitgate.limits import HEAD_BYTES
from exitgate.policy.hosts import Scheme, Target, parse_authority

_URL = re.compile(r"(?:([A-Za-z]+)://)?([^/?#]*)([^?#]*)(?:\?([^#]*))?(?:#.*)?")
_SCHEMES: dict[str, Scheme] = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
_OVERRIDE_KEYS = ("_method", "$httpmethod")


@dataclass(frozen=True, slots=True)
class Request:
    target: Target
    method: str
    """As sent; `WS` for a WebSocket handshake, and `CONNECT` for a raw tunnel."""
    path: str
    """As sent, without the query, decoded as latin-1. Empty for a raw tunnel."""
    overrides: tuple[str, ...] = ()
    """The methods that method-override headers or a `_method` query key name."""
    client: str | None = None
    time: float | None = None
    """In Unix seconds. With None, nothing has expired."""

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
    if len(method) + len(url) > HEAD_BYTES:
        raise ValueError(f"the gate refuses a URL of over {HEAD_BYTES // 1024} kB, as too_large")
    scheme, authority, path, query = match.groups("")
    method, scheme = method.upper(), scheme.lower()
    if method == "CONNECT" or scheme == "tcp":
        if scheme not in ("", "tcp") or path not in ("", "/") or query:
            raise ValueError("a raw tunnel is CONNECT HOST:PORT or CONNECT tcp://HOST:PORT, with no path")
        return Request(parse_authority(authority, "tcp"), "CONNECT", "")
    if scheme not in _SCHEMES:
        raise ValueError("a URL starts with https:// or http://; a raw tunnel is CONNECT HOST:PORT")
    return Request(
        parse_authority(authority, _SCHEMES[scheme]),
        "WS" if method == "GET" and scheme in ("ws", "wss") else method,
        path.encode(errors="surrogateescape").decode("latin-1") or "/",
        overrides_of((), query),
    )


def overrides_of(header_values: Iterable[str], query: str) -> tuple[str, ...]:
    """The methods that the values of method-override headers name, and those that the query does."""
    in_query = (unquote_plus(value) for key, value in query_pairs(query) if key.lower() in _OVERRIDE_KEYS)
    named = (word.strip().upper() for value in (*header_values, *in_query) for word in value.split(","))
    return tuple(dict.fromkeys(filter(None, named)))


def query_pairs(query: str, separators: str = "&;") -> Iterator[tuple[str, str]]:
    """Each key, decoded, and its value as sent. Some origins split at `;` too."""
    for pair in re.split(f"[{separators}]", query) if query else ():
        if pair:
            key, _, value = pair.partition("=")
            yield unquote_plus(key), value
