"""The headers that a service's `inject` sets, for a client that sends no credential."""

import base64
import re
from collections.abc import Collection, Mapping, Sequence

from exitgate.credentials.fields import Fields, values_of
from exitgate.credentials.sources import Secret
from exitgate.policy.secrets import NAMED, Injection


def wanted(injections: Sequence[Injection], fields: Fields, carried: Collection[str]) -> list[Injection]:
    """`carried` names the secrets whose placeholders the client sent."""
    return [
        injection
        for injection in injections
        if not any(value.strip() for value in values_of(fields, injection.header.lower().encode()))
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
