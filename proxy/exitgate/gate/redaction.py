"""What takes a found key's place under `scan: redact`. Pure.

It has the key's length, so no framing changes, and depends on nothing else, so a model's prompt cache
still hits when a conversation is sent again.
"""

import re
from collections.abc import Iterable

type Span = tuple[int, int]

_MARKS = (b"REDACTED-BY-EXITGATE", b"REDACTED", b"")
_UNFINISHED = rb"\\(?:u[0-9a-fA-F]{0,3})?\Z"
_UNFINISHED_ESCAPE = re.compile(_UNFINISHED)
_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{0,4}|.)?", re.DOTALL)
_QUOTE_OR_RUN = re.compile(rb'"|(?:[^"\\]++|(?!%b)\\.)++' % _UNFINISHED, re.DOTALL)
_BETWEEN_STRINGS = re.compile(rb"[\s\[\]{}:,0-9.E+truefalsn-]+")
"""Punctuation, numbers, and any part of true, false and null."""
_NINES = bytes.maketrans(b"0123456789", b"9" * 10)


def mark(size: int) -> bytes:
    """It needs no escaping in a URL, a header, a form or JSON."""
    return next(text for text in _MARKS if len(text) <= size).ljust(size, b"*")


def overwrite(data: bytes, spans: Iterable[Span]) -> bytes:
    changed = bytearray(data)
    for start, end in _joined(data, spans):
        changed[start:end] = mark(end - start)
    return bytes(changed)


def _joined(data: bytes, spans: Iterable[Span]) -> list[Span]:
    """In order, with none overlapping, and none that cuts a character of UTF-8 in two."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        start = _next_character(data, start)
        end = _next_character(data, end) if data[end - 1] >= 0x80 else end
        if start >= end:
            continue
        if joined and start < joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _next_character(data: bytes, position: int) -> int:
    last = min(position + 3, len(data))
    return next((at for at in range(position, last) if data[at] & 0xC0 != 0x80), last)


class BodyRedactor:
    """Takes a body's pieces in order. If it starts as JSON does, quotes and escapes are kept whole."""

    def __init__(self) -> None:
        self._is_json: bool | None = None
        self._in_string = False
        self._escape = b""
        """The start of an escape, if the text so far ends inside one."""

    def overwrite(self, piece: bytes, spans: list[Span]) -> bytes:
        if self._is_json is None and (text := piece.lstrip()):
            self._is_json = text.startswith((b"{", b"[", b'"'))
        if not self._is_json:
            return overwrite(piece, spans) if spans else piece
        parts, position = [], 0
        for start, end in _joined(piece, spans):
            parts += [self._keep(piece[position:start]), self._replace(piece[start:end])]
            position = end
        return b"".join([*parts, self._keep(piece[position:])])

    def _keep(self, text: bytes) -> bytes:
        plain = (self._escape + text).replace(b"\\\\", b"__")
        self._in_string ^= (plain.count(b'"') - plain.count(b'\\"')) % 2 == 1
        unfinished = _UNFINISHED_ESCAPE.search(plain[-5:])
        self._escape = unfinished[0] if unfinished else b""
        return text

    def _replace(self, key: bytes) -> bytes:
        """A pattern may match more than the inside of one string."""
        begun = _ESCAPE.match(self._escape + key) if self._escape else None
        position = begun.end() - len(self._escape) if begun else 0
        parts = [self._keep(key[:position])]
        while found := _QUOTE_OR_RUN.match(key, position):
            text, position = found[0], found.end()
            if text == b'"':
                parts.append(self._keep(text))
            elif not self._in_string and _BETWEEN_STRINGS.fullmatch(text):
                parts.append(text.translate(_NINES))
            else:
                parts.append(mark(len(text)))
        return b"".join([*parts, self._keep(key[position:])])
