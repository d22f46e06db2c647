"""The JSON objects in a body that comes in pieces, in bounded memory however long an object is.

A long object is pruned as it passes: long strings are emptied, and an object or array becomes null unless its
key is one to keep. What is malformed is passed over. Where the pieces are cut makes no difference.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from exitgate.http.json_body import Json

_OBJECT_BYTES = 64 * 1024
"""The most that is held of one object, before pruning or after."""
_STRING_BYTES = 256
_DECODER = json.JSONDecoder()
_IN_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_UP_TO_MARK = re.compile(rb'[^"{}\[\]]*+')
_UP_TO_BRACKET = re.compile(rb'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)


class Found(NamedTuple):
    value: dict[str, Json]
    pruned_bytes: int


def _parse(text: bytes | bytearray, size: int) -> Iterator[Found]:
    try:
        value, _ = _DECODER.raw_decode(text.decode(errors="replace").lstrip())
    except (ValueError, RecursionError):
        return
    if isinstance(value, dict):
        yield Found(value, size - len(text))


class JsonObjects:
    """Of a body that is one object, or an array of them."""

    def __init__(self, keep: frozenset[bytes]) -> None:
        self._keep = keep
        self._kept = bytearray()
        self._size = 0
        """Of the present object so far, unpruned."""
        self._depth = 0
        self._pruned_at = 0
        """The depth of the value that is being left out, or 0."""
        self._string: bytes | None = None
        """The start of the string that is open."""
        self._key = b""
        """The last string, while it may be the next value's key."""
        self._backslash = b""
        """One that ended a piece, and belongs with the next byte."""

    def feed(self, piece: bytes) -> Iterator[Found]:
        piece, self._backslash = self._backslash + piece, b""
        at = 0
        while at < len(piece):
            if not self._depth:
                at = piece.find(b"{", at)
                if at < 0:
                    return
            end = self._read_structure(piece, at) if self._string is None else self._read_string(piece, at)
            self._size += end - at - len(self._backslash)
            at = end
            if not self._depth:
                if len(self._kept) <= _OBJECT_BYTES:
                    yield from _parse(self._kept, self._size)
                self._kept, self._size, self._key = bytearray(), 0, b""

    def _read_string(self, piece: bytes, at: int) -> int:
        assert self._string is not None
        end = _end_of(_IN_STRING, piece, at)
        self._string = (self._string + piece[at:end])[: _STRING_BYTES + 1]
        if piece[end : end + 1] != b'"':
            self._backslash = piece[end:]
            return len(piece)
        self._key = self._string if len(self._string) <= _STRING_BYTES else b""
        self._string = None
        self._add(b'"%s"' % self._key)
        return end + 1

    def _read_structure(self, piece: bytes, at: int) -> int:
        end = _end_of(_UP_TO_BRACKET if self._pruned_at else _UP_TO_MARK, piece, at)
        self._add(piece[at:end])
        mark = piece[end : end + 1]
        if mark == b'"':
            self._string = b""
        elif mark in (b"{", b"["):
            self._open(mark)
        elif mark:
            self._add(mark)
            if self._depth == self._pruned_at:
                self._pruned_at = 0
            self._depth -= 1
        return end + len(mark)

    def _open(self, mark: bytes) -> None:
        self._depth += 1
        if self._pruned_at:
            return
        if self._kept[-_STRING_BYTES:].rstrip().endswith(b":") and self._key not in self._keep:
            self._add(b"null")
            self._pruned_at = self._depth
        else:
            self._add(mark)

    def _add(self, text: bytes) -> None:
        if not self._pruned_at and len(self._kept) <= _OBJECT_BYTES:
            self._kept += text


def _end_of(pattern: re.Pattern[bytes], piece: bytes, at: int) -> int:
    match = pattern.match(piece, at)
    assert match
    return match.end()


class EventObjects:
    """Of server-sent events. Only a long one is pruned, since parsing a short one whole is quicker."""

    def __init__(self, keep: frozenset[bytes]) -> None:
        self._keep = keep
        self._line = b""
        """The first bytes of the present line, which say whether it is data."""
        self._after_return = False
        self._data = bytearray()
        self._long: JsonObjects | None = None

    def feed(self, piece: bytes) -> Iterator[Found]:
        if self._after_return:
            piece = piece.removeprefix(b"\n")
        self._after_return = piece.endswith(b"\r")
        for part in piece.splitlines(keepends=True):
            if part == b"\n" and not self._line:  # The usual blank line, for speed.
                yield from self.end_event()
                continue
            text = part.rstrip(b"\r\n")
            missing = len(b"data:") - len(self._line)
            self._line += text[:missing]
            if self._line == b"data:":
                self._data += text[missing:]
                if self._long or len(self._data) > _OBJECT_BYTES:
                    self._long = self._long or JsonObjects(self._keep)
                    yield from self._long.feed(bytes(self._data))
                    self._data.clear()
            if len(text) < len(part):
                if not self._line:
                    yield from self.end_event()
                self._line = b""

    def end_event(self) -> Iterator[Found]:
        data, self._data, self._long = self._data, bytearray(), None
        return _parse(data, len(data))
