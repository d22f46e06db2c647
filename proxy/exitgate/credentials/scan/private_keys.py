"""Finding the body of a private key in PEM form, whatever a tool has put before and after its lines."""

import re
from collections.abc import Iterator

HEADER = "PRIVATE[ +]KEY(?:[ +]BLOCK)?-----"
"""The end of the first line, and of the last. A form has `+` for a space."""
BODY_HINT = r".{0,900}[A-Za-z0-9+/%\\]{40}"
"""What follows the header of a key with a body, however it is escaped."""
_BEGIN = re.compile(f"-----BEGIN[ +][A-Z0-9 +]{{0,24}}{HEADER}".encode())
_FULL_LINE = re.compile(rb"[A-Za-z0-9+/]{40,}={0,2}")
_WORD = re.compile(rb"[A-Za-z0-9+/=]*[A-Za-z0-9/=]")
_CUT_LINE = re.compile(
    rb'\r?\n *(?:(?:\S{0,80}[:-])?[0-9]{1,7}[^\w\n"]{1,4}|[-#>*] ?)?([A-Za-z0-9+/=]+)(?![^\r\n".\xe2])'
)
"""A file's name and a line's number, or a mark; then base64, up to the end or an ellipsis."""
_FIRST_GAP = 300
"""Room for headers, such as an encrypted key's."""
_GAP = 120
"""Room for a file's name and a line's number."""
_IDENTIFYING = 256
"""So many characters tell keys apart, and a key that is cut short after them keeps its fingerprint."""


def private_keys(text: bytes, *, by_line: bool) -> Iterator[tuple[int, int, bytes]]:
    """The start and the end of each body, and what identifies the key."""
    for header in _BEGIN.finditer(text):
        limit = text.find(b"-----", header.end())
        limit = len(text) if limit < 0 else limit
        lines = _full_lines(text, header.end(), limit)
        # A diff puts `+` before each line, and that cannot be told from the key's own.
        value = b"".join(text[start:end] for start, end in lines).replace(b"+", b"")[:_IDENTIFYING]
        if value in (value.lower(), value.upper()):  # There is no body, or a stand-in for one.
            continue
        lines += _last_lines(text, lines[-1][1], limit)
        body = lines[0][0], lines[-1][1]
        # Lines that are strings of their own are overwritten one by one, so that the quotes stay.
        for start, end in lines if by_line or text.find(b'"', *body) >= 0 else [body]:
            yield start, end, value


def _full_lines(text: bytes, position: int, limit: int) -> list[tuple[int, int]]:
    lines: list[tuple[int, int]] = []
    for line in _FULL_LINE.finditer(text, position, limit):
        if line.start() - position > (_GAP if lines else _FIRST_GAP):
            break
        lines.append(line.span())
        position = line.end()
    return lines


def _last_lines(text: bytes, position: int, limit: int) -> list[tuple[int, int]]:
    """What is left of the body after its full lines."""
    if limit - position > 2 * _GAP or not text.startswith((b"-----END", b"------END"), limit):
        cut = _CUT_LINE.match(text, position, position + _GAP)
        return [cut.span(1)] if cut else []
    line_break = text.rfind(b"\n", position, limit)
    words = _WORD.finditer(text, position, limit if line_break < 0 else line_break)
    return [word.span() for word in words][-1:]
