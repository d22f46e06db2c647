"""From the policy's decision to a refusal: for a new request, and for one that is under way."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from exitgate.credentials.inject.head import plan_head
from exitgate.gate.attempt import Attempt
from exitgate.gate.flow import Flow, UploadLimit
from exitgate.gate.settings import Snapshot
from exitgate.policy import advice
from exitgate.policy.decide import Decision, PolicyRequest, decide
from exitgate.policy.hosts import Target
from exitgate.policy.model import Policy, Service
from exitgate.reasons import USE_POST, Reason, Refusal, rate_limited

if TYPE_CHECKING:
    from exitgate.credentials.inject.message import MessageRules


def enforce(
    policy: Policy, request: PolicyRequest, decision: Decision, *, report_only: bool
) -> Refusal | None:
    """Raise the policy's denial, or return it if report-only sets it aside."""
    if decision.reason is None:
        return None
    refusal = Refusal(
        decision.reason,
        advice.why(request, decision),
        fix=advice.fix(policy, request, decision),
        status=USE_POST if decision.model_rule else None,
    )
    if report_only and decision.waivable:
        return refusal
    raise refusal


def is_quiet(attempt: Attempt, refusal: Refusal) -> bool:
    """Whether this refusal is one that the policy's `quiet` rules expect."""
    policy, request, decision = attempt.snapshot.policy, attempt.request, attempt.decision
    if not (policy.quiet_index and request and decision and refusal.reason is decision.reason):
        return False
    from exitgate.credentials.quiet import quiet_rules

    return bool(quiet_rules(policy, attempt.snapshot.keyring, request, decision, *attempt.head))


def is_quiet_connection(snapshot: Snapshot, target: Target, client: str | None) -> bool:
    """The same, for a connection on which no request followed."""
    if not snapshot.policy.quiet_index:
        return False
    from exitgate.policy.quiet import expects_connection

    expected = expects_connection(snapshot.policy, target.host, target.port, client)
    return expected and not snapshot.keyring.finder.find(target.host.encode())


def still_allowed(snapshot: Snapshot, attempt: Attempt, request: PolicyRequest, *, report_only: bool) -> None:
    """Raises a `Refusal` unless the request would now be sent as it was."""
    assert attempt.decision
    policy = snapshot.policy
    decision = decide(policy, request)
    if not attempt.judged:  # It will be judged in full once its body has come.
        if decision.denied_outright or not decision.unread:
            enforce(policy, request, decision, report_only=report_only)
        return
    enforce(policy, request, decision, report_only=report_only)
    if decision.verdict == "ask" and attempt.decision.verdict != "ask":
        raise Refusal(Reason.APPROVAL_DENIED, "The policy has changed, and this request now needs approval.")
    if decision.verdict == "ask" and attempt.grant and not attempt.grant.holds:
        raise Refusal(Reason.APPROVAL_DENIED, "The approval under which this request passed has ended.")
    if withdrawn := set(attempt.secrets) - decision.secrets:
        why = f"The policy has changed, and this request may no longer carry {', '.join(sorted(withdrawn))}."
        raise Refusal(Reason.SECRET_NOT_ALLOWED, why)
    if message_rules(request, decision) != message_rules(request, attempt.decision):
        why = "The policy has changed which credentials this WebSocket's messages may carry."
        raise Refusal(Reason.SECRET_NOT_ALLOWED, why)
    still_scanned(policy, attempt, decision)
    if decision.captures and not attempt.refresh:
        raise Refusal(Reason.REQUEST_NOT_ALLOWED, "The policy has changed, and now captures this reply.")
    if not decision.route.still_reaches(attempt.decision.route):
        raise Refusal(Reason.UPSTREAM_ERROR, "The policy has changed how this host is reached.", status=503)
    plan_head(policy, snapshot.keyring, request, decision, *attempt.head)
    limit_upload(attempt.flow, decision.limited_services)


def still_scanned(policy: Policy, attempt: Attempt, decision: Decision) -> None:
    """Raises a `Refusal` if more may yet be sent, under a weaker scan than the policy now asks for."""
    assert attempt.request
    if not decision.scan or (attempt.flow.sent_whole and attempt.request.method != "WS"):
        return
    if not (attempt.scan and attempt.scan.satisfies(decision.scan, policy)):
        why = "The policy has changed how this request is scanned for keys. Send it again."
        raise Refusal(Reason.REQUEST_NOT_ALLOWED, why)


def message_rules(request: PolicyRequest, decision: Decision) -> "MessageRules | None":
    """None unless it opens a WebSocket to a host that takes a secret in a message."""
    if request.method != "WS" or not decision.guarded:
        return None
    from exitgate.credentials.inject.message import MessageRules

    return MessageRules.of(decision)


def limit_upload(flow: Flow, services: Sequence[Service]) -> None:
    """Refuses a body that is declared too long now, and any other when it gets there."""
    limits = [(service.max_upload, service.name) for service in services if service.max_upload is not None]
    limit = None
    if limits:
        size, name = min(limits)
        why = f'The service "{name}" lets a request upload at most {size:,} bytes (max_upload).'
        limit = UploadLimit(size, why)
    flow.body.limit(limit)


class Rates:
    """A sliding window: no span of a rate's length ever holds more than its count."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._times: defaultdict[str, deque[float]] = defaultdict(deque)

    def spend(self, services: Sequence[Service]) -> None:
        """One request from each service's rate, or from none."""
        now = self._clock()
        rated = [service for service in services if service.rate]
        waits = [(self._wait(service, now), service.name, str(service.rate)) for service in rated]
        if waits and (longest := max(waits))[0] > 0:
            raise rate_limited(*longest[1:], longest[0])
        for service in rated:
            self._times[service.name].append(now)

    def _wait(self, service: Service, now: float) -> float:
        rate, times = service.rate, self._times[service.name]
        assert rate
        while times and times[0] <= now - rate.seconds:
            times.popleft()
        return times[-rate.count] + rate.seconds - now if len(times) >= rate.count else 0
