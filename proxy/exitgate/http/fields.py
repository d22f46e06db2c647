"""Reading and filtering a message's header fields, without changing a byte of them."""

import base64
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

type Fields = Sequence[tuple[bytes, bytes]]
type BodyKind = Literal["json", "form", "multipart", "untyped", "other"]

_BASIC = re.compile(rb"(\s*basic\s+)([A-Za-z0-9+/_-]+)={0,2}\s*", re.IGNORECASE)
_PLAIN_CHARSET = re.compile(rb'charset\s*=\s*"?(?:utf-?8|us-ascii|iso-8859-1)"?\s*(?:;|$)')
_BODY_KINDS: dict[bytes, BodyKind] = {
    b"application/json": "json",
    b"text/json": "json",
    b"application/x-www-form-urlencoded": "form",
    b"multipart/form-data": "multipart",
    b"text/plain": "untyped",
    b"": "untyped",
}
TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_LEADING_ZEROS = re.compile(rb"\A0+(?=[0-9])")
_AS_CGI = bytes(range(256)).lower().replace(b"_", b"-")
_LINE_BREAK = re.compile(rb"[\0\r\n]")

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate"
    b" te transfer-encoding upgrade http2-settings expect".split()
)


@lru_cache(maxsize=4)
def _lower_names(fields: tuple[tuple[bytes, bytes], ...]) -> list[bytes]:
    """A head is asked for many names in a row."""
    return [name.lower() for name, _ in fields]


def values(fields: Fields, name: bytes) -> list[bytes]:
    names = _lower_names(tuple(fields))
    count = names.count(name)
    if count > 1:
        return [value for key, value in fields if key.lower() == name]
    return [fields[names.index(name)][1]] if count else []


def cgi_name(name: bytes) -> bytes:
    """CGI and its heirs read `_` in a header's name as `-`."""
    return name.translate(_AS_CGI)


def cgi_values(fields: Fields, name: bytes) -> list[bytes]:
    """With those of the fields that only some origins take for `name`."""
    return [value for key, value in fields if key.translate(_AS_CGI) == name]


def tokens(fields: Fields, name: bytes) -> list[bytes]:
    """The members of a comma-separated field, in lower case."""
    return [token.strip().lower() for value in values(fields, name) for token in value.split(b",")]


def without(fields: Fields, names: Iterable[bytes]) -> list[tuple[bytes, bytes]]:
    return [field for field in fields if field[0].lower() not in names]


def end_to_end(fields: Fields) -> list[tuple[bytes, bytes]]:
    """What `Connection` names is left in, or a peer could take out a field that the verdict rested on."""
    return without(fields, _HOP_BY_HOP)


def has_sound_length(fields: Fields) -> bool:
    lengths = values(fields, b"content-length")
    return not lengths or (len(lengths) == 1 and lengths[0].isdigit() and len(lengths[0]) < 19)


def with_plain_length(fields: Fields) -> Fields:
    """Without the zeros that may lead a Content-Length, since some peers would read it as octal."""
    if not any(length.startswith(b"0") for length in values(fields, b"content-length")):
        return [(name, value) for name, value in fields]  # hpack's own pairs cannot be pickled for a parser.
    return [
        (name, _LEADING_ZEROS.sub(b"", value) if name.lower() == b"content-length" else value)
        for name, value in fields
    ]


def declared_length(fields: Fields) -> int | None:
    """For fields whose framing has been checked."""
    lengths = values(fields, b"content-length")
    return int(lengths[0]) if lengths else None


def well_formed(fields: Fields) -> bool:
    """Whether every version of HTTP would read these as the same fields."""
    if not fields:
        return True
    names, texts = zip(*fields, strict=True)
    return all(names) and bool(TOKEN.fullmatch(b"".join(names))) and not _LINE_BREAK.search(b"".join(texts))


def changed_names(before: Fields, after: Fields) -> tuple[str, ...]:
    """The names, in lower case, of the fields in `before` that are not in `after` as they were."""
    kept = set(after)
    return tuple(dict.fromkeys(field[0].lower().decode("latin-1") for field in before if field not in kept))


def basic(value: bytes) -> tuple[bytes, bytes] | None:
    """The scheme as it was sent, and the decoded `user:password`."""
    found = _BASIC.fullmatch(value)
    if not found or len(found[2]) % 4 == 1:
        return None
    return found[1], base64.urlsafe_b64decode(found[2] + b"==")


def body_kind(fields: Fields) -> BodyKind:
    declared = {value.lower() for value in values(fields, b"content-type")} or {b""}
    if len(declared) > 1:
        return "other"
    media_type, _, parameters = declared.pop().partition(b";")
    if b"," in media_type + parameters or b"charset" in _PLAIN_CHARSET.sub(b"", parameters):
        return "other"
    media_type = media_type.strip()
    if media_type.startswith(b"application/") and media_type.endswith((b"+json", b"-json-1.0", b"-json-1.1")):
        return "json"
    return _BODY_KINDS.get(media_type, "other")
