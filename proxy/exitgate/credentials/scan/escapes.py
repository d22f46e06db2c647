"""Undoing JSON's escapes and percent escapes, with the way back to the bytes that were sent.

An escape may itself be escaped, as in JSON inside a JSON string. It is undone in one step all the same.
"""

import re
from bisect import bisect_left, bisect_right
from functools import lru_cache
from itertools import accumulate

type Span = tuple[int, int]

# A quote belongs to an escape only after an odd number of backslashes. Otherwise it ends a string.
_ESCAPE = re.compile(rb'(\\(?:\\\\){0,4}"|\\\\{0,7}(?:u[0-9A-Fa-f]{4}|[nrtbf/])?|%(?:25){0,2}[0-9A-Fa-f]{2})')
_LETTERS = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f"}


class Unescaped:
    def __init__(self, sent: bytes) -> None:
        # Plain text and escapes take turns, so the pieces with odd numbers are the escapes.
        pieces = _ESCAPE.split(sent)
        self._sent_starts = [0, *accumulate(map(len, pieces))]
        pieces[1::2] = map(_meaning, pieces[1::2])
        self._starts = [0, *accumulate(map(len, pieces))]
        self.text = b"".join(pieces)

    def as_sent(self, start: int, end: int) -> Span:
        """Where a part of `text` is in what was sent."""
        return self._span(start, end, self._starts)

    def whole_escapes(self, start: int, end: int) -> Span:
        """A part of what was sent, widened so that it cuts no escape in two."""
        return self._span(start, end, self._sent_starts)

    def _span(self, start: int, end: int, starts: list[int]) -> Span:
        first, last = bisect_right(starts, start) - 1, bisect_left(starts, end) - 1
        sent = self._sent_starts
        return (
            sent[first] if first % 2 else sent[first] + start - starts[first],
            sent[last + 1] if last % 2 else sent[last] + end - starts[last],
        )


@lru_cache(maxsize=1024)
def _meaning(escape: bytes) -> bytes:
    if escape.startswith(b"%"):
        return bytes([int(escape[-2:], 16)])
    if b"u" in escape:
        return chr(int(escape[-4:], 16)).encode(errors="replace")
    return _LETTERS.get(escape[-1:], escape[-1:])
