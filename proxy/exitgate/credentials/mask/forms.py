"""The ways in which an origin may write a secret back.

Encoders disagree on which signs they escape, so each sign may be written in any of its ways, independently.
None escapes an ASCII letter or digit: a form's longest run of those is its anchor, and the slow pattern
runs only on data in which a plain search has found that.

No form holds a control byte, and none is longer than `longest_form` of the value's length.
"""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

type Span = tuple[int, int]

JOB_TOKEN_PREFIX = "exitgate_job_"
_PLUS = r"[+\-]|%2[Bb]|\\u002[Bb]"
_SLASH = r"[/_]|%2[Ff]|\\/|\\u002[Ff]"
_BASE64_SIGNS = {"+": _PLUS, "/": _SLASH}
# At either end, a base64 character may hold a few bits of the secret and a few of its neighbour.
_BASE64_EDGE = rf"(?:[A-Za-z0-9]|{_PLUS}|{_SLASH})?"
_SHORT_ESCAPES = {'"': r'\\"', "/": r"\\/", " ": r"\+"}


def longest_form(length: int) -> int:
    """Base64 makes four characters of three bytes, and JSON at most six bytes of each of those."""
    return 8 * length + 16


class Form:
    def __init__(self, text: str, signs: Mapping[str, str], before: str = "", after: str = "") -> None:
        self._runs = re.findall(rb"[A-Za-z0-9]+", text.encode())
        self.anchor = max(self._runs, key=len, default=b"")
        self._text = text
        self._signs = signs
        self._edges = before, after

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        before, after = self._edges
        units = (
            char if char.isascii() and char.isalnum() else f"(?:{self._signs.get(char) or _spellings(char)})"
            for char in self._text
        )
        return re.compile((before + "".join(units) + after).encode())

    def spans(self, data: bytes) -> Iterator[Span]:
        """Overlapping ones too."""
        if not all(run in data for run in self._runs):  # The anchor may be a common word.
            return
        position = 0
        while found := self._pattern.search(data, position):
            yield found.span()
            position = found.start() + 1


def forms_of(value: bytes) -> list[Form]:
    return [*_text_forms(value.decode()), *(_base64_form(value, offset) for offset in range(3))]


def job_token_forms() -> list[Form]:
    """Those of every job's token, and of its beginning: a prefix, then 64 hex digits."""
    prefix = JOB_TOKEN_PREFIX.encode()
    encoded = (_base64_form(prefix, offset, after="[A-Za-z0-9]{22,87}") for offset in range(3))
    return [Form(JOB_TOKEN_PREFIX, {}, after="[0-9a-f]{17,64}"), *encoded]


def hex_form(value: bytes) -> Form:
    """As S3 quotes the bytes of a request whose signature it rejects."""
    form = Form(text := value.hex(" "), {" ": " "})
    form.anchor = text.encode()
    return form


def _text_forms(text: str) -> Iterator[Form]:
    # These two signs begin their own escapes. One pattern for both ways would backtrack without bound.
    percents = ["%", r"%25|\\u0025"] if "%" in text else [""]
    backslashes = [r"\\", r"\\\\|%5[Cc]|\\u005[Cc]"] if "\\" in text else [""]
    for percent in percents:
        for backslash in backslashes:
            yield Form(text, {"%": percent, "\\": backslash})


def _base64_form(value: bytes, offset: int, after: str = "") -> Form:
    first, shares_first = divmod(8 * offset, 6)
    last, shares_last = divmod(8 * (offset + len(value)), 6)
    text = base64.b64encode(bytes(offset) + value).decode()[first + bool(shares_first) : last]
    after = after or _BASE64_EDGE * bool(shares_last)
    return Form(text, _BASE64_SIGNS, _BASE64_EDGE * bool(shares_first), after)


def _spellings(char: str) -> str:
    raw = char.encode()
    percent = "(?i:" + "".join(f"%{byte:02x}" for byte in raw) + ")"
    if char.isascii():
        ways = [re.escape(char), percent, rf"\\u(?i:{ord(char):04x})", _SHORT_ESCAPES.get(char)]
        return "|".join(filter(None, ways))
    # Many servers read a header's bytes as Latin-1, and echo those characters.
    readings = (raw.decode("latin-1"), char)
    escaped = (f"(?i:{re.escape(json.dumps(reading)[1:-1])})" for reading in readings)
    return "|".join([*readings, *escaped, percent])
