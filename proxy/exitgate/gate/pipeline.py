"""A request's way through the gate, in `Gate._admit`. Any step ends it by raising a `Refusal`.

An engine sends a request on only if `admit` returns a `Forward`. Writing the record is the last step, so
nothing is sent unlogged, and the record says what became of the request.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from exitgate import faults
from exitgate.gate import normalise, secrets, verdicts
from exitgate.gate.approving import Approver
from exitgate.gate.attempt import Attempt
from exitgate.gate.flow import ConnectionInfo, Destination, FillMessage, Flow
from exitgate.gate.masking import ResponseFilter
from exitgate.gate.operations import ModelCalls, Parsers, read_operations, read_terms
from exitgate.gate.senders import Senders
from exitgate.gate.settings import GateSettings, Snapshot
from exitgate.http.fields import changed_names, well_formed
from exitgate.http.messages import Headers, Response
from exitgate.network.authority import CertificateAuthority, Leaf
from exitgate.network.resolver import Resolver
from exitgate.policy.advice import blame
from exitgate.policy.capture import capture_for
from exitgate.policy.counted_calls import is_model_call
from exitgate.policy.decide import Decision, PolicyRequest, decide, is_tcp
from exitgate.policy.hosts import Target
from exitgate.policy.model import Route
from exitgate.policy.operations import ModelTerms
from exitgate.reasons import Reason, Refusal

if TYPE_CHECKING:
    from exitgate.gate.scanning import Scanners

_MOMENT_SECONDS = 0.02
"""A request that has waited longer is checked again, since a token or a service may have ended meanwhile."""


@dataclass(frozen=True, slots=True)
class Forward:
    """Permission to send `flow.request`, as the gate left it."""

    destination: Destination
    filter: ResponseFilter
    attempt: Attempt
    final_replies_only: bool = False
    """The client can take neither an interim reply nor, in HTTP/1, trailers."""
    fill_message: FillMessage | None = None
    """With this, a WebSocket's messages from the client must each pass through it."""


