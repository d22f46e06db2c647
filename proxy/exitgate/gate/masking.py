"""What is done to an origin's answer on its way to the sandbox."""

import re
from collections.abc import Iterable, Iterator

from exitgate.credentials.codings import Decoder, Undecodable, decoder
from exitgate.credentials.grpc import GrpcMaskStream
from exitgate.credentials.mask import Masker, MaskStream
from exitgate.engine.hooks import Headers, Response
from exitgate.engine.messages import Fields, values, without
from exitgate.reasons import Reason, Refusal

# An origin must not pass for the gate, nor send the client to a port or protocol that was never judged.
_NEVER = frozenset((b"x-exitgate-reason", b"x-exitgate-request-id", b"alt-svc"))
_COOKIES = frozenset((b"set-cookie", b"set-cookie2"))
_OF_THE_CODING = frozenset(
    b"content-encoding content-length content-md5 content-digest repr-digest x-amz-crc32 x-amz-checksum-crc32"
    b" x-amz-checksum-crc32c x-amz-checksum-crc64nvme x-amz-checksum-sha1 x-amz-checksum-sha256".split()
)
_GRPC = re.compile(rb"application/grpc(-web)?($|[+;])", re.IGNORECASE)


class Untouched:
    """For a host that has no secret."""

    count = 0

    def head(self, response: Response) -> None:
        response.headers.fields = tuple(without(response.headers.fields, _NEVER))

    def data(self, chunk: bytes) -> Iterable[bytes]:
        return (chunk,)

    def end(self) -> bytes:
        return b""

    def trailers(self, trailers: Headers) -> Headers:
        return Headers(without(trailers.fields, _NEVER))

    def message(self, payload: bytes) -> bytes:
        return payload


class Masking:
    def __init__(self, masker: Masker, *, drops_cookies: bool) -> None:
        self._masker = masker
        self._dropped = _NEVER | _COOKIES if drops_cookies else _NEVER
        self._decoder: Decoder | None = None
        self._body: MaskStream | GrpcMaskStream = masker.stream()
        self._count = 0

    @property
    def count(self) -> int:
        return self._count + self._body.count

    def head(self, response: Response) -> None:
        fields: Fields = response.headers.fields
        if response.status_code >= 200:
            try:
                self._decoder = decoder(b",".join(values(fields, b"content-encoding")))
            except Undecodable as error:
                raise _unmaskable(error) from None
            if self._decoder:
                fields = without(fields, _OF_THE_CODING)
            if _GRPC.match(b",".join(values(fields, b"content-type"))):
                self._body = GrpcMaskStream(self._masker)
        response.data.reason = self.message(response.data.reason)
        response.headers.fields = self._fields(fields)

    def data(self, chunk: bytes) -> Iterator[bytes]:
        try:
            for piece in self._decoder.feed(chunk) if self._decoder else (chunk,):
                yield self._body.feed(piece)
        except Undecodable as error:
            raise _unmaskable(error) from None

    def end(self) -> bytes:
        try:
            if self._decoder:
                self._decoder.finish()
        except Undecodable as error:
            raise _unmaskable(error) from None
        return self._body.flush()

    def trailers(self, trailers: Headers) -> Headers:
        return Headers(self._fields(trailers.fields))

    def message(self, payload: bytes) -> bytes:
        masked, places = self._masker.mask(payload)
        self._count += places
        return masked

    def _fields(self, fields: Fields) -> tuple[tuple[bytes, bytes], ...]:
        """Masked in one pass. The engine has checked that no field holds a line break."""
        kept = without(fields, self._dropped)
        texts = self.message(b"\n".join(text for field in kept for text in field)).split(b"\n")
        return tuple(zip(texts[::2], texts[1::2], strict=True)) if kept else ()


def _unmaskable(error: Undecodable) -> Refusal:
    return Refusal(Reason.UPSTREAM_ERROR, str(error))
