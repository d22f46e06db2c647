"""Judging the credentials in a JSON, form or multipart body, and putting secrets in.

A secret goes only into a field that its `in` names exactly, and only if the body is what its Content-Type
says: under another reading, the same bytes could be the text of a message. A stranger's credential is looked
for more widely, under every reading that an origin might make.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from exitgate.credentials import refusals
from exitgate.credentials.finder import PlaceholderFinder
from exitgate.credentials.inject import foreign
from exitgate.credentials.inject.slots import FORM, PlacedSlot, Slot, Syntax, secrets_in, splice
from exitgate.credentials.placeholders import Placeholders
from exitgate.credentials.sources import Secret
from exitgate.http.fields import Fields, body_kind, values
from exitgate.http.json_body import MAX_FIELDS, JsonMember, TooManyFields, limited, members
from exitgate.http.multipart import Ambiguous, form_fields
from exitgate.http.query import pairs, unescape
from exitgate.policy.secrets import SecretLocation, SecretSpec

# In UTF-16 and UTF-32 too, which some JSON parsers detect.
_OPENS_LIKE_JSON = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*+(?:\[[\s\0]*+)?\{")
_JSON = Syntax(wrap=lambda filled: json.dumps(filled.decode(errors="surrogatepass")).encode())
_SEARCHED_BYTES = 96 * 1024

type _Reading = tuple[list[PlacedSlot], Iterable[str]]
"""Where secrets go, and the fields that hold a stranger's credential."""


@dataclass(frozen=True, slots=True, repr=False)
class BodyPlan:
    secrets: tuple[str, ...]
    _slots: Sequence[PlacedSlot]

    def apply(self, body: bytes, values: Mapping[str, Secret]) -> bytes:
        """`body` is the one that was judged. The length may change."""
        return splice(body, self._slots, values)


def wants_body(guarded: Sequence[SecretSpec], fields: Fields) -> bool:
    """Whatever is allowed: a request that may have no secret can still carry a stranger's."""
    return bool(foreign.names_of(guarded, "body")) and body_kind(fields) != "other"


def plan_body(
    placeholders: Placeholders,
    body: bytes,
    fields: Fields,
    *,
    allowed: frozenset[str],
    guarded: Sequence[SecretSpec],
    other_credentials: bool,
    client: str | None = None,
) -> BodyPlan:
    names, finder = _field_names(guarded), placeholders.finder
    read = _read_multipart if body_kind(fields) == "multipart" else _read_text
    try:
        _refuse_codings(body, fields)
        slots, strangers = read(finder, body, fields, names, foreign.names_of(guarded, "body"))
    except Ambiguous as cause:
        if other_credentials:
            return BodyPlan((), ())
        raise refusals.unreadable_body(str(cause)) from None
    for _, _, slot in slots:
        slot.check(placeholders, allowed, client)
    if not other_credentials:
        for name in strangers:
            raise refusals.foreign(SecretLocation("body", name))
    return BodyPlan(secrets_in(slot for _, _, slot in slots), slots)


def read_json(finder: PlaceholderFinder, text: bytes, names: set[str], watched: set[str]) -> _Reading:
    """For JSON that comes with no Content-Type. Raises Ambiguous."""
    return _read_text(finder, text, [(b"content-type", b"application/json")], names, watched)


def _field_names(guarded: Sequence[SecretSpec]) -> set[str]:
    return {place.name for spec in guarded for place in spec.places if place.kind == "body"}


def _refuse_codings(body: bytes, fields: Fields) -> None:
    if body and any(value.strip().lower() != b"identity" for value in values(fields, b"content-encoding")):
        raise Ambiguous("it has a Content-Encoding")