class Gate:
    def __init__(
        self, settings: GateSettings, authority: CertificateAuthority, resolver: Resolver, approver: Approver
    ) -> None:
        self._settings = settings
        self._authority = authority
        self._resolver = resolver
        self._approver = approver
        self._rates = verdicts.Rates()
        self._parsers = Parsers()
        self._model_calls = ModelCalls()
        self._scanners: Scanners | None = None
        self._refreshes: defaultdict[tuple[Path, str | None], deque[float]] = defaultdict(deque)
        self._live: set[Attempt] = set()
        self.senders = Senders(settings)

    async def admit(self, flow: Flow) -> Forward | Response:
        """The verdict on a request: permission to forward it, or the gate's own reply."""
        attempt = Attempt(flow, self.snapshot)
        self._live.add(attempt)
        try:
            return await self._admit(attempt)
        except Refusal as refusal:
            return self._refuse(attempt, refusal)
        except (Exception, asyncio.CancelledError) as error:  # With a failure, it was ended from outside.
            return self._refuse(attempt, flow.failure or faults.report(error))

    async def _admit(self, attempt: Attempt) -> Forward:
        flow = attempt.flow
        assert flow.request
        began = time.monotonic()
        await self.senders.admit(attempt)
        attempt.target = target = normalise.target_of(flow.connection_info, flow.request)
        stripped = [] if target.scheme == "tcp" else normalise.removed_headers(flow.request)
        self._normalise(attempt, target)
        decision, plan = await self._judge(attempt)
        await self.senders.charge(attempt)  # First, so that a job with no budget left uses up no rate.
        if not self._settings.store:  # A shared one has counted them with the budgets.
            self._rates.spend(decision.limited_services)
        while True:
            if decision.verdict == "ask":
                await self._approver.approve(attempt)
            destination = await self._resolve(attempt, target, decision.route)
            body = await plan.body_to_fill(flow)
            if attempt.refresh:
                attempt.refresh.count(self._refreshes[attempt.refresh.path, attempt.client])
                await attempt.refresh.lock(self._settings.source.may_replace)
            values = await attempt.snapshot.keyring.values(plan.names)
            if self._is_current(attempt):
                break
            attempt.unlock_login()
            decision, plan = await self._judge(attempt)  # The policy changed while it waited.
            await self.senders.charge(attempt)
        if time.monotonic() - began > _MOMENT_SECONDS:
            self._check_after_wait(attempt)
        plan.inject(flow, body, values)
        attempt.removed = [*stripped, *plan.removed]
        if attempt.refresh:
            attempt.removed = [*attempt.removed, *attempt.refresh.prepare(flow, values)]
        response_filter = plan.filter(attempt.snapshot.keyring, attempt.head[1])
        if attempt.model_call:
            response_filter = attempt.model_call.reading(response_filter)
        admitted = Forward(destination, response_filter, attempt, fill_message=self._message_filler(attempt))
        self._settings.audit.write_or_refuse("request", attempt.request_record(None))
        if attempt.scan:
            attempt.scan.findings.clear()
        return admitted

    def _normalise(self, attempt: Attempt, target: Target) -> None:
        info, sent = attempt.flow.connection_info, attempt.flow.request
        assert sent
        attempt.request = normalise.normalise(
            info, sent, target, attempt.client, self.senders.params(attempt)
        )
        attempt.head = sent.data.path, sent.headers.fields

    async def _judge(self, attempt: Attempt) -> tuple[Decision, secrets.InjectionPlan]:
        """Under the policy in force. If that changes while the body is being read, it starts again."""
        attempt.judged = False
        while True:
            request, decision = self._decide(attempt)
            if decision.scan and not attempt.scan and attempt.approved_secrets is None:
                await self._scan(attempt, request, decision)
                continue  # To judge what is left of it.
            verdicts.still_scanned(attempt.snapshot.policy, attempt, decision)
            is_counted = is_model_call(request, decision)
            terms = await self._read_terms(attempt, request, decision) if is_counted else None
            if decision.unread:
                request, decision = await self._decide_on_body(attempt, request, decision)
            if not self._is_current(attempt):
                continue
            plan = await self._enforce(attempt, request, decision)
            if is_counted:
                attempt.model_call = await self._model_calls.start(
                    attempt.snapshot.policy, attempt.flow, request, terms or request.model_terms
                )
            if self._is_current(attempt):
                attempt.secrets, attempt.judged = plan.names, True
                return decision, plan

    def _is_current(self, attempt: Attempt) -> bool:
        """Whether the policy that it was judged under is still in force."""
        return attempt.snapshot is self.senders.in_force(attempt)

    def _decide(self, attempt: Attempt) -> tuple[PolicyRequest, Decision]:
        """On what is known so far. A rule that needs more of the body assumes the worst."""
        attempt.snapshot = self.senders.in_force(attempt)
        attempt.request = request = self.senders.with_params(attempt)
        attempt.decision = decision = decide(attempt.snapshot.policy, request)
        verdicts.limit_upload(attempt.flow, decision.limited_services)
        return request, decision

    async def _read_terms(
        self, attempt: Attempt, request: PolicyRequest, decision: Decision
    ) -> ModelTerms | None:
        """Of a model call whose body no rule is going to read."""
        if "model" in decision.unread or decision.verdict == "deny":
            return None
        return request.model_terms or await read_terms(self._parsers, attempt.flow, request)

    async def _decide_on_body(
        self, attempt: Attempt, request: PolicyRequest, blind: Decision
    ) -> tuple[PolicyRequest, Decision]:
        policy = attempt.snapshot.policy
        request, decision = await read_operations(self._parsers, policy, attempt.flow, request, blind)
        attempt.request, attempt.decision = request, decision
        return request, decision

    async def _enforce(
        self, attempt: Attempt, request: PolicyRequest, decision: Decision
    ) -> secrets.InjectionPlan:
        """Raises the first refusal: the policy's, the credential checks', the scan's or a login refresh's."""
        policy, keyring = attempt.snapshot.policy, attempt.snapshot.keyring
        report_only = self._may_waive(request.target)
        attempt.waived = verdicts.enforce(policy, request, decision, report_only=report_only)
        plan = await secrets.plan(policy, keyring, attempt.flow, request, decision)
        if attempt.scan:
            attempt.scan.check()
        attempt.refresh = None
        if decision.captures:
            await self._check_refresh(attempt, request, decision)
        return plan

    async def _scan(self, attempt: Attempt, request: PolicyRequest, decision: Decision) -> None:
        flow, snapshot = attempt.flow, attempt.snapshot
        assert flow.request and decision.scan
        if not self._scanners:
            scanning = await asyncio.to_thread(import_module, "exitgate.gate.scanning")
            self._scanners = self._scanners or scanning.Scanners(self._settings.placeholder_key)
        assert self._scanners
        attempt.scan = scan = await self._scanners.start(decision.scan, snapshot, flow)
        scan.head(attempt.host_spellings())
        if decision.denied_outright or not decision.unread:  # No body is waited for in vain.
            verdicts.enforce(snapshot.policy, request, decision, report_only=self._may_waive(request.target))
        if not scan.refusal:
            await scan.body(is_model_call="model" in decision.unread)
        self._normalise(attempt, request.target)

    def _message_filler(self, attempt: Attempt) -> FillMessage | None:
        assert attempt.request and attempt.decision
        rules = verdicts.message_rules(attempt.request, attempt.decision)
        if rules is None and not (attempt.scan and attempt.request.method == "WS"):
            return None
        from exitgate.gate.messages import MessageInjector

        return MessageInjector(
            rules, attempt, self._settings.audit, partial(self.senders.in_force, attempt), self._check_again
        ).fill

    async def _check_refresh(self, attempt: Attempt, request: PolicyRequest, decision: Decision) -> None:
        from exitgate.gate.refresh import Refresh

        capture = capture_for(request, decision.captures, decision.secrets)
        attempt.refresh = Refresh(capture, attempt.snapshot, attempt.client)
        await attempt.refresh.check(attempt.flow)

    def _may_waive(self, target: Target) -> bool:
        """Report-only opens no tunnel that is not listed, since the log would not show what went through."""
        return self._settings.report_only and (target.scheme != "tcp" or self.is_tunnel(target))

    async def _resolve(self, attempt: Attempt, target: Target, route: Route) -> Destination:
        def log_lookup(name: str) -> None:
            self._settings.audit.write_or_refuse(
                "lookup", {"id": attempt.flow.id, "host": attempt.redact(name)}
            )

        via = self._settings.via if self._settings.via and self._settings.via.carries(target.host) else None
        host, port = route.connect_to or (target.host, target.port)
        # An upstream proxy might resolve a name to an address that the ceiling does not allow.
        must_vet = attempt.snapshot.policy.ceiling and not route.connect_to
        if via and via.resolves(host) and not must_vet and port not in self._resolver.guarded_ports:
            return Destination(target, ((host, port),), route.roots, via, attempt.sender)
        addresses = await self._resolver.resolve(target, route, attempt.flow.share.name, log_lookup)
        return Destination(target, addresses, route.roots, via, attempt.sender)

    def filter_trailers(self, forward: Forward, trailers: Headers) -> Headers:
        if not well_formed(trailers.fields):
            raise Refusal(Reason.BAD_REQUEST, "A trailer is malformed.")
        kept = normalise.harmless_trailers(trailers.fields)
        forward.attempt.removed_trailers = changed_names(trailers.fields, kept)
        if scan := forward.attempt.scan:
            kept = scan.fields(kept, "trailer")
            scan.check()
        return Headers(kept)

    def finish(self, flow: Flow, forward: Forward) -> Response | None:
        """A forwarded exchange has ended. If it failed before any answer, gives the reply."""
        self._live.discard(attempt := forward.attempt)
        self._approver.release(attempt)
        attempt.unlock_login()
        if attempt.meter:
            attempt.meter.settle(forwarded=True)
        answer = None if flow.replied or flow.abandoned else flow.failure
        cost = None
        try:
            cost = attempt.model_call.cost() if attempt.model_call else None
        finally:  # A reservation that was left would keep others waiting for ever.
            attempt.settle_cost(cost)
        record = attempt.response_record(forward.filter.count, forward.filter.removed, answer)
        self._settings.audit.write_best_effort("response", record)
        return attempt.denial(answer) if answer else None

    def intercepts(self, flow: Flow) -> bool:
        """Whether to judge the requests inside this CONNECT. If not, `admit` judges the CONNECT."""
        assert flow.request
        try:
            self.senders.identify(flow)
            target = normalise.tunnel_target(flow.request, "tcp")
        except Refusal:
            return False
        return not self.is_tunnel(target)

    def is_tunnel(self, target: Target) -> bool:
        return is_tcp(self.snapshot.policy, target.host, target.port)

    def may_serve_http(self, target: Target) -> bool:
        """Whether a request to this host and port has any chance."""
        bindings = self.snapshot.policy.bindings(target.host)
        return self._settings.report_only or any(binding.entry.port == target.port for binding in bindings)

    def certificate_for(self, connection_info: ConnectionInfo) -> Leaf:
        return self._authority.leaf(normalise.certificate_name(connection_info))

    def refuse(self, flow: Flow, refusal: Refusal) -> Response:
        """Logs and answers an attempt that never became a request that could be judged."""
        return self._refuse(Attempt(flow, self.snapshot), refusal)

    def log_unused_tunnel(self, flow: Flow) -> None:
        """Clients open spare connections, so this is worth a record only for a host that is not listed."""
        target = normalise.evident_target(flow)
        if target and not self.snapshot.policy.bindings(target.host):
            why = f"No service in the policy allows the host {target.host}. No request followed."
            attempt = Attempt(flow, self.snapshot)
            with suppress(Refusal):
                attempt.quiet = verdicts.is_quiet_connection(
                    self.snapshot, target, self.senders.identify(flow)
                )
            self._refuse(attempt, Refusal(Reason.HOST_NOT_ALLOWED, why))

    def _refuse(self, attempt: Attempt, refusal: Refusal) -> Response:
        self._live.discard(attempt)
        self._approver.release(attempt)
        attempt.unlock_login()
        attempt.target = attempt.target or normalise.evident_target(attempt.flow)
        if attempt.meter:
            attempt.meter.settle(forwarded=False)
        attempt.settle_cost(0)
        if not attempt.client:
            with suppress(Refusal):
                self.senders.note(attempt)
        if attempt.request:
            refusal = blame(attempt.snapshot.policy, attempt.request, refusal)
        attempt.quiet = attempt.quiet or verdicts.is_quiet(attempt, refusal)
        self._settings.audit.write_best_effort("request", attempt.request_record(refusal))
        return attempt.denial(refusal, self._settings.allow_command)

    @property
    def snapshot(self) -> Snapshot:
        return self.senders.snapshot

    def put_in_force(self, snapshot: Snapshot) -> None:
        self.senders.follow(snapshot)
        self.judge_again()

    async def watch_jobs(self) -> None:
        """Looks at the store, and ends what is under way of the jobs that have ended."""
        if not self.senders.jobs:
            return
        try:
            await self.senders.jobs.live.watch()
        finally:
            for attempt in [attempt for attempt in self._live if attempt.job]:
                try:
                    self.senders.identify(attempt.flow)
                except Refusal:
                    attempt.flow.share.run(partial(self._end_unless_allowed, attempt), first=True)

    def clients_under_way(self) -> set[str | None]:
        return {attempt.client for attempt in self._live}

    def judge_again(self, clients: Container[str | None] | None = None) -> None:
        """Ends what is under way, of these clients or of all, and is no longer allowed.

        It goes before each client's other work, so nothing of a client's moves on until it has been done.
        """
        attempts = [attempt for attempt in self._live if clients is None or attempt.client in clients]
        # Each goes ahead of those before it, so the ones that may take long are judged last.
        for attempt in sorted(attempts, key=lambda attempt: attempt.head_size, reverse=True):
            attempt.flow.share.run(partial(self._end_unless_allowed, attempt), first=True)

    def _end_unless_allowed(self, attempt: Attempt) -> None:
        try:
            if attempt in self._live and attempt.request:  # With none, its job is still being looked up.
                self._check_again(attempt)
        except Exception as error:
            attempt.flow.end(error if isinstance(error, Refusal) else faults.report(error))

    def _check_after_wait(self, attempt: Attempt) -> None:
        """The policy is the one that judged it, but its sender, its grant or a service may have ended."""
        if attempt.grant or self.senders.services_expire:
            self._check_again(attempt)
        else:
            self.senders.identify(attempt.flow)

    def _check_again(self, attempt: Attempt) -> None:
        client = self.senders.identify(attempt.flow)
        assert attempt.request
        may_waive = self._may_waive(attempt.request.target)
        request = replace(self.senders.with_params(attempt), client=client, time=time.time())
        verdicts.still_allowed(self.senders.in_force(attempt), attempt, request, report_only=may_waive)
        if self.senders.jobs:
            self.senders.jobs.follow_budgets(self.snapshot.policy, attempt)
