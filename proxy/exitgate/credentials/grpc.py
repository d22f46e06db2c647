"""Masking a gRPC body, whose messages must each arrive whole and at once.

A message is a flag byte, a four-byte length and a payload. The framing says only when to release: all
bytes are masked, or a secret could pass for a length.
"""

from exitgate.credentials.codings import Undecodable
from exitgate.credentials.mask import Masker

_PREFIX_BYTES = 5
_COMPRESSED = 0x01
_WEB_TRAILERS = 0x80


class GrpcMaskStream:
    def __init__(self, masker: Masker) -> None:
        self._bytes = masker.stream()
        self._prefix = b""
        self._remaining = 0

    @property
    def count(self) -> int:
        return self._bytes.count

    def feed(self, chunk: bytes) -> bytes:
        released = []
        position = 0
        while position < len(chunk):
            piece = chunk[position : position + (self._remaining or _PREFIX_BYTES - len(self._prefix))]
            position += len(piece)
            released.append(self._feed_payload(piece) if self._remaining else self._feed_prefix(piece))
        return b"".join(released)

    def flush(self) -> bytes:
        self._prefix, self._remaining = b"", 0
        return self._bytes.flush()

    def _feed_prefix(self, piece: bytes) -> bytes:
        self._prefix += piece
        flags = self._prefix[0] & ~_WEB_TRAILERS
        if flags == _COMPRESSED:
            raise Undecodable("The origin sent a compressed gRPC message, which cannot be masked.")
        if flags:
            raise Undecodable("The origin's body is not made of binary gRPC messages.")
        if len(self._prefix) < _PREFIX_BYTES:
            return self._bytes.feed(piece)
        self._prefix, self._remaining = b"", int.from_bytes(self._prefix[1:]) + len(piece)
        return self._feed_payload(piece)

    def _feed_payload(self, piece: bytes) -> bytes:
        self._remaining -= len(piece)
        released = self._bytes.feed(piece)
        return released if self._remaining else released + self._bytes.flush()
