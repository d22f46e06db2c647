"""The addon. `Gate._admit` is the whole way of a request; any stage ends it by raising a `Refusal`.

The engine forwards only what `_admit` returns. The record is its last step, so it says what became of it.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from exitgate import faults
from exitgate.audit.writer import AuditUnavailable
from exitgate.engine.flow import Arrival, Flow
from exitgate.engine.hooks import Destination, Forward, Headers, Response
from exitgate.engine.messages import well_formed
from exitgate.gate import normalise, secrets
from exitgate.gate.attempt import Attempt
from exitgate.gate.masking import Masking, Untouched
from exitgate.gate.setup import Setup
from exitgate.network.authority import Authority, Leaf
from exitgate.network.resolver import Resolver
from exitgate.policy import advice
from exitgate.policy.decide import Decision, Request, decide, is_tcp
from exitgate.policy.hosts import Target
from exitgate.policy.route import Route
from exitgate.reasons import Reason, Refusal


@dataclass(frozen=True, slots=True)
class _Admitted(Forward):
    filter: Masking | Untouched
    attempt: Attempt


class Gate:
    def __init__(self, setup: Setup, authority: Authority, resolver: Resolver) -> None:
        self._setup = setup
        self._authority = authority
        self._resolver = resolver

    async def requestheaders(self, flow: Flow) -> Forward | Response:
        attempt = self._attempt(flow)
        try:
            return await self._admit(attempt)
        except Refusal as refusal:
            return self._refuse(attempt, refusal)
        except (Exception, asyncio.CancelledError) as error:  # With a failure, it was ended from outside.
            return self._refuse(attempt, flow.failure or faults.report(error))

    async def _admit(self, attempt: Attempt) -> Forward:
        flow, keyring = attempt.flow, self._setup.keyring
        assert flow.request
        attempt.target = target = normalise.target_of(flow.arrival, flow.request)
        attempt.request = request = normalise.normalise(flow.arrival, flow.request, target)
        attempt.decision = decision = decide(self._setup.policy, request)
        attempt.waived = self._enforce(request, decision)
        plan = await secrets.plan(keyring, flow, target, decision)
        self._approve(request, decision)
        destination = await self._resolve(attempt, target, decision.route)
        plan.inject(flow, await keyring.values(plan.names))
        attempt.secrets = plan.names
        admitted = _Admitted(destination, plan.filter(keyring), attempt)
        self._write("request", attempt.request_record(None))
        return admitted

    def _enforce(self, request: Request, decision: Decision) -> Refusal | None:
        """Raise the policy's denial, or return it if report-only sets it aside."""
        if decision.reason is None:
            return None
        mend = advice.mend(self._setup.policy, request, decision)
        refusal = Refusal(decision.reason, advice.why(request, decision), mend=mend)
        if self._setup.report_only and decision.reason is not Reason.DENIED_BY_RULE and not decision.asked:
            return refusal
        raise refusal

    def _approve(self, request: Request, decision: Decision) -> None:
        if decision.verdict == "ask":
            raise Refusal(Reason.APPROVAL_DENIED, f"{advice.why(request, decision)} Nobody can be asked.")

    async def _resolve(self, attempt: Attempt, target: Target, route: Route) -> Destination:
        def log_lookup(name: str) -> None:
            self._write("lookup", {"id": attempt.flow.id, "host": attempt.redact(name)})

        via = self._setup.via if self._setup.via and self._setup.via.carries(target.host) else None
        host, port = route.connect_to or (target.host, target.port)
        if via and via.resolves(host):
            return Destination(target, ((host, port),), route.ca_file, via)
        return Destination(
            target, await self._resolver.resolve(target, route, log_lookup), route.ca_file, via
        )

    def requesttrailers(self, flow: Flow, trailers: Headers) -> Headers:
        if not well_formed(trailers.fields):
            raise Refusal(Reason.BAD_REQUEST, "A trailer is malformed.")
        return Headers(normalise.harmless_trailers(trailers.fields))

    def response(self, flow: Flow, forward: Forward) -> Response | None:
        assert isinstance(forward, _Admitted)
        answer = None if flow.replied or flow.abandoned else flow.failure
        with suppress(Refusal):
            self._write("response", forward.attempt.response_record(forward.filter.count, answer))
        return forward.attempt.denial(answer) if answer else None

    def http_connect(self, flow: Flow) -> bool:
        assert flow.request
        try:
            target = normalise.tunnel_target(flow.request, "tcp")
        except Refusal:
            return False
        return not is_tcp(self._setup.policy, target.host, target.port)

    def tls_start_client(self, arrival: Arrival) -> Leaf:
        return self._authority.leaf(normalise.certificate_name(arrival))

    def error(self, flow: Flow, refusal: Refusal) -> Response:
        return self._refuse(self._unjudged(flow), refusal)

    def tunnel_unused(self, flow: Flow) -> None:
        """Clients open spare connections, so this is worth a record only for a host that is not listed."""
        attempt = self._unjudged(flow)
        if attempt.target and not self._setup.policy.bindings(attempt.target.host):
            why = f"No service in the policy allows the host {attempt.target.host}. No request followed."
            self._refuse(attempt, Refusal(Reason.HOST_NOT_ALLOWED, why))

    def _attempt(self, flow: Flow) -> Attempt:
        return Attempt(flow, self._setup.keyring.redact, self._setup.policy.hash)

    def _unjudged(self, flow: Flow) -> Attempt:
        attempt = self._attempt(flow)
        with suppress(Refusal):
            arrival, request = flow.arrival, flow.request
            attempt.target = (
                normalise.target_of(arrival, request) if request else normalise.arrival_target(arrival)
            )
        return attempt

    def _refuse(self, attempt: Attempt, refusal: Refusal) -> Response:
        with suppress(Refusal):
            self._write("request", attempt.request_record(refusal))
        return attempt.denial(refusal)

    def _write(self, event: str, fields: Mapping[str, object]) -> None:
        try:
            self._setup.audit.write(event, fields)
        except AuditUnavailable:
            why = "The gate cannot write its audit log, and lets nothing out until it can."
            raise Refusal(Reason.AUDIT_UNAVAILABLE, why) from None
