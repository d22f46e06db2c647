"""All that is judged of the credentials in a request's head. Pure, and it sees no value.

The gate asks this of a new request and again of one under way, and `explain` asks it of a URL.
"""

import base64
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from exitgate.credentials import refusals
from exitgate.credentials.aws import copies, sigv4
from exitgate.credentials.finder import PlaceholderFinder
from exitgate.credentials.inject import foreign
from exitgate.credentials.inject.slots import FORM, HEADER, PATH, PlacedSlot, Slot, Syntax, secrets_in, splice
from exitgate.credentials.mask.negotiation import limit_encodings
from exitgate.credentials.placeholders import Placeholders
from exitgate.credentials.sources import Secret
from exitgate.http.fields import Fields, basic, changed_names, values
from exitgate.http.query import pairs, unescape
from exitgate.policy.decide import Decision, PolicyRequest
from exitgate.policy.model import Policy
from exitgate.policy.secrets import NAMED, Injection, SecretLocation, SecretSpec
from exitgate.reasons import Refusal

type _Headers = Sequence[tuple[bytes, bytes | Slot]]


@dataclass(frozen=True, slots=True, repr=False)
class HeadPlan:
    secrets: tuple[str, ...]
    drops_cookies: bool
    removed: tuple[str, ...]
    """The headers that lose some or all of what the client sent."""
    _path_and_query: bytes
    _target_slots: Sequence[PlacedSlot]
    _fields: _Headers
    _added: Sequence[Injection]

    def apply(self, values: Mapping[str, Secret]) -> tuple[bytes, list[tuple[bytes, bytes]]]:
        fields = [
            (name, value.fill(values) if isinstance(value, Slot) else value) for name, value in self._fields
        ]
        if self._added:
            fields = add(self._added, fields, values)
        return splice(self._path_and_query, self._target_slots, values), fields


def plan(
    placeholders: Placeholders,
    target: bytes,
    fields: Fields,
    *,
    host: str,
    allowed: frozenset[str],
    guarded: Sequence[SecretSpec],
    other_credentials: bool,
    client: str | None = None,
    injections: Sequence[Injection] = (),
    guarded_headers: tuple[str, ...] = (),
    ceiling_secrets: Sequence[SecretSpec] = (),
) -> HeadPlan:
    """`allowed` names the secrets that this request may carry; `guarded` are those of its host's services."""
    finder = placeholders.finder
    _forbid(finder, host.encode(errors="replace"), "the host name")
    _forbid(finder, b"\n".join([name for name, _ in fields]), "a header's name")
    target_slots = list(_target_slots(finder, target))
    headers = _header_slots(finder, fields)
    slots = _slots(target_slots, headers)
    for slot in slots:
        slot.check(placeholders, allowed, client)

    refuses_others = bool(guarded) and not other_credentials
    try:
        if refuses_others or injections:
            _refuse_foreign(finder, target, fields, guarded, guarded_headers)
    except Refusal:
        if refuses_others:
            raise
        injections = ()  # The client has a credential of its own.
    if refuses_others:
        path = target.partition(b"?")[0]
        foreign.check_path(finder, path, [spec for spec in guarded if spec.name in allowed])
        foreign.check_path(finder, path, ceiling_secrets)
        foreign.check_body_type(fields, guarded)
    removed: tuple[str, ...] = ()
    if guarded:
        sent = limit_encodings(_without_other_cookies(finder, fields) if refuses_others else fields)
        if sent != list(fields):
            headers = _header_slots(finder, sent)
            slots = _slots(target_slots, headers)
            removed = changed_names(fields, sent)
    secrets = secrets_in(slots)
    added = injections_to_add(injections, fields, secrets)
    if added:
        secrets = tuple(sorted({*secrets, *(name for each in added for name in each.secrets)}))
    return HeadPlan(secrets, refuses_others, removed, target, target_slots, headers, added)


def _forbid(finder: PlaceholderFinder, text: bytes, where: str) -> None:
    if hits := finder.find(text):
        raise refusals.never_there(hits[0].secret, where)


