"""From what a client sent to the one request that is judged.

A client names its destination in up to five places. They must all agree, and the Host that goes out
is written from the result.
"""

import base64
import hmac
import re
import time
from contextlib import suppress
from functools import lru_cache

from exitgate.gate.flow import ConnectionInfo, Flow
from exitgate.gate.settings import Snapshot
from exitgate.http.fields import TOKEN, Fields, cgi_name, has_sound_length, values, well_formed
from exitgate.http.messages import Request, is_websocket
from exitgate.http.query import has_too_many_keys
from exitgate.limits import HEAD_BYTES, QUERY_KEYS, head_too_large
from exitgate.policy.decide import PolicyRequest
from exitgate.policy.hosts import BadHost, Host, Scheme, Target, normalise_host, parse_authority
from exitgate.policy.jobs import Params
from exitgate.policy.request import overrides_of
from exitgate.policy.secrets import CREDENTIAL_HEADERS, REDIRECTING_HEADERS
from exitgate.reasons import Reason, Refusal

PROXY_AUTHENTICATE = ((b"Proxy-Authenticate", b'Basic realm="exitgate"'),)
_PATH = re.compile(rb"/[^\x00-\x20\x7f#]*")
_OVERRIDES = frozenset((b"x-http-method-override", b"x-http-method", b"x-method-override"))
_REDIRECTING = frozenset(name.encode() for name in REDIRECTING_HEADERS)
_NOT_IN_TRAILERS = (
    _OVERRIDES
    | _REDIRECTING
    | {name.encode() for name in CREDENTIAL_HEADERS}
    | set(b"host cookie proxy-authorization content-length content-type content-encoding".split())
)


def tunnel_target(connect: Request, scheme: Scheme) -> Target:
    return _tunnel_target(connect.data.authority, scheme)


@lru_cache(maxsize=256)
def _tunnel_target(authority: bytes, scheme: Scheme) -> Target:
    target = _parse(authority, "tcp", "The CONNECT target")
    return Target(scheme, target.host, target.port)


def connection_target(connection_info: ConnectionInfo) -> Target | None:
    """The destination, if the connection names one before any request does."""
    scheme: Scheme = "https" if connection_info.tls else "http"
    if connection_info.connect:
        return tunnel_target(connection_info.connect, scheme)
    if connection_info.captured and connection_info.sni:
        return _parse(
            connection_info.sni.encode(), scheme, "The TLS server name", connection_info.captured[1]
        )
    return None


def target_of(connection_info: ConnectionInfo, request: Request) -> Target:
    if target := connection_target(connection_info):
        return target
    if connection_info.captured:
        named = request.data.authority or b",".join(values(request.headers.fields, b"host"))
        target = _parse(named, "https" if connection_info.tls else "http", "The Host header")
        return Target(target.scheme, target.host, connection_info.captured[1])
    if request.data.method == b"CONNECT":
        return tunnel_target(request, "tcp")
    if request.data.scheme not in (b"http", b"https"):
        raise _bad("This is a proxy. Name it in HTTPS_PROXY and HTTP_PROXY, and ask it for a whole URL.")
    return _parse(
        request.data.authority, "https" if request.data.scheme == b"https" else "http", "The URL's host"
    )


def evident_target(flow: Flow) -> Target | None:
    """For the record of an attempt that was refused before it was judged."""
    try:
        return (
            target_of(flow.connection_info, flow.request)
            if flow.request
            else connection_target(flow.connection_info)
        )
    except Refusal:
        return None


def normalise(
    connection_info: ConnectionInfo, request: Request, target: Target, client: str | None, params: Params = ()
) -> PolicyRequest:
    """Check `request`, and leave it with one Host field and none that could redirect it."""
    if target.scheme == "tcp":
        return PolicyRequest(target, "CONNECT", "", client=client, time=time.time(), params=params)
    fields, websocket = request.headers.fields, is_websocket(request)
    hosts = values(fields, b"host")
    _check_syntax(request, hosts, websocket=websocket)
    _check_size(request)
    kept, named = [(b"Host", _agreed_host(connection_info, request, hosts, target))], []
    for field in fields:
        name = cgi_name(field[0])
        if name in _OVERRIDES:
            named.append(field[1].decode("latin-1"))
        if name != b"host" and name not in _REDIRECTING:
            kept.append(field)
    request.headers.fields = tuple(kept)
    path, _, query = request.data.path.decode("latin-1").partition("?")
    if has_too_many_keys(query):
        raise Refusal(Reason.TOO_LARGE, f"The query has over {QUERY_KEYS:,} keys.", status=414)
    method = "WS" if websocket else request.data.method.decode()
    return PolicyRequest(
        target, method, path, overrides_of(named, query), client, time.time(), query=query, params=params
    )


