"""What the gate would do with a request, as far as can be told without the network or its headers."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from exitgate.credentials.inject.head import plan_head
from exitgate.credentials.placeholders import Placeholders, issue
from exitgate.credentials.quiet import quiet_rules
from exitgate.network import guard
from exitgate.policy import advice
from exitgate.policy.capture import capture_for
from exitgate.policy.decide import Decision, PolicyRequest, decide
from exitgate.policy.hosts import HostEntry
from exitgate.policy.model import Policy
from exitgate.policy.params import missing_params
from exitgate.policy.rules import Rule
from exitgate.policy.secrets import NAMED
from exitgate.policy.wording import nearest, quote
from exitgate.protocols.message import ProtocolRequest, UnreadableRequest
from exitgate.protocols.reader import read, refusal_for
from exitgate.reasons import Reason, Refusal

_WRITE_THE_NAME = " Here, write {NAME} for the placeholder of the secret NAME."


@dataclass(frozen=True, slots=True)
class DryRunResult:
    """For the policy's owner: unlike a denial, it may name any client's services."""

    request: PolicyRequest
    decision: Decision
    why: str
    fix: str
    quiet: tuple[Rule, ...] = ()
    """The rules that make this denial quiet."""


class DryRun:
    """Takes the gate's steps in the gate's order, for a request with no headers and no body."""

    def __init__(self, policy: Policy, placeholder_key: bytes | None = None) -> None:
        """Without the gate's key, a URL can hold a placeholder only as `{NAME}`."""
        self._policy = policy
        self._key = placeholder_key or bytes(32)

    def outcome(self, request: PolicyRequest) -> DryRunResult:
        policy = self._policy
        decision, caveat = decide(policy, request), ""
        try:
            if decision.unread and not decision.denied_outright:
                request, caveat = _without_a_body(request, decision)
                decision = decide(policy, request)
            if decision.reason is None and policy.secrets:
                plan_head(policy, self._placeholders, request, decision, self._as_sent(request), ())
            if decision.reason is None and decision.captures:
                capture_for(request, decision.captures, decision.secrets)
        except Refusal as error:
            refusal = advice.blame(policy, request, error)
            denial = replace(
                decision, verdict="deny", reason=refusal.reason, secrets=frozenset(), waivable=False
            )
            hint = _WRITE_THE_NAME if refusal.reason is Reason.FOREIGN_CREDENTIAL else ""
            return DryRunResult(request, denial, refusal.why + hint, refusal.fix)
        refused = _refused_address(request, decision) if decision.reason is None else None
        if refused:
            return replace(
                refused, why=advice.blame(policy, request, Refusal(Reason.PRIVATE_ADDRESS, refused.why)).why
            )
        for_owner = replace(decision, details=decision.details._replace(foreign=False))
        why = advice.why(request, for_owner) + _about_clients(policy, request, decision)
        missing = missing_params(policy, request)
        if missing:
            why += f" That is without the param {', '.join(missing)}, which a rule for this host names."
        fix = "" if missing else advice.fix(policy, request, decision)
        return DryRunResult(request, decision, why + caveat, fix, self._quiet_rules(request, decision))

    def _quiet_rules(self, request: PolicyRequest, decision: Decision) -> tuple[Rule, ...]:
        if not self._policy.quiet_index or decision.reason in (None, Reason.UNKNOWN_CLIENT):
            return ()
        return quiet_rules(self._policy, self._placeholders, request, decision, self._as_sent(request), ())

    @cached_property
    def _placeholders(self) -> Placeholders:
        return Placeholders(self._policy.secrets, issue(self._policy, self._key))

    def _as_sent(self, request: PolicyRequest) -> bytes:
        own = self._placeholders.issued[request.client if self._policy.clients else None]
        target = request.path + (f"?{request.query}" if request.query else "")
        return re.sub(NAMED, lambda named: own.get(named[1], named[0]), target).encode("latin-1")


def _without_a_body(request: PolicyRequest, before_reading: Decision) -> tuple[PolicyRequest, str]:
    """The request as the gate would read it with an empty body, and a sentence that says so."""
    found = []
    for protocol in sorted(before_reading.unread):
        try:
            found += read(protocol, ProtocolRequest(request.method, request.path, request.query))
        except UnreadableRequest as cause:
            if before_reading.verdict != "allow":
                raise refusal_for(protocol, cause) from None
            return request, f" The gate could not read it, because {cause}."
    kind = found[0].kind
    caveat = f" That is with an empty body. To judge what a body holds, ask about `{kind} URL NAME...`."
    is_settled = request.method != "POST" or kind == "git-fetch"
    return replace(request, operations=(*request.operations, *found)), "" if is_settled else caveat


def _refused_address(request: PolicyRequest, decision: Decision) -> DryRunResult | None:
    target = request.target
    host, port = decision.route.connect_to or (target.host, target.port)
    address = guard.literal(host)
    kind = None if address is None else guard.refusal(address, port, decision.route, ())
    if kind is None:
        return None
    denial = replace(decision, verdict="deny", reason=Reason.PRIVATE_ADDRESS, secrets=frozenset())
    entry = HostEntry(target.host, target.scheme, target.port)
    pattern = "range" if decision.route.in_range else "wildcard"
    why = f"{host} is {kind}, which no {pattern} covers. To allow it, name {entry} in a service's `hosts`."
    return DryRunResult(request, denial, why, "")


def _about_clients(policy: Policy, request: PolicyRequest, decision: Decision) -> str:
    if decision.details.ceiling and request.client:
        return ""
    if decision.reason is Reason.UNKNOWN_CLIENT and policy.clients:
        hint = nearest(request.client or "", policy.clients) or "."
        return f" Name one, such as {quote(next(iter(policy.clients)))}{hint}"
    if not policy.clients or decision.reason in (None, Reason.DENIED_BY_RULE) or decision.details.expired:
        return ""
    for_anyone = decide(replace(policy, clients={}, shared=False), request)
    if for_anyone.reason or for_anyone.service is None:
        return ""
    return f" The service {quote(for_anyone.service.name)} covers it, but is not among this client's."