def _target_slots(finder: PlaceholderFinder, target: bytes) -> Iterator[PlacedSlot]:
    if not finder.find(target):
        return
    path, _, query = target.partition(b"?")
    if hits := finder.find(path):
        yield 0, len(path), Slot(SecretLocation("path"), path, hits, PATH)
    offset = len(path) + 1
    for key, start, end in pairs(query):
        _forbid(finder, key, "a query parameter's name")
        if hits := finder.find(query[start:end]):
            place = SecretLocation("query", unescape(key).decode(errors="replace"))
            yield offset + start, offset + end, Slot(place, query[start:end], hits, FORM)


def _header_slots(finder: PlaceholderFinder, fields: Fields) -> _Headers:
    return [
        (name, value if len(value) < finder.shortest else _header_slot(finder, name, value) or value)
        for name, value in fields
    ]


def _slots(target_slots: Sequence[PlacedSlot], headers: _Headers) -> list[Slot]:
    return [slot for _, _, slot in target_slots] + [value for _, value in headers if isinstance(value, Slot)]


def _header_slot(finder: PlaceholderFinder, name: bytes, value: bytes) -> Slot | None:
    text, syntax = value, HEADER
    hits = finder.find(text)
    if not hits and (login := basic(value)):
        scheme, text = login
        syntax = Syntax(wrap=lambda filled: scheme + base64.b64encode(filled))
        hits = finder.find(text)
    return (
        Slot(SecretLocation("header", name.lower().decode("latin-1")), text, hits, syntax) if hits else None
    )


def _refuse_foreign(
    finder: PlaceholderFinder,
    target: bytes,
    fields: Fields,
    guarded: Sequence[SecretSpec],
    headers: tuple[str, ...],
) -> None:
    foreign.check_headers(finder, fields, guarded, headers)
    foreign.check_query(finder, target.partition(b"?")[2], guarded)


def _without_other_cookies(finder: PlaceholderFinder, fields: Fields) -> Fields:
    if not values(fields, b"cookie"):
        return fields
    kept = []
    for name, value in fields:
        if name.lower() != b"cookie":
            kept.append((name, value))
        elif own := [cookie for cookie in value.split(b";") if finder.find(cookie)]:
            kept.append((name, b";".join(own).strip()))
    return kept


def plan_head(
    policy: Policy,
    placeholders: Placeholders,
    request: PolicyRequest,
    decision: Decision,
    target: bytes,
    fields: Fields,
) -> tuple[HeadPlan, sigv4.Signing | None]:
    """What to put in and how to sign, or a `Refusal`. `target` and `fields` are as the client sent them."""
    if request.target.scheme == "tcp":  # Its CONNECT is addressed to the gate: none of it goes on.
        fields = ()
    signing = None
    if any(spec.signing for spec in decision.guarded):
        signing = sigv4.plan(placeholders, target, fields, allowed=decision.secrets, client=request.client)
    head = plan(
        placeholders,
        target,
        sigv4.unsigned(fields) if signing else fields,
        host=request.target.host,
        allowed=decision.secrets,
        guarded=decision.guarded,
        other_credentials=decision.other_credentials,
        client=request.client,
        injections=() if signing else decision.inject,
        guarded_headers=decision.guarded_headers,
        ceiling_secrets=decision.ceiling_secrets,
    )
    if signing:
        copies.check(policy, request, fields, signing.keys.key_id)
    return head, signing


def injections_to_add(
    injections: Sequence[Injection], fields: Fields, carried: Collection[str]
) -> list[Injection]:
    """`carried` names the secrets whose placeholders the client sent."""
    return [
        injection
        for injection in injections
        if not any(value.strip() for value in values(fields, injection.header.lower().encode()))
        if not any(name in carried for name in injection.secrets)
    ]


def add(
    injections: Sequence[Injection], fields: Fields, values: Mapping[str, Secret]
) -> list[tuple[bytes, bytes]]:
    names = {injection.header.lower().encode() for injection in injections}
    kept = [field for field in fields if field[0].lower() not in names]
    return kept + [(injection.header.encode(), _fill(injection.template, values)) for injection in injections]


def _fill(template: str, values: Mapping[str, Secret]) -> bytes:
    filled = re.sub(NAMED.encode(), lambda found: values[found[1].decode()].reveal(), template.encode())
    scheme, _, login = filled.partition(b" ")
    if template.lower().startswith("basic ") and ":" in template:
        return scheme + b" " + base64.b64encode(login.lstrip())
    return filled
