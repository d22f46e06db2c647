"""Judging the credentials in a JSON or form body, and putting secrets in.

A secret goes only into a field that its `in` names exactly, and only if the body is what its Content-Type
says: under another reading, the same bytes could be the text of a message. A stranger's credential is looked
for more widely, under every reading that an origin might make.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from exitgate.credentials import foreign, refusals
from exitgate.credentials.fields import Fields, body_kind, pairs, unescape, values_of
from exitgate.credentials.finder import Finder
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.members import MAX_FIELDS, Member, TooMany, limited, members
from exitgate.credentials.slots import FORM, Placed, Slot, Syntax, secrets_in, splice
from exitgate.credentials.sources import Secret
from exitgate.policy.secrets import Place, SecretSpec

# In UTF-16 and UTF-32 too, which some JSON parsers detect.
_OPENS_LIKE_JSON = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*+(?:\[[\s\0]*+)?\{")
_JSON = Syntax(wrap=lambda filled: json.dumps(filled.decode(errors="surrogatepass")).encode())


@dataclass(frozen=True, slots=True, repr=False)
class BodyPlan:
    secrets: tuple[str, ...]
    _body: bytes
    _slots: Sequence[Placed]

    def apply(self, values: Mapping[str, Secret]) -> bytes:
        """The length may change."""
        return splice(self._body, self._slots, values)


def wants_body(guarded: Sequence[SecretSpec], fields: Fields) -> bool:
    """Whatever is allowed: a request that may have no secret can still carry a stranger's."""
    return bool(_field_names(guarded)) and body_kind(fields) != "other"


def plan_body(
    keyring: Keyring,
    body: bytes,
    fields: Fields,
    *,
    allowed: frozenset[str],
    guarded: Sequence[SecretSpec],
    other_credentials: bool,
    client: str | None = None,
) -> BodyPlan:
    names = _field_names(guarded)
    kind = body_kind(fields)
    like_json = kind == "json" or bool(_OPENS_LIKE_JSON.match(body))
    document, fault = _read(body, fields, names, like_json)
    slots: list[Placed] = []
    if kind == "json":
        slots = list(_json_slots(keyring.finder, body, document, names))
    elif kind == "form" and not like_json and not fault:
        slots = list(_form_slots(keyring.finder, body, names))
    for _, _, slot in slots:
        slot.check(keyring, allowed, client)

    if not other_credentials:
        if fault:
            raise refusals.unreadable_body(fault)
        _refuse_foreign(keyring.finder, document, b"" if kind == "json" else body, guarded)
    return BodyPlan(secrets_in(slot for _, _, slot in slots), body, slots)


def _field_names(guarded: Sequence[SecretSpec]) -> set[str]:
    return {place.name for spec in guarded for place in spec.places if place.kind == "body"}


def _read(body: bytes, fields: Fields, names: set[str], like_json: bool) -> tuple[list[Member], str]:
    """The JSON members, and what keeps the body from being read, if anything does."""
    if body and any(value.strip().lower() != b"identity" for value in values_of(fields, b"content-encoding")):
        return [], "it has a Content-Encoding"
    try:
        if body_kind(fields) != "json":
            limited(pairs(body, b"&;"))
        if not body or not like_json:
            return [], ""
        return members(body.decode(), depth=max((name.count(".") for name in names), default=0)), ""
    except TooMany:
        return [], f"it has more than {MAX_FIELDS} fields"
    except ValueError:
        return [], "it is not valid JSON"


def _json_slots(finder: Finder, body: bytes, document: Sequence[Member], names: set[str]) -> Iterator[Placed]:
    text = body.decode() if document else ""
    characters = offset = 0
    for path, value, start, end in document:
        if path in names and isinstance(value, str):
            content = value.encode(errors="surrogatepass")
            if hits := finder.find(content):
                offset += len(text[characters:start].encode())
                characters = start
                slot = Slot(Place("body", path), content, hits, _JSON)
                yield offset, offset + len(text[start:end].encode()), slot


def _form_slots(finder: Finder, body: bytes, names: set[str]) -> Iterator[Placed]:
    for raw_key, start, end in pairs(body):
        key = unescape(raw_key).decode(errors="replace")
        if key in names and (hits := finder.find(body[start:end])):
            yield start, end, Slot(Place("body", key), body[start:end], hits, FORM)


def _refuse_foreign(
    finder: Finder, document: Sequence[Member], form: bytes, guarded: Sequence[SecretSpec]
) -> None:
    names = foreign.names_of(guarded, "body")
    for path, value, _, _ in document:
        if value is None or foreign.loosely(path) not in names:
            continue
        if not (isinstance(value, str) and foreign.is_own(finder, value.encode(errors="replace"))):
            raise refusals.foreign(Place("body", path))
    for key in foreign.foreign_keys(finder, form, names):
        raise refusals.foreign(Place("body", key))
