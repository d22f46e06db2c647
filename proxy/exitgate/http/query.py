"""Reading queries and URL-encoded forms, without changing a byte of them."""

import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from exitgate.limits import QUERY_KEYS

_PAIR = {ends: re.compile(rb"(?=[^%b])([^=%b]*)=?([^%b]*)" % (ends, ends, ends)) for ends in (b"&", b"&;")}


def pairs(form: bytes, separators: bytes = b"&") -> Iterator[tuple[bytes, int, int]]:
    """Each key as it was sent, and where its value begins and ends."""
    for found in _PAIR[separators].finditer(form):
        yield found[1], *found.span(2)


def unescape(text: bytes) -> bytes:
    text = text.replace(b"+", b" ")
    return unquote_to_bytes(text) if text.count(b"%") else text


def query_pairs(query: str, separators: str = "&;") -> Iterator[tuple[str, str]]:
    """Each key, decoded, and its value as sent. Some origins split at `;` too. `query` is in Latin-1."""
    form = query.encode("latin-1", "replace")
    for key, start, end in pairs(form, separators.encode()) if form else ():
        yield unescape(key).decode(errors="replace"), query[start:end]


def has_too_many_keys(query: str) -> bool:
    return query.count("&") + query.count(";") >= QUERY_KEYS
