"""Asking an origin only for codings that the gate can undo, since it must read a response to mask it."""

from functools import lru_cache

from exitgate.http.codings import DECODERS
from exitgate.http.fields import Fields, cgi_name, cgi_values, values

_GRPC = b"grpc-accept-encoding"
_PER_MESSAGE = (_GRPC, b"connect-accept-encoding")


def limit_encodings(fields: Fields) -> list[tuple[bytes, bytes]]:
    names = [cgi_name(name) for name, _ in fields]
    # A range of a compressed body cannot be decoded by itself.
    ranged = b"range" in names
    narrowed = list(fields)
    for at, name in enumerate(names):
        if name in _PER_MESSAGE or name == b"accept-encoding":
            spelt, value = fields[at]
            narrowed[at] = spelt, b"identity" if ranged or name in _PER_MESSAGE else _narrow(value)
    if ranged and not values(fields, b"accept-encoding"):
        narrowed.append((b"Accept-Encoding", b"identity"))
    if b"content-type" in names and _is_grpc(fields) and not values(fields, _GRPC):
        narrowed.append((_GRPC, b"identity"))
    return narrowed


def _is_grpc(fields: Fields) -> bool:
    return any(value.lower().startswith(b"application/grpc") for value in values(fields, b"content-type"))


@lru_cache(maxsize=16)  # A tool sends the same with every request.
def _narrow(value: bytes) -> bytes:
    offers = [offer for offer in value.split(b",") if _decodable(offer.partition(b";")[0].strip().lower())]
    # The client gets the decoded body either way, and a window for br or zstd takes up to 16 MiB.
    light = [offer for offer in offers if not offer.strip().lower().startswith((b"br", b"zstd"))]
    if any(offer.strip().lower() in (b"gzip", b"deflate") for offer in light):
        offers = light
    return b",".join(offers).strip() or b"identity"


def was_asked_for(content_encoding: bytes, sent: Fields) -> bool:
    """Whether a client's head could have led an origin to compress its answer so. In doubt, it could."""
    offered = b",".join(cgi_values(sent, b"accept-encoding")).lower()
    return b"*" in offered or any(name in offered and name in content_encoding.lower() for name in DECODERS)


def _decodable(coding: bytes) -> bool:
    return coding in DECODERS or coding == b"identity"