def _read_text(
    finder: PlaceholderFinder, body: bytes, fields: Fields, names: set[str], watched: set[str]
) -> _Reading:
    kind = body_kind(fields)
    like_json = kind == "json" or bool(_OPENS_LIKE_JSON.match(body))
    document: list[JsonMember] = []
    try:
        if kind != "json":
            limited(pairs(body, b"&;"), lambda pair: len(pair[0]))
            limited(pairs(body), lambda pair: len(pair[0]))
            _limit_searching(_searched_in_form(body, watched))
        if body and like_json:
            document = members(body.decode(), depth=max((name.count(".") for name in names), default=0))
    except TooManyFields:
        raise Ambiguous(f"it has more than {MAX_FIELDS} fields, or their names are too long") from None
    except ValueError:
        raise Ambiguous("it is not valid JSON") from None
    _limit_searching(end - start for path, _, start, end in document if foreign.loosely(path) in watched)
    strangers = _foreign_fields(finder, document, b"" if kind == "json" else body, watched)
    if kind == "json":
        return list(_json_slots(finder, body, document, names)), strangers
    return list(_form_slots(finder, body, names)) if kind == "form" and not like_json else [], strangers


def _read_multipart(
    finder: PlaceholderFinder, body: bytes, fields: Fields, names: set[str], watched: set[str]
) -> _Reading:
    slots: list[PlacedSlot] = []
    strangers = []
    found = form_fields(values(fields, b"content-type")[0], body)
    _limit_searching(3 * field.name.count(b"%") for field in found)
    found = [field for field in found if _is_watched(field.name, watched)]
    _limit_searching(field.end - field.start for field in found)
    for field in found:
        name = field.name.decode(errors="replace")
        if not field.plain:
            strangers.append(name)
            continue
        value = body[field.start : field.end]
        if name in names and (hits := finder.find(value)):
            slots.append((field.start, field.end, Slot(SecretLocation("body", name), value, hits, Syntax())))
        if not foreign.is_own(finder, value):
            strangers.append(name)
    return slots, strangers


def _is_watched(key: bytes, watched: set[str]) -> bool:
    return foreign.is_watched(unescape(key).decode(errors="replace"), watched)


def _searched_in_form(form: bytes, watched: set[str]) -> Iterator[int]:
    for separators in (b"&", b"&;") if b";" in form else (b"&",):
        for key, start, end in pairs(form, separators):
            yield 3 * key.count(b"%")
            yield end - start if _is_watched(key, watched) else 0


def _limit_searching(sizes: Iterable[int]) -> None:
    """Decoding keys and searching values is slow, and holds up every other request."""
    if any(total > _SEARCHED_BYTES for total in accumulate(sizes)):
        raise Ambiguous(
            f"its escaped keys and its fields for credentials are over {_SEARCHED_BYTES >> 10} kB"
        )


def _json_slots(
    finder: PlaceholderFinder, body: bytes, document: Sequence[JsonMember], names: set[str]
) -> Iterator[PlacedSlot]:
    text = body.decode() if document else ""
    characters = offset = 0
    for path, value, start, end in document:
        if path in names and isinstance(value, str):
            content = value.encode(errors="surrogatepass")
            if hits := finder.find(content):
                offset += len(text[characters:start].encode())
                characters = start
                slot = Slot(SecretLocation("body", path), content, hits, _JSON)
                yield offset, offset + len(text[start:end].encode()), slot


def _form_slots(finder: PlaceholderFinder, body: bytes, names: set[str]) -> Iterator[PlacedSlot]:
    for raw_key, start, end in pairs(body):
        key = unescape(raw_key).decode(errors="replace")
        if key in names and (hits := finder.find(body[start:end])):
            yield start, end, Slot(SecretLocation("body", key), body[start:end], hits, FORM)


def _foreign_fields(
    finder: PlaceholderFinder, document: Sequence[JsonMember], form: bytes, watched: set[str]
) -> Iterator[str]:
    for path, value, _, _ in document:
        if value is None or foreign.loosely(path) not in watched:
            continue
        if not (isinstance(value, str) and foreign.is_own(finder, value.encode(errors="replace"))):
            yield path
    yield from foreign.foreign_keys(finder, form, watched)
