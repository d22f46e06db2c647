"""A service's `inject`. A value may have been pasted in it, so no message quotes one or shows its line."""

import re
from collections.abc import Collection

from exitgate.policy.nodes import Node
from exitgate.policy.problems import Problems
from exitgate.policy.read_secrets import read_place
from exitgate.policy.secrets import NAMED, Injection


def read_inject(node: Node, listed: Collection[str], problems: Problems) -> tuple[Injection, ...]:
    found: dict[str, Injection] = {}
    for header, entry in node.entries():
        entry.spot.keep_private()
        try:
            injection = _injection(header, entry, listed)
            if found.setdefault(header.lower(), injection) is not injection:
                raise ValueError("this header is set twice")
        except ValueError as error:
            problems.add(entry.key_spot, str(error))
    return tuple(found.values())


def _injection(header: str, node: Node, listed: Collection[str]) -> Injection:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", header):
        raise ValueError("a header's name has letters, digits, - and _")
    read_place(f"header:{header}")
    injection = Injection(header, node.value.strip() if isinstance(node.value, str) else "")
    if not injection.secrets:
        raise ValueError('write the value in quotes, with a secret\'s name in braces: "Bearer {TOKEN}"')
    if not re.fullmatch(r"[ -z|~]*", re.sub(NAMED, "", injection.template)) or "${" in injection.template:
        raise ValueError("beside each {NAME}, which takes no $, the value is ASCII text with no braces")
    if not set(injection.secrets) <= set(listed):
        raise ValueError("this names a secret that is not in the service's `secrets`: add it there")
    return injection
