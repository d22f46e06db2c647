"""Undoing JSON's escapes and percent escapes, with the way back to the bytes that were sent.

An escape may itself be escaped, as in JSON inside a JSON string. It is undone in one step all the same.
"""

import re
from bisect import bisect_left, bisect_right

type Span = tuple[int, int]

# A quote belongs to an escape only after an odd number of backslashes. Otherwise it ends a string.
_ESCAPE = re.compile(
    rb'\\(?:\\\\){0,4}"|\\\\{0,7}(?:u(?P<code>[0-9A-Fa-f]{4})|(?P<letter>[nrtbf/]))?'
    rb"|%(?:25){0,2}(?P<byte>[0-9A-Fa-f]{2})"
)
_LETTERS = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f", b"/": b"/"}


class Unescaped:
    def __init__(self, sent: bytes) -> None:
        # Where each escape starts and ends: in what was sent, and in `text`.
        self._sent_starts, self._sent_ends = [0], [0]
        self._starts, self._ends = [0], [0]
        self.text = _ESCAPE.sub(self._undo, sent)

    def _undo(self, escape: re.Match[bytes]) -> bytes:
        meaning = _meaning(escape)
        start = self._ends[-1] + escape.start() - self._sent_ends[-1]
        self._sent_starts.append(escape.start())
        self._sent_ends.append(escape.end())
        self._starts.append(start)
        self._ends.append(start + len(meaning))
        return meaning

    def as_sent(self, start: int, end: int) -> Span:
        """Where a part of `text` is in what was sent."""
        start, end = _widened(start, end, self._starts, self._ends)
        return self._sent_offset(start), self._sent_offset(end)

    def whole_escapes(self, start: int, end: int) -> Span:
        """A part of what was sent, widened so that it cuts no escape in two."""
        return _widened(start, end, self._sent_starts, self._sent_ends)

    def _sent_offset(self, offset: int) -> int:
        before = bisect_right(self._ends, offset) - 1
        return self._sent_ends[before] + offset - self._ends[before]


def _meaning(escape: re.Match[bytes]) -> bytes:
    if escape["letter"]:
        return _LETTERS[escape["letter"]]
    if escape["byte"]:
        return bytes([int(escape["byte"], 16)])
    if escape["code"]:
        return chr(int(escape["code"], 16)).encode(errors="replace")
    return escape[0][-1:]


def _widened(start: int, end: int, starts: list[int], ends: list[int]) -> Span:
    first = bisect_right(starts, start) - 1
    last = bisect_left(starts, end) - 1
    return starts[first] if start < ends[first] else start, max(end, ends[last])
