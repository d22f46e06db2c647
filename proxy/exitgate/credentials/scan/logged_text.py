"""The keys in a text that is to be logged or shown. One that is excused from `scan` is left out as well."""

from collections.abc import Sequence
from itertools import islice

from exitgate.credentials.scan.escapes import Unescaped
from exitgate.credentials.scan.kinds import SHORTEST_KEY, known_keys_in
from exitgate.policy.model import Policy
from exitgate.policy.scan_patterns import PatternSearch

type NamedPatterns = Sequence[tuple[str, PatternSearch]]

_MOST_MATCHES = 2500
"""From this match of a pattern on, all of the text is left out. Finding each would stall the gate.
The marks for so many are longer than what a person is shown of a body, so nothing is hidden unawares."""


def patterns_in_use(policy: Policy) -> NamedPatterns:
    """There are none unless some service scans."""
    policies = [policy, policy.ceiling.policy] if policy.ceiling else [policy]
    scans = any(service.scan for each in policies for service in each.services.values())
    return [(each.name, PatternSearch(each.regex)) for each in policy.scanning.patterns] if scans else []


def keys_to_redact(data: bytes, patterns: NamedPatterns) -> list[tuple[int, int, str]]:
    """The start, the end and a name for each. `data` is UTF-8, and no character is cut in two."""
    if len(data) < SHORTEST_KEY and not patterns:
        return []
    found = [(key.start, key.end, key.kind) for key in known_keys_in(data.decode("latin-1"))]
    if patterns:
        unescaped = Unescaped(data)
        for name, search in patterns:
            spans = list(islice(search.spans(unescaped.text), _MOST_MATCHES))
            if len(spans) == _MOST_MATCHES:
                spans[-1] = spans[-1][0], len(unescaped.text)
            found += [(*unescaped.as_sent(*span), name) for span in spans]
    return [(_edge(data, start, -1), _edge(data, end, 1), f"key:{kind}") for start, end, kind in found]


def _edge(data: bytes, position: int, step: int) -> int:
    while position < len(data) and data[position] & 0xC0 == 0x80:
        position += step
    return position
