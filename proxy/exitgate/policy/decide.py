"""The verdict on a request. Pure: no I/O and no clock, and the order of a policy's lines never matters.

`_apply_table` is the table under "The verdict" in docs/policy.md. Beside it:

- A reading is one way in which an origin may understand the path and the method (see `readings`). Every
  reading is matched, and the strictest verdict stands.
- A route or a secret is used only when the services that own it permit every reading, so an ambiguous path
  cannot borrow either one.
- Another client's service, or an expired one, still restricts a request but never permits it.
- Within a ceiling, each of the two policies decides alone, and `ceiling.stricter` joins their decisions.
"""

from dataclasses import replace
from typing import NamedTuple

from exitgate.policy.decision import DIRECT, NO_DETAILS, Decision, MessageDetails
from exitgate.policy.hosts import Host, Target
from exitgate.policy.matching import NO_READINGS, Matches, ReadingSet, RequestReadings, bindings_for
from exitgate.policy.model import Client, HostBinding, Policy, Route, Service, Verdict, strictest_scan
from exitgate.policy.request import PolicyRequest
from exitgate.policy.secrets import Injection, SecretSpec
from exitgate.policy.shared_hosts import HostSecrets, SharedHost
from exitgate.reasons import Reason

__all__ = ["Decision", "PolicyRequest", "decide", "is_tcp"]

_NOT_ALLOWED = (Reason.HOST_NOT_ALLOWED, Reason.REQUEST_NOT_ALLOWED)
"""The denials for want of an `allow` rule."""


class _TableRow(NamedTuple):
    """The row of the verdict table that a request falls under."""

    verdict: Verdict
    reason: Reason | None = None
    service: Service | None = None
    readings: ReadingSet = NO_READINGS
    """The readings that are denied or need approval."""
    carrier: HostBinding | None = None
    """The service whose route the request takes. None on a denial."""


def decide(policy: Policy, request: PolicyRequest) -> Decision:
    decision = _decide_alone(policy, request)
    if policy.ceiling is None:
        return decision
    from exitgate.policy.ceiling import stricter

    return stricter(policy.ceiling, decision, _decide_alone(policy.ceiling.policy, request))


def _decide_alone(policy: Policy, request: PolicyRequest) -> Decision:
    client = policy.clients.get(request.client or "")
    if policy.shared and client is None:
        return Decision("deny", Reason.UNKNOWN_CLIENT)

    named = policy.bindings(request.target.host)
    host = SharedHost.of(policy, named)
    if client and request.target.scheme != "tcp" and request.method != "WS":
        # Most services of other clients have a say only in whether report-only may waive a denial.
        fewer = host.bearing_on(client)
        if len(fewer) < len(named):
            decision = _decide_among(fewer, policy, request, client, host)
            if decision.verdict != "deny":
                return decision
    return _decide_among(named, policy, request, client, host)


def _decide_among(
    named: list[HostBinding], policy: Policy, request: PolicyRequest, client: Client | None, host: SharedHost
) -> Decision:
    own = [binding for binding in named if client is None or binding.service.name in client.services]
    usable = [binding for binding in own if not binding.service.expired(request.time)]
    matches = Matches(request.target, RequestReadings(request, named), named, usable)
    # On a port that no service lists, which report-only may reach, the host may know any secret of its name.
    known = host.secrets(request.target if matches.granting else None)
    decision = _decision(
        policy, matches, _apply_table(matches), known, _guarded(policy, client, matches, known)
    )
    if len(usable) == len(named):
        return decision

    # Some services are another client's or have expired. Report-only must not give back what they allow.
    if decision.waivable:
        if_all_usable = Matches(request.target, matches.readings, named, usable=named)
        decision = replace(decision, waivable=_apply_table(if_all_usable).verdict == "deny")
    if decision.reason in _NOT_ALLOWED and len(usable) < len(own):
        decision = _blame_expiry(
            decision, request, Matches(request.target, matches.readings, named, usable=own)
        )
    if client and decision.service and decision.service.name not in client.services:
        decision = replace(decision, details=decision.details._replace(foreign=True))
    return decision


def is_tcp(policy: Policy, host: Host, port: int) -> bool:
    """Whether a CONNECT there is a raw tunnel. It still has to be decided."""
    return bool(bindings_for(Target("tcp", host, port), policy.bindings(host)))


def _apply_table(matches: Matches) -> _TableRow:
    # A `deny` rule matches any reading.
    if matches.denied:
        denier = next(iter(matches.denied))
        return _TableRow("deny", Reason.DENIED_BY_RULE, denier.service, matches.denied[denier])

    # No service matches the host, scheme and port, or only ones with nothing but `deny`.
    if not matches.granting:
        return _TableRow("deny", Reason.HOST_NOT_ALLOWED)

    # Some reading matches neither `allow` nor `ask`.
    carrier = _carrier(matches)
    if carrier is None:
        closest = next(iter(matches.permitted), matches.granting[0])
        working = [binding for binding in matches.granting if not binding.service.absent_secrets]
        service = (working or matches.granting)[0].service
        return _TableRow("deny", Reason.REQUEST_NOT_ALLOWED, service, matches.unpermitted(closest))

    # An `ask` rule matches any reading.
    if matches.asked:
        asker = next(iter(matches.asked))
        return _TableRow("ask", None, asker.service, matches.asked[asker], carrier)

    # Otherwise.
    return _TableRow("allow", None, carrier.service, NO_READINGS, carrier)


