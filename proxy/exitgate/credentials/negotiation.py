"""Asking an origin only for codings that the gate can undo, since it must read a response to mask it."""

from exitgate.credentials.codings import DECODERS
from exitgate.credentials.fields import Fields, values_of

_GRPC = b"grpc-accept-encoding"
_PER_MESSAGE = (_GRPC, b"connect-accept-encoding")


def narrow(fields: Fields) -> list[tuple[bytes, bytes]]:
    # A range of a compressed body cannot be decoded by itself.
    plain = (*_PER_MESSAGE, b"accept-encoding") if values_of(fields, b"range") else _PER_MESSAGE
    narrowed = [
        (name, b"identity" if name.lower() in plain else _narrow_field(name.lower(), value))
        for name, value in fields
    ]
    grpc = any(value.lower().startswith(b"application/grpc") for value in values_of(fields, b"content-type"))
    if grpc and not values_of(fields, _GRPC):
        narrowed.append((_GRPC, b"identity"))
    return narrowed


def _narrow_field(name: bytes, value: bytes) -> bytes:
    if name != b"accept-encoding":
        return value
    offers = [offer for offer in value.split(b",") if _decodable(offer.partition(b";")[0].strip().lower())]
    return b",".join(offers).strip() or b"identity"


def _decodable(coding: bytes) -> bool:
    return coding in DECODERS or coding == b"identity"
