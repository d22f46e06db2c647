"""A request, as far as a policy judges it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from urllib.parse import unquote_plus

from exitgate.http.query import has_too_many_keys, query_pairs
from exitgate.limits import HEAD_BYTES, QUERY_KEYS
from exitgate.policy.hosts import Scheme, Target, parse_authority
from exitgate.policy.jobs import Params
from exitgate.policy.operations import KINDS, ModelTerms, Operation, full_ref

_URL = re.compile(r"(?:([A-Za-z]+)://)?([^/?#]*)([^?#]*)(?:\?([^#]*))?(?:#.*)?")
_SCHEMES: dict[str, Scheme] = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
_OVERRIDE_KEYS = ("_method", "$httpmethod")


@dataclass(frozen=True, slots=True)
class PolicyRequest:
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
    operations: tuple[Operation, ...] = ()
    """What it does inside each protocol that has been read. Of any other, the worst is assumed."""
    query: str = field(default="", repr=False)
    """As sent. No rule sees it, but a protocol's reader may."""
    params: Params = ()
    """What `${NAME}` stands for in rules. A job's id is among them."""

    @property
    def model_terms(self) -> ModelTerms | None:
        """Once a `model` rule has had its body read."""
        return next((operation.terms for operation in self.operations if operation.terms), None)

    @property
    def methods(self) -> list[str]:
        """Every method that an origin may take this for."""
        if not self.overrides:
            return [self.method.upper()]
        named = (word.strip() for value in self.overrides for word in value.upper().split(","))
        return list(dict.fromkeys([self.method.upper(), *filter(None, named)]))


def parse_request(method: str, url: str) -> PolicyRequest:
    """The request that a client would make of a URL that a person typed. Raises ValueError."""
    if method.lower() in KINDS:
        return _protocol_request(method.lower(), *url.split() or [""])
    match = _URL.fullmatch(url)
    if match is None or not re.fullmatch(r"[A-Za-z-]+", method):
        raise ValueError("a request is METHOD URL, as in GET https://example.com/path")
    if len(method) + len(url) > HEAD_BYTES:
        raise ValueError(f"the gate refuses a URL of over {HEAD_BYTES // 1024} kB, as too_large")
    scheme, authority, path, query = match.groups("")
    if has_too_many_keys(query):
        raise ValueError(f"the gate refuses a query of over {QUERY_KEYS:,} keys, as too_large")
    method, scheme = method.upper(), scheme.lower()
    if method == "CONNECT" or scheme == "tcp":
        if scheme not in ("", "tcp") or path not in ("", "/") or query:
            raise ValueError("a raw tunnel is CONNECT HOST:PORT or CONNECT tcp://HOST:PORT, with no path")
        return PolicyRequest(parse_authority(authority, "tcp"), "CONNECT", "")
    if scheme not in _SCHEMES:
        raise ValueError("a URL starts with https:// or http://; a raw tunnel is CONNECT HOST:PORT")
    return PolicyRequest(
        parse_authority(authority, _SCHEMES[scheme]),
        "WS" if method == "GET" and scheme in ("ws", "wss") else method,
        path.encode(errors="surrogateescape").decode("latin-1") or "/",
        overrides_of((), query),
        query=query.encode(errors="surrogateescape").decode("latin-1"),
    )


def _protocol_request(kind: str, url: str, *names: str) -> PolicyRequest:
    """As in `git-push https://git.example/acme/app main`: the POST that would do that."""
    endpoint = {"git-fetch": "git-upload-pack", "git-push": "git-receive-pack"}.get(kind)
    if endpoint:
        url = f"{url.removesuffix('/')}/{endpoint}"
    named = [Operation(kind, full_ref(name) if kind == "git-push" else name) for name in names]
    return replace(parse_request("POST", url), operations=tuple(named or [Operation(kind)]))


def overrides_of(header_values: Iterable[str], query: str) -> tuple[str, ...]:
    """The methods that the values of method-override headers name, and those that the query does."""
    values = list(header_values)
    if "%" in query or "method" in query.lower():  # Otherwise no key is an override.
        values += [unquote_plus(value) for key, value in query_pairs(query) if key.lower() in _OVERRIDE_KEYS]
    named = [word.strip().upper() for value in values for word in value.split(",")]
    return tuple(dict.fromkeys(filter(None, named)))