def _carrier(matches: Matches) -> HostBinding | None:
    """The most specific service that permits some reading, and on whose route every reading is permitted."""
    for binding in matches.permitted:
        if not matches.unpermitted(binding):
            return binding
    return None


def _decision(
    policy: Policy, matches: Matches, row: _TableRow, known: HostSecrets, guarded: tuple[SecretSpec, ...]
) -> Decision:
    """Adds to the verdict what the gate needs to carry it out."""
    secrets, inject = _secrets_to_send(matches, row.carrier)
    refresh_tokens = {name for name in secrets if policy.secrets[name].is_refresh_token}
    if refresh_tokens:  # Uncaptured, one could buy tokens that the gate does not know.
        secrets -= refresh_tokens - {capture.refresh_token for capture in matches.captures}
        inject = tuple(injection for injection in inject if secrets.issuperset(injection.secrets))
    accepting = (_accepts_other_credentials(service, matches.readings) for service in known.services)
    services = [binding.service for binding in matches.on_target]
    limited = [service for service in services if service.rate or service.max_upload is not None]
    scans = [service.scan for service in services if service.scan]
    model_rule = matches.readings.model_rule_for_websocket(matches.on_target)
    return Decision(
        verdict=row.verdict,
        reason=row.reason,
        service=row.service,
        rules=tuple(matches.rules),
        route=_route(matches, row),
        secrets=secrets,
        inject=inject,
        masked=known.names,
        guarded=guarded,
        guarded_headers=known.injected_headers,
        other_credentials=bool(known.services) and all(accepting),
        limited_services=tuple(limited),
        scan=strictest_scan(scans) if scans else None,
        asked=bool(matches.asked),
        waivable=row.reason in _NOT_ALLOWED and not matches.asked and not model_rule,
        unread=frozenset(matches.readings.unread),
        at_issue=matches.readings.operations(row.readings),
        captures=matches.captures,
        model_rule=model_rule,
        details=_details(matches, row),
    )


def _route(matches: Matches, row: _TableRow) -> Route:
    if row.carrier:
        return row.carrier.route
    # A denial has a route too, since report-only may let it through.
    candidates = matches.granting or matches.serving
    return candidates[0].route if candidates else DIRECT


def _secrets_to_send(
    matches: Matches, carrier: HostBinding | None
) -> tuple[frozenset[str], tuple[Injection, ...]]:
    """Those of each service that has the route that is taken, and permits every reading by itself."""
    if carrier is None:
        return frozenset(), ()
    secrets: set[str] = set()
    inject: dict[str, Injection] = {}
    # The most specific service comes last, so that its header replaces the others'.
    for binding, permitted in reversed(matches.permitted.items()):
        service = binding.service
        if not service.secrets or (binding is not carrier and binding.route != carrier.route):
            continue
        if matches.readings.possible_for(service) - permitted:
            continue
        secrets.update(service.secrets)
        for injection in service.inject:
            inject[injection.header.lower()] = injection
    return frozenset(secrets), tuple(inject.values())


def _guarded(
    policy: Policy, client: Client | None, matches: Matches, known: HostSecrets
) -> tuple[SecretSpec, ...]:
    """Another client's secret is no reason to hold this one's bodies and messages."""
    if not known.names:
        return ()
    services = [binding.service for binding in (matches.on_target if matches.granting else matches.named)]
    own = {name for each in services if not client or each.name in client.services for name in each.secrets}
    others = [spec for spec in known.in_head if spec.name not in own]
    return (*[policy.secrets[name] for name in sorted(own)], *others)


def _accepts_other_credentials(service: Service, readings: RequestReadings) -> bool:
    """Whether its `other_credentials` rules match every reading."""
    left = readings.possible_for(service)
    for rule in service.other_credentials:
        left -= readings.matched_by(rule)
    return not left


def _details(matches: Matches, row: _TableRow) -> MessageDetails:
    if row.reason is None:
        return NO_DETAILS
    if row.reason is Reason.HOST_NOT_ALLOWED:
        entries = [binding.entry for binding in matches.usable if not binding.service.only_denies]
        return MessageDetails(listed_as=tuple(dict.fromkeys(entries)))
    return MessageDetails(refused=matches.readings.first(row.readings))


def _blame_expiry(denial: Decision, request: PolicyRequest, if_unexpired: Matches) -> Decision:
    """Names the expired services that would have permitted the request, or else have listed its host."""
    services = [binding.service for binding in bindings_for(request.target, if_unexpired.usable)]
    expired = [service for service in services if service.expired(request.time) and not service.only_denies]
    if _apply_table(if_unexpired).verdict != "deny":
        matched = set(if_unexpired.rules)
        expired = [service for service in expired if matched.intersection(service.allow + service.ask)]
    elif denial.reason is not Reason.HOST_NOT_ALLOWED:
        return denial
    if not expired:
        return denial
    return replace(denial, service=expired[0], details=denial.details._replace(expired=tuple(expired)))
