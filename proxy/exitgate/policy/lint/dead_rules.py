"""Rules that can never apply.

One is reported only when that is certain, so some go unreported. A preset's rules never are: narrowing a
preset is what `deny` is for. The work grows with the number of rules, and not with its square.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from exitgate.policy.hosts import Host, HostEntry, Target, patterns_of
from exitgate.policy.jobs import names_in
from exitgate.policy.lint.messages import LintMessage, file_and_line, warning
from exitgate.policy.model import Policy, Route, Service
from exitgate.policy.patterns import ANY_SEGMENTS, STAR
from exitgate.policy.readings import fold_case
from exitgate.policy.rules import Rule
from exitgate.policy.wording import quote

MAX_COMPARED = 50
"""Restrictions that one rule is compared with, on each of its hosts."""
_TUNNELS = STAR
"""The key under which every `deny` is also filed, since any of them closes a tunnel."""


class _Restriction(NamedTuple):
    entry: HostEntry
    service: Service
    rule: Rule


def dead_rules(policy: Policy) -> Iterator[LintMessage]:
    restrictions, permitted = _RestrictionIndex(policy), _PermittedHosts(policy)
    for service in policy.services.values():
        for rule in (*service.allow, *service.ask):
            by = restrictions.winner_over(service, rule) if rule.file == service.file else None
            if by:
                cause = (
                    f"the {by.kind} rule {quote(by.text)} ({file_and_line(by.file, by.line)}) wins over it"
                )
                yield warning(rule, f"{_never(rule)}: {cause}; narrow that one, or remove this")
        yield from _pointless_protocol_rules(service)
        rules = service.deny or service.ask
        # Beside `quiet`, a `deny` is meant for --report-only.
        if rules and not service.quiet and not permitted.permits(service):
            for entry in service.hosts:
                if not permitted.overlaps(entry):
                    cause = f"no service allows {entry}, so it matters only under --report-only or --allow"
                    yield warning(service, f"{_never(rules[0])} there: {cause}; check the host's spelling")
        for rule in service.other_credentials:
            if rule.file == service.file and not service.secrets:
                yield warning(rule, f"{_never(rule)}: it belongs in the service that lists the secrets")


def _pointless_protocol_rules(service: Service) -> Iterator[LintMessage]:
    """Rules inside a protocol look like limits, but beside `all` they limit nothing."""
    wide = (rule for rule in service.allow if not (rule.scope or rule.paths))
    by = next((rule for rule in wide if rule.methods is None or "POST" in rule.methods), None)
    narrow = next((rule for rule in service.allow if rule.scope), None)
    if by and narrow:
        yield warning(
            by, f"{quote(by.text)} allows all that {quote(narrow.text)} leaves out: remove one of them"
        )


def _never(rule: Rule) -> str:
    return f"the {rule.kind} rule {quote(rule.text)} can never apply"


def _covering(policy: Policy, entry: HostEntry) -> list[str]:
    """The patterns that match every host of this entry."""
    patterns = patterns_of(Host(entry.pattern))
    if policy.ranges_and_partials:
        patterns += policy.ranges_and_partials.covering(entry.pattern)
    return list(dict.fromkeys(patterns))


class _RestrictionIndex:
    """`deny` and `ask` rules, filed by host pattern and by the rarest whole segment that they name."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._has_clients = bool(policy.clients)
        self._by_key: defaultdict[tuple[str, str], list[_Restriction]] = defaultdict(list)
        rules = [
            (service, rule) for service in policy.services.values() for rule in service.deny + service.ask
        ]
        words = {rule: _words(_segments(rule)) for _, rule in rules}
        uses = Counter(chain.from_iterable(words.values()))
        for service, rule in rules:
            rarest = min(words[rule], key=uses.__getitem__, default="")
            for entry in service.hosts:
                for key in (rarest, _TUNNELS) if rule.kind == "deny" else (rarest,):
                    self._by_key[entry.pattern, key].append(_Restriction(entry, service, rule))

    def winner_over(self, service: Service, rule: Rule) -> Rule | None:
        """A rule that wins over this one, if on each of the service's hosts there is one."""
        segments, found = _segments(rule), None
        keys = [_TUNNELS] * service.tcp + ["", *_words(segments)]
        for entry in service.hosts:
            target = Target(entry.scheme, Host(entry.pattern), entry.port)
            filed = (self._by_key.get((p, key), ()) for p in _covering(self._policy, entry) for key in keys)
            rivals = islice(chain.from_iterable(filed), MAX_COMPARED)
            holding = (rival.rule for rival in rivals if self._outranks(rival, service, rule, target))
            found = next((by for by in holding if service.tcp or _contains(by, rule, segments)), None)
            if found is None:
                return None
        return found

    def _outranks(self, rival: _Restriction, service: Service, rule: Rule, target: Target) -> bool:
        if rival.service.literal_slash and not service.literal_slash:
            return False
        if rival.rule.kind == "deny":
            return rival.entry.denies_at(target)
        # Under another service's `ask`, an `allow` may still be what brings a secret, a route or a client.
        brings = service.secrets or service.route != Route() or self._has_clients or rival.service.expires
        return (
            rule.kind == "allow" and rival.entry.serves(target) and (rival.service is service or not brings)
        )