def _check_syntax(request: Request, hosts: list[bytes], *, websocket: bool) -> None:
    method, path, fields = request.data.method, request.data.path, request.headers.fields
    if not TOKEN.fullmatch(method) or method.upper() in (b"CONNECT", b"WS"):
        raise _bad("The method is malformed, or is not one that can be sent here.")
    if not _PATH.fullmatch(path) and (method, path) != (b"OPTIONS", b"*"):
        raise _bad("The path must start with /, and hold no space, control character or #.")
    if not well_formed(fields):
        raise _bad("A header has a malformed name, or a line break in its value.")
    if not has_sound_length(fields):
        raise _bad("Content-Length is malformed or repeated.")
    if len(hosts) > 1 or not (hosts or request.data.authority or request.is_http10):
        raise _bad("A request must have exactly one Host header.")
    if websocket and (
        values(fields, b"content-length") not in ([], [b"0"]) or values(fields, b"transfer-encoding")
    ):
        raise _bad("A WebSocket handshake can have no body.")


def _check_size(request: Request) -> None:
    size = len(request.data.method) + len(request.data.path)
    if size + sum([len(name) + len(value) + 4 for name, value in request.headers.fields]) > HEAD_BYTES:
        raise head_too_large(in_url=size > HEAD_BYTES)


def _agreed_host(
    connection_info: ConnectionInfo, request: Request, hosts: list[bytes], target: Target
) -> bytes:
    """The Host to send: the client's spelling if it is a usual one, since a signature may cover it."""
    claims = [("The Host header", value) for value in hosts]
    if request.data.authority:
        claims.append(("The request's URL", request.data.authority))
    if connection_info.sni:
        claims.append(("The TLS server name", connection_info.sni.encode()))
    usual = target.authority.encode()
    for where, claim in claims:
        if claim != usual and (claimed := _parse(claim, target.scheme, where, target.port)) != target:
            why = f"{where} names {claimed.authority}, but the connection is for {target.authority}."
            raise Refusal(Reason.HOST_MISMATCH, why)
    if request.data.scheme not in (b"", target.scheme.encode()):
        raise Refusal(
            Reason.HOST_MISMATCH, f"The connection is {target.scheme}, and the request's URL is not."
        )
    spelt = claims[0][1] if claims else usual
    return spelt if spelt == b"%b:%d" % (usual, target.port) else usual


def removed_headers(request: Request) -> list[str]:
    """Those that `normalise` or the engine will take out, beside what belongs to one connection anyway."""
    unsupported = b"sec-websocket-extensions" if is_websocket(request) else b"upgrade"
    names = [name.lower() for name, _ in request.headers.fields]
    return [name.decode() for name in names if name == unsupported or cgi_name(name) in _REDIRECTING]


def harmless_trailers(fields: Fields) -> Fields:
    """Trailers come after the verdict, and some origins merge them into the head."""
    return [(name, value) for name, value in fields if cgi_name(name) not in _NOT_IN_TRAILERS]


@lru_cache(maxsize=256)
def _parse(authority: bytes, scheme: Scheme, where: str, default_port: int | None = None) -> Target:
    try:
        return parse_authority(authority.decode(), scheme, default_port)
    except (BadHost, UnicodeDecodeError):
        # Not BadHost's message: it quotes a piece, and a piece of a secret would escape redaction.
        raise _bad(f"{where} is not a valid host name or canonical IP address, with a valid port.") from None


def _bad(why: str) -> Refusal:
    return Refusal(Reason.BAD_REQUEST, why)


def certificate_name(connection_info: ConnectionInfo) -> Host:
    """The name that the client will check, even a wrong one: it must finish TLS to read why it is refused."""
    with suppress(BadHost):
        return normalise_host(connection_info.sni or "")
    if connection_info.connect:
        return tunnel_target(connection_info.connect, "https").host
    assert connection_info.captured
    return normalise_host(connection_info.captured[0])


def identify(snapshot: Snapshot, login: bytes) -> str | None:
    """None if the policy has no clients."""
    if not snapshot.policy.shared:
        return None
    name, token = name_and_token(login)
    client = snapshot.policy.clients.get(name)
    if client and client.token and hmac.compare_digest(token, snapshot.keyring.token(name).reveal()):
        return name
    # The name is not repeated: it may be a token that was put in the wrong place.
    why = (
        "The client's name or token is not known."
        if name or token
        else "No client's name and token were sent."
    )
    raise Refusal(
        Reason.UNKNOWN_CLIENT,
        f"{why} This gate is shared: its proxy URL is http://NAME:TOKEN@HOST:PORT.",
        fields=PROXY_AUTHENTICATE,
    )


def name_and_token(login: bytes) -> tuple[str, bytes]:
    scheme, _, encoded = login.partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            name, _, token = base64.b64decode(encoded.strip(), validate=True).partition(b":")
            return name.decode(), token
    return "", b""
