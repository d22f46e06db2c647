"""A request as it goes on the wire to an origin, in the version that the origin speaks."""

from exitgate.engine.transport.dial import proxy_fields
from exitgate.engine.transport.pool import UpstreamProtocol
from exitgate.gate.flow import Destination
from exitgate.http.fields import declared_length, end_to_end, tokens, values, without
from exitgate.http.messages import END, Part, Request, is_websocket, make_request

SAFE_METHODS = (b"GET", b"HEAD", b"OPTIONS")


def choose_protocol(request: Request, destination: Destination) -> UpstreamProtocol:
    """The client's own version, so that the origin behaves as it would with no gate between them."""
    target = destination.target
    if target.scheme == "tcp":
        return UpstreamProtocol.RAW
    if request.is_http2:
        return UpstreamProtocol.HTTP2
    by_name = destination.via and destination.addresses == ((target.host, target.port),)
    if by_name and target.scheme == "http" and not is_websocket(request):
        return UpstreamProtocol.HTTP1_TO_PROXY
    return UpstreamProtocol.HTTP1


def outbound(
    request: Request, ahead: list[Part], destination: Destination, protocol: UpstreamProtocol, *, http2: bool
) -> Request:
    """`request` has one Host field, which the gate has set. `ahead` is what we have of its body."""
    method, path, received = request.data.method, request.data.path, request.headers.fields
    scheme, authority = destination.target.scheme.encode(), values(received, b"host")[0]
    fields = end_to_end(received)
    wants_trailers = b"trailers" in tokens(received, b"te")
    if http2:
        fields = without(fields, {b"host"}) + [(b"te", b"trailers")] * wants_trailers
        return make_request(method, scheme, authority, path, b"HTTP/2.0", fields)

    if request.is_http2 and len(cookies := values(fields, b"cookie")) > 1:
        fields = [*without(fields, {b"cookie"}), (b"cookie", b"; ".join(cookies))]
    if is_websocket(request):
        # With no extension agreed there is no compression, so frames can be masked and cannot inflate.
        fields = without(fields, {b"sec-websocket-extensions"})
        fields += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    elif not _harmless_if_unread(request, ahead):
        fields.append((b"Connection", b"close"))
    if protocol is UpstreamProtocol.HTTP1_TO_PROXY and destination.via:
        # With Max-Forwards: 0 the proxy itself would answer a TRACE, and quote its own credentials.
        fields = without(fields, {b"max-forwards"}) + proxy_fields(destination.via)
        return make_request(method, scheme, authority, path, b"HTTP/1.1", fields)
    return make_request(method, b"", b"", path, b"HTTP/1.1", fields)


def _harmless_if_unread(request: Request, ahead: list[Part]) -> bool:
    """A careless origin takes a body that it did not read for the next request, which nobody judged.

    One line of JSON can be no request, nor the start of one. After any other body the connection ends.
    """
    if END not in ahead:
        return False
    if not has_body(ahead):
        return True
    body = b"".join(part for part in ahead if isinstance(part, bytes))
    framed_by_length = declared_length(request.headers.fields) is not None
    bracketed = body.startswith((b"{", b"[")) and body.endswith((b"}", b"]"))
    return framed_by_length and bracketed and b"\n" not in body and b"\r" not in body


def has_body(ahead: list[Part]) -> bool:
    return ahead not in ([END], [b"", END])
