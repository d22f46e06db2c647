"""The addon. `Gate._admit` is the whole way of a request; any stage ends it by raising a `Refusal`.

The engine forwards only what `_admit` returns. The record is its last step, so it says what became of it.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from exitgate import faults
from exitgate.engine.flow import Arrival, Flow
from exitgate.engine.hooks import Destination, Forward, Headers, Response
from exitgate.engine.messages import well_formed
from exitgate.gate import budgets, journal, normalise, secrets, verdicts
from exitgate.gate.approving import Approver
from exitgate.gate.attempt import Attempt
from exitgate.gate.identify import identify
from exitgate.gate.masking import Masking, Untouched
from exitgate.gate.reading import look_inside
from exitgate.gate.setup import Setup
from exitgate.gate.snapshot import Snapshot
from exitgate.network.authority import Authority, Leaf
from exitgate.network.resolver import Resolver
from exitgate.policy.decide import decide, is_tcp
from exitgate.policy.hosts import Target
from exitgate.policy.route import Route
from exitgate.reasons import Reason, Refusal


@dataclass(frozen=True, slots=True)
class _Admitted(Forward):
    filter: Masking | Untouched
    attempt: Attempt


class Gate:
    def __init__(self, setup: Setup, authority: Authority, resolver: Resolver, approver: Approver) -> None:
        self._setup = setup
        self._authority = authority
        self._resolver = resolver
        self._approver = approver
        self._rates = budgets.Rates()
        self._live: set[Attempt] = set()
        self.put_in_force(Snapshot(setup.policy, setup.keyring))

    async def requestheaders(self, flow: Flow) -> Forward | Response:
        attempt = Attempt(flow, self.snapshot)
        self._live.add(attempt)
        try:
            return await self._admit(attempt)
        except Refusal as refusal:
            return self._refuse(attempt, refusal)
        except (Exception, asyncio.CancelledError) as error:  # With a failure, it was ended from outside.
            return self._refuse(attempt, flow.failure or faults.report(error))

    async def _admit(self, attempt: Attempt) -> Forward:
        flow, policy, keyring = attempt.flow, attempt.snapshot.policy, attempt.snapshot.keyring
        assert flow.request
        attempt.client = client = self._identify(flow)
        attempt.target = target = normalise.target_of(flow.arrival, flow.request)
        attempt.request = request = normalise.normalise(flow.arrival, flow.request, target, client)
        attempt.decision = decision = decide(policy, request)
        budgets.limit_upload(flow, decision.budgeted)
        if decision.unread:
            attempt.request, attempt.decision = request, decision = await look_inside(
                policy, flow, request, decision
            )
        attempt.waived = verdicts.enforce(policy, request, decision, report_only=self._setup.report_only)
        plan = await secrets.plan(policy, keyring, flow, request, decision)
        attempt.secrets = plan.names
        self._rates.spend(decision.budgeted)
        if decision.verdict == "ask":
            await self._approver.approve(attempt)
        destination = await self._resolve(attempt, target, decision.route)
        plan.inject(flow, await keyring.values(plan.names))
        admitted = _Admitted(destination, plan.filter(keyring), attempt)
        journal.before(self._setup.audit, "request", attempt.request_record(None))
        return admitted

    def _identify(self, flow: Flow) -> str | None:
        return self._setup.client or identify(self.snapshot, flow)

    async def _resolve(self, attempt: Attempt, target: Target, route: Route) -> Destination:
        def log_lookup(name: str) -> None:
            journal.before(self._setup.audit, "lookup", {"id": attempt.flow.id, "host": attempt.redact(name)})

        via = self._setup.via if self._setup.via and self._setup.via.carries(target.host) else None
        host, port = route.connect_to or (target.host, target.port)
        by_proxy = via and via.resolves(host)
        addresses = ((host, port),) if by_proxy else await self._resolver.resolve(target, route, log_lookup)
        return Destination(target, addresses, route.roots, via, attempt.client)

    def requesttrailers(self, flow: Flow, trailers: Headers) -> Headers:
        if not well_formed(trailers.fields):
            raise Refusal(Reason.BAD_REQUEST, "A trailer is malformed.")
        return Headers(normalise.harmless_trailers(trailers.fields))

    def response(self, flow: Flow, forward: Forward) -> Response | None:
        assert isinstance(forward, _Admitted)
        self._live.discard(attempt := forward.attempt)
        answer = None if flow.replied or flow.abandoned else flow.failure
        journal.after(self._setup.audit, "response", attempt.response_record(forward.filter.count, answer))
        return attempt.denial(answer) if answer else None

    def http_connect(self, flow: Flow) -> bool:
        assert flow.request
        try:
            self._identify(flow)
            target = normalise.tunnel_target(flow.request, "tcp")
        except Refusal:
            return False
        return not is_tcp(self.snapshot.policy, target.host, target.port)

    def tls_start_client(self, arrival: Arrival) -> Leaf:
        return self._authority.leaf(normalise.certificate_name(arrival))

    def error(self, flow: Flow, refusal: Refusal) -> Response:
        return self._refuse(Attempt(flow, self.snapshot), refusal)

    def tunnel_unused(self, flow: Flow) -> None:
        """Clients open spare connections, so this is worth a record only for a host that is not listed."""
        target = normalise.evident_target(flow)
        if target and not self.snapshot.policy.bindings(target.host):
            why = f"No service in the policy allows the host {target.host}. No request followed."
            self.error(flow, Refusal(Reason.HOST_NOT_ALLOWED, why))

    def _refuse(self, attempt: Attempt, refusal: Refusal) -> Response:
        self._live.discard(attempt)
        attempt.target = attempt.target or normalise.evident_target(attempt.flow)
        with suppress(Refusal):
            attempt.client = attempt.client or self._identify(attempt.flow)
        journal.after(self._setup.audit, "request", attempt.request_record(refusal))
        return attempt.denial(refusal)

    def put_in_force(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._approver.forget_grants()
        self._judge_again()

    def end_what_expired(self) -> None:
        if time.time() >= self._next_expiry:
            self._judge_again()

    def _judge_again(self) -> None:
        policy, now = self.snapshot.policy, time.time()
        ends = (service.expires.timestamp() for service in policy.services.values() if service.expires)
        self._next_expiry = min((end for end in ends if end >= now), default=float("inf"))
        for attempt in self._live:
            try:
                client = self._identify(attempt.flow)
                verdicts.still_allowed(policy, attempt, client, report_only=self._setup.report_only)
            except Exception as error:
                attempt.flow.end(error if isinstance(error, Refusal) else faults.report(error))
