"""Overwriting secrets in what an origin sends.

Lengths never change, and the output is the same however the input is cut.
What a stream holds back depends on the data alone, up to a bound that has two steps: were it to hold back
only what might begin a secret, the timing of an echo would spell the secret out.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from exitgate.credentials.finder import SubstringIndex
from exitgate.credentials.mask.forms import Form, Span, forms_of, hex_form, longest_form
from exitgate.credentials.sources import MAX_BYTES, Secret
from exitgate.http.codings import Undecodable

REMEMBERED_VALUES = 32
_FEW_SECRETS = 16
"""Up to here, a search for each is quicker than an index."""
_USUAL_BYTES = 512
_USUAL_LINE = 128
_CONTROLS_TO_ZERO = bytes(byte >= 0x20 and byte != 0x7F for byte in range(256))


class NamedForm(NamedTuple):
    secret: str
    value: Secret
    form: Form


class ValueHistory:
    """The values that one secret has had. Maskers share it, and so see every rotation at once."""

    def __init__(self) -> None:
        self.forms: tuple[Form, ...] = ()
        self.hold = 0
        self._values: dict[bytes, list[Form]] = {}

    def add(self, secret: Secret, *, in_hex: bool = False) -> None:
        value = secret.reveal()
        self._values[value] = self._values.pop(value, []) or [
            *forms_of(value),
            *([hex_form(value)] if in_hex else []),
        ]
        if len(self._values) > REMEMBERED_VALUES:
            del self._values[next(iter(self._values))]
        self.forms = tuple(form for forms in self._values.values() for form in forms)
        self.hold = max(self.hold, longest_form(_USUAL_BYTES if len(value) <= _USUAL_BYTES else MAX_BYTES))

    def named_forms(self, name: str) -> list[NamedForm]:
        return [
            NamedForm(name, Secret(value), form) for value, forms in self._values.items() for form in forms
        ]


class Masker:
    def __init__(self, histories: Sequence[ValueHistory], base: "Masker | None" = None) -> None:
        """It also masks all that `base` does."""
        self._histories = histories
        self._base = base
        self._indexed: list[tuple[Form, ...]] = []
        self._index: SubstringIndex[Form] | None = None

    def mask(self, data: bytes) -> tuple[bytes, int]:
        """The data with `*` over every secret, and the number of places. Places that overlap are one."""
        spans = self.spans(data)
        if not spans:
            return data, 0
        places = _merge(spans)
        return _overwrite(data, places), len(places)

    def stream(self) -> "MaskStream":
        return MaskStream(self)

    def spans(self, data: bytes) -> list[Span]:
        spans = [span for form in self._anchored_in(data) for span in form.spans(data)]
        return spans + self._base.spans(data) if self._base else spans

    def _anchored_in(self, data: bytes) -> list[Form]:
        current = [history.forms for history in self._histories]
        if len(current) <= _FEW_SECRETS:
            return [form for forms in current for form in forms if form.anchor in data]
        if self._index is None or current != self._indexed:
            self._index = SubstringIndex((form.anchor, form) for forms in current for form in forms)
            self._indexed = current
        return self._index.within(data)

    def _hold(self) -> int:
        return max([self._base._hold() if self._base else 0, *[history.hold for history in self._histories]])

    def held(self, data: bytes) -> int:
        """The length of the final run of printable bytes, up to the bound."""
        if not data or not _CONTROLS_TO_ZERO[data[-1]]:  # As after every line, and so every event.
            return 0
        bound = self._hold()
        run = _printable_run(data, min(bound, _USUAL_LINE))
        return run if run < _USUAL_LINE else _printable_run(data, bound)


class MaskStream:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        # The tail stays as it came, so that a later match can overlap an earlier one.
        self._tail = b""
        self._places: list[Span] = []
        self._released_places = 0

    @property
    def count(self) -> int:
        return self._released_places + len(self._places)

    def feed(self, chunk: bytes) -> bytes:
        self._tail += chunk
        if spans := self._masker.spans(self._tail):
            self._places = _merge(self._places + spans)
        return self._release(len(self._tail) - self._masker.held(self._tail))

    def flush(self) -> bytes:
        """Ends a body or a message. The stream can then take the next."""
        return self._release(len(self._tail))

    def _release(self, length: int) -> bytes:
        released, self._tail = self._tail[:length], self._tail[length:]
        places = self._places
        if not places:
            return released
        self._places = [(max(0, start - length), end - length) for start, end in places if end > length]
        self._released_places += len(places) - len(self._places)
        return _overwrite(released, places)


def _printable_run(data: bytes, bound: int) -> int:
    window = data[max(0, len(data) - bound) :]
    return len(window) - 1 - window.translate(_CONTROLS_TO_ZERO).rfind(0)


def _merge(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _overwrite(data: bytes, places: Iterable[Span]) -> bytes:
    masked = bytearray(data)
    for start, end in places:
        masked[start:end] = b"*" * (min(end, len(data)) - start)
    return bytes(masked)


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