class _PermittedHosts:
    """The schemes and ports on which some service permits a host pattern, or one below it."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._listed = {name for client in policy.clients.values() for name in client.services}
        self._has_clients = bool(policy.clients)
        self._at: set[tuple[str, str, int | None]] = set()
        self._below: set[tuple[str, str, int | None]] = set()
        for entry in (
            e for service in policy.services.values() if self.permits(service) for e in service.hosts
        ):
            for port in (entry.port, None):
                self._at.add((entry.pattern, entry.scheme, port))
                self._below.update((p, entry.scheme, port) for p in _covering(policy, entry))

    def permits(self, service: Service) -> bool:
        return bool(
            service.allow or (service.ask and (service.name in self._listed or not self._has_clients))
        )

    def overlaps(self, entry: HostEntry) -> bool:
        above = _covering(self._policy, entry)
        # Two partial wildcards can overlap though neither covers the other, so the whole domain counts.
        own = "*." + entry.pattern.partition(".")[2] if entry.is_partial else entry.pattern
        schemes = ("http", "https", "tcp") if entry.scheme == "https" else (entry.scheme, "tcp")
        return any(
            (own, scheme, entry.named_port) in self._below
            or any((pattern, scheme, entry.named_port) in self._at for pattern in above)
            for scheme in schemes
        )


def _segments(rule: Rule) -> list[str]:
    """The rule's path, folded as a restriction sees a request's, with its stars kept."""
    if not rule.paths:
        return ["", ANY_SEGMENTS]
    return STAR.join(map(fold_case, rule.paths[0].split(STAR))).split("/")


def _words(segments: list[str]) -> list[str]:
    return [segment for segment in segments if segment and STAR not in segment]


def _contains(restriction: Rule, rule: Rule, segments: list[str]) -> bool:
    if restriction.template and names_in(restriction.template.path) and restriction.template != rule.template:
        return False
    scope = restriction.scope
    if scope:
        if not (rule.scope and rule.scope.kind == scope.kind):
            return False
        if scope.names and not (rule.scope.names and set(rule.scope.names) <= set(scope.names)):
            return False
        if scope.names and restriction.kind == "ask" and scope.protocol in ("git", "mcp"):
            return False  # The `allow` lets through what comes before a ref or a tool is named.
    elif restriction.paths and rule.scope and rule.scope.protocol == "git":
        return False
    if restriction.methods is not None and not (rule.methods and rule.methods <= restriction.methods):
        return False
    return not restriction.paths or any(pattern.matches(segments) for pattern in restriction.patterns)
