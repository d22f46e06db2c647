"""A denial is not quiet if the request's head also holds a credential that does not belong there."""

from dataclasses import replace

from exitgate.credentials.inject.head import plan_head
from exitgate.credentials.placeholders import Placeholders
from exitgate.http.fields import Fields
from exitgate.policy.decide import Decision, PolicyRequest
from exitgate.policy.model import Policy
from exitgate.policy.quiet import matching_rules
from exitgate.policy.rules import Rule
from exitgate.reasons import Refusal


def quiet_rules(
    policy: Policy,
    placeholders: Placeholders,
    request: PolicyRequest,
    decision: Decision,
    target: bytes,
    fields: Fields,
) -> tuple[Rule, ...]:
    """The rules that make this denial quiet, or none. `target` and `fields` are as the client sent them."""
    rules = matching_rules(policy, request, decision)
    if not rules or decision.details.ceiling:
        return ()
    # The policy's denial comes before the checks of credentials, and would hide what they find.
    # A program sends its usual key with its telemetry, so the host's own secrets are in order.
    if_allowed = replace(decision, secrets=frozenset(spec.name for spec in decision.guarded))
    try:
        plan_head(policy, placeholders, request, if_allowed, target, fields)
    except Refusal:
        return ()
    return rules
