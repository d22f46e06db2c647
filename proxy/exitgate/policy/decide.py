"""The verdict on a request. Pure: no I/O and no clock, and the order of a policy's lines never matters.

`_apply_table` is the table under "The verdict" in docs/policy.md. Beside it:

- A reading is one way in which an origin may understand the path and the method (see `readings`). Every
  reading is matched, and the strictest verdict stands.
- A route or a secret is used only when the services that own it permit every reading, so an ambiguous path
  cannot borrow either one.
- Another client's service, or an expired one, still restricts a request but never permits it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from exitgate.policy.capture import Capture
from exitgate.policy.hosts import Host, HostEntry, Target
from exitgate.policy.matching import NO_READINGS, Matches, ReadingSet, RequestReadings, bindings_for
from exitgate.policy.model import Client, HostBinding, Policy, Route, Service, Verdict
from exitgate.policy.operations import Operation, ProtocolName
from exitgate.policy.request import PolicyRequest
from exitgate.policy.rules import Rule
from exitgate.policy.secrets import Injection, SecretSpec
from exitgate.reasons import Reason

__all__ = ["Decision", "PolicyRequest", "decide", "is_tcp"]

_NOT_ALLOWED = (Reason.HOST_NOT_ALLOWED, Reason.REQUEST_NOT_ALLOWED)
"""The denials for want of an `allow` rule."""
_DIRECT = Route()


class MessageDetails(NamedTuple):
    """What `advice` needs to put a decision into words. Nothing is enforced by these."""

    refused: tuple[str, str | None] | None = None
    """The method and path of the reading that was denied. No path if there were too many to list."""
    listed_as: tuple[HostEntry, ...] = ()
    """With `host_not_allowed`: the entries for this name on other ports and schemes."""
    expired: tuple[Service, ...] = ()
    """The client's services whose expiry is behind this denial."""
    foreign: bool = False
    """The deciding service is not among the client's, so the client is not told about it."""


_NO_DETAILS = MessageDetails()


@dataclass(frozen=True, slots=True)
class Decision:
    verdict: Verdict
    reason: Reason | None = None
    service: Service | None = None
    rules: tuple[Rule, ...] = ()
    """Every rule that matched some reading: `deny`, then `ask`, then `allow`, each most specific first."""
    route: Route = _DIRECT
    secrets: frozenset[str] = frozenset()
    """The secrets that may go on this very request."""
    inject: tuple[Injection, ...] = ()
    """The headers to set if the client sends none. Of two for one header, the more specific service's."""
    guarded: tuple[SecretSpec, ...] = ()
    """The secrets that this host may know: they are masked in replies, and other credentials are refused."""
    guarded_headers: tuple[str, ...] = ()
    """The headers that this host's services inject, which are checked for other credentials too."""
    other_credentials: bool = False
    """The request may carry a credential of its own, although the host has secrets."""
    limited_services: tuple[Service, ...] = ()
    """Every service that matches the target and has a `rate` or a `max_upload`."""
    asked: bool = False
    """Some reading matched an `ask` rule, whatever the verdict."""
    waivable: bool = False
    """Whether report-only may let this denial through."""
    unread: frozenset[ProtocolName] = frozenset()
    """A rule needs the request's operations in these protocols, and has assumed the worst of them."""
    at_issue: tuple[Operation, ...] = ()
    """The operations that were denied, that no rule allows, or that need approval."""
    captures: tuple[Capture, ...] = ()
    """With any, the request must be a login's refresh, whatever the verdict, and its reply is held."""
    model_rule: Rule | None = None
    """For a WebSocket: a `model` rule for its path, which a rule that allows the WebSocket goes round."""
    details: MessageDetails = _NO_DETAILS

    @property
    def denied_outright(self) -> bool:
        """A `deny` rule matched that holds whatever the request's operations are."""
        return any(rule.kind == "deny" and not rule.scope for rule in self.rules)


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
    client = policy.clients.get(request.client or "")
    if policy.shared and client is None:
        return Decision("deny", Reason.UNKNOWN_CLIENT)

    named = policy.bindings(request.target.host)
    own = [binding for binding in named if client is None or binding.service.name in client.services]
    usable = [binding for binding in own if not binding.service.expired(request.time)]
    matches = Matches(request.target, RequestReadings(request, named), named, usable)
    decision = _decision(policy, client, matches, _apply_table(matches))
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


def _decision(policy: Policy, client: Client | None, matches: Matches, row: _TableRow) -> Decision:
    """Adds to the verdict what the gate needs to carry it out."""
    secrets, inject = _secrets_to_send(matches, row.carrier)
    refresh_tokens = {name for name in secrets if policy.secrets[name].is_refresh_token}
    if refresh_tokens:  # Uncaptured, one could buy tokens that the gate does not know.
        secrets -= refresh_tokens - {capture.refresh_token for capture in matches.captures}
        inject = tuple(injection for injection in inject if secrets.issuperset(injection.secrets))
    guarded, guarded_headers, other_credentials = _secrets_to_guard(policy, client, matches)
    services = [binding.service for binding in matches.on_target]
    model_rule = matches.readings.model_rule_for_websocket(matches.on_target)
    return Decision(
        verdict=row.verdict,
        reason=row.reason,
        service=row.service,
        rules=tuple(matches.rules),
        route=_route(matches, row),
        secrets=secrets,
        inject=inject,
        guarded=guarded,
        guarded_headers=guarded_headers,
        other_credentials=other_credentials,
        limited_services=tuple(
            service for service in services if service.rate or service.max_upload is not None
        ),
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
    return candidates[0].route if candidates else _DIRECT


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
        if not service.secrets or binding.route != carrier.route:
            continue
        if matches.readings.possible_for(service) - permitted:
            continue
        secrets.update(service.secrets)
        for injection in service.inject:
            inject[injection.header.lower()] = injection
    return frozenset(secrets), tuple(inject.values())


def _secrets_to_guard(
    policy: Policy, client: Client | None, matches: Matches
) -> tuple[tuple[SecretSpec, ...], tuple[str, ...], bool]:
    """A decision's `guarded`, `guarded_headers` and `other_credentials`."""
    # On a port that no service lists, which report-only may reach, the host may know any secret of its name.
    bindings = matches.on_target if matches.granting else matches.named
    services = [binding.service for binding in bindings if binding.service.secrets]
    if not services:
        return (), (), False
    names = {name for service in services for name in service.secrets}
    own = {name for each in services if not client or each.name in client.services for name in each.secrets}
    # Another client's secret is no reason to hold this one's bodies and messages.
    specs = (policy.secrets[name] for name in sorted(names))
    guarded = tuple(spec if spec.name in own else spec.in_head_only for spec in specs)
    headers = tuple(injection.header for service in services for injection in service.inject)
    other_credentials = all(_accepts_other_credentials(service, matches.readings) for service in services)
    return guarded, headers, other_credentials


def _accepts_other_credentials(service: Service, readings: RequestReadings) -> bool:
    """Whether its `other_credentials` rules match every reading."""
    left = readings.possible_for(service)
    for rule in service.other_credentials:
        left -= readings.matched_by(rule)
    return not left


def _details(matches: Matches, row: _TableRow) -> MessageDetails:
    if row.reason is None:
        return _NO_DETAILS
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
