"""From the policy's decision to a refusal: for a new request, and for one under way at a reload."""

import time
from dataclasses import replace

from exitgate.gate.attempt import Attempt
from exitgate.policy import advice
from exitgate.policy.decide import Decision, Request, decide
from exitgate.policy.policy import Policy
from exitgate.reasons import Reason, Refusal


def enforce(policy: Policy, request: Request, decision: Decision, *, report_only: bool) -> Refusal | None:
    """Raise the policy's denial, or return it if report-only sets it aside."""
    if decision.reason is None:
        return None
    refusal = Refusal(
        decision.reason, advice.why(request, decision), mend=advice.mend(policy, request, decision)
    )
    if report_only and decision.waivable:
        return refusal
    raise refusal


def still_allowed(policy: Policy, attempt: Attempt, client: str | None, *, report_only: bool) -> None:
    """Raises a `Refusal` unless the request would now be sent as it was."""
    assert attempt.request and attempt.decision
    if attempt.flow.undecided:  # It would go on to be judged by the old policy.
        why = "The policy changed while this request's body was being read. Nothing was sent: try again."
        raise Refusal(Reason.UPSTREAM_ERROR, why, status=503)
    request = replace(attempt.request, client=client, time=time.time())
    decision = decide(policy, request)
    enforce(policy, request, decision, report_only=report_only)
    if decision.verdict == "ask" and attempt.decision.verdict != "ask":
        raise Refusal(Reason.APPROVAL_DENIED, "The policy has changed, and this request now needs approval.")
    if withdrawn := set(attempt.secrets) - decision.secrets:
        why = f"The policy has changed, and this request may no longer carry {', '.join(sorted(withdrawn))}."
        raise Refusal(Reason.SECRET_NOT_ALLOWED, why)
    if not decision.route.still_reaches(attempt.decision.route):
        raise Refusal(Reason.UPSTREAM_ERROR, "The policy has changed how this host is reached.", status=503)
