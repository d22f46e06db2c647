"""The stage that holds a request for a person. Nothing of it is looked up or sent before they say yes."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from exitgate.approvals import view
from exitgate.approvals.client import directory_in
from exitgate.approvals.grants import GrantKey, Grants, grant_key
from exitgate.approvals.queue import Answer, HeldRequest, PendingApproval
from exitgate.approvals.server import ApprovalListener
from exitgate.approvals.spool import Spool
from exitgate.audit.records import ApprovalRecord
from exitgate.gate.attempt import Attempt
from exitgate.gate.normalise import harmless_trailers
from exitgate.gate.settings import GateSettings
from exitgate.gate.verdicts import message_rules
from exitgate.http.fields import basic, end_to_end
from exitgate.limits import HELD_BYTES, HELD_REQUESTS, SHOWN_BODY_BYTES
from exitgate.quota import Quota
from exitgate.reasons import Reason, Refusal
from exitgate.terminal import escape_terminal, warn


class Approver:
    def __init__(self, settings: GateSettings) -> None:
        self._settings = settings
        self._approvals = settings.approvals
        self._timeout = settings.limits.approval_timeout
        self._directory = directory_in(settings.state.directory)
        self._listener: ApprovalListener | None = None
        self.grants = Grants(settings.policy)
        self._disk = Quota(HELD_BYTES, "the disk")
        self._held_by: Counter[str | None] = Counter()
        self._grant_keys: dict[str, GrantKey] = {}

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """A policy that gains its first `ask` rule later gets the socket with its first held request."""
        if any(service.ask for service in self._settings.policy.services.values()) and (
            cause := self._listen()
        ):
            warn(escape_terminal(f"`exitgate approvals` cannot reach this gate: {self._directory}: {cause}"))
        try:
            yield
        finally:
            if self._listener:
                self._listener.close()

    async def approve(self, attempt: Attempt) -> None:
        """Returns only if a person has approved this request, or one like it for a time."""
        assert attempt.request
        secrets = _secrets_of(attempt)
        key = grant_key(attempt.request, secrets)
        if attempt.approved_secrets is not None:  # It is being judged again, under a new policy.
            if not set(secrets) <= set(attempt.approved_secrets):
                why = "The policy has changed, and this request would carry a secret that was not approved."
                raise Refusal(Reason.APPROVAL_DENIED, why)
            return
        await self._pass_or_hold(attempt, key)
        attempt.approved_secrets = secrets

    def release(self, attempt: Attempt) -> None:
        """The request has ended. Only a replica has something to stop watching."""

    async def _pass_or_hold(self, attempt: Attempt, key: GrantKey) -> None:
        if not self._passes_unasked(attempt, key):
            await self._hold(attempt, key)

    async def _hold(self, attempt: Attempt, key: GrantKey) -> None:
        self._check_room(attempt)
        self._held_by[attempt.sender] += 1
        try:
            body = await self._take_body(attempt)
            await self._ask(attempt, present(attempt, body, self._timeout), key)
        finally:
            self._held_by -= Counter([attempt.sender])

    def _passes_unasked(self, attempt: Attempt, key: GrantKey) -> bool:
        grant = self.grants.covering(key)
        if grant:
            attempt.grant, attempt.approval = grant, grant.approval
        return grant is not None

    def _listen(self) -> str | None:
        """Why there is no socket, if there is none."""
        try:
            self._listener = self._listener or ApprovalListener(self._directory, self._approvals)
        except OSError as error:
            return error.strerror or str(error)
        return None

    def _check_room(self, attempt: Attempt) -> None:
        if (cause := self._listen()) and not self._approvals.attended:
            why = f"Nobody can be asked, because the gate cannot use its state directory: {cause}."
            raise Refusal(Reason.APPROVAL_DENIED, f"{attempt.why} {why}")
        if self._held_by[attempt.sender] >= HELD_REQUESTS:
            why = f"{HELD_REQUESTS} requests of this client are waiting for a person already."
            raise Refusal(Reason.APPROVAL_DENIED, f"{attempt.why} {why}")

    async def _take_body(self, attempt: Attempt) -> Spool:
        assert attempt.target
        body = Spool(str(self._directory) if self._listener else None, self._disk, attempt.flow.share.name)
        try:
            if attempt.target.scheme != "tcp":
                async with asyncio.timeout(self._timeout):
                    await attempt.flow.body.move_to(body)
        except TimeoutError:
            why = f"A person sees its body whole, and that had not ended after {self._timeout:g} s."
            raise Refusal(Reason.APPROVAL_TIMEOUT, f"{attempt.why} {why}") from None
        return body

    async def _ask(self, attempt: Attempt, held: HeldRequest, key: GrantKey) -> None:
        if not self.grants.covering(key):
            self._settings.audit.write_best_effort("held", attempt.held_record(held.secrets, held.until))
        try:
            answer = None if self.grants.covering(key) else await self._wait(held, key)
        except asyncio.CancelledError:
            self._settings.audit.write_best_effort("approval", _record(held, None) | {"outcome": "withdrawn"})
            raise
        if answer is None and self._passes_unasked(attempt, key):
            return
        attempt.approval = held.id
        if answer and answer.approve:
            self._settings.audit.write_or_refuse("approval", _record(held, answer))
            if answer.seconds:
                self._grant(key, held.id, answer.seconds)
            return
        self._settings.audit.write_best_effort("approval", _record(held, answer))
        if answer:
            raise Refusal(Reason.APPROVAL_DENIED, f"{held.why} A person declined it, and nothing was sent.")
        why = f"Nobody answered within {self._timeout:g} s (--approval-timeout), and nothing was sent."
        raise Refusal(Reason.APPROVAL_TIMEOUT, f"{held.why} {why}")

    async def _wait(self, held: HeldRequest, key: GrantKey) -> Answer | None:
        loop, settled = asyncio.get_running_loop(), asyncio.Event()
        pending = PendingApproval(held, lambda: loop.call_soon_threadsafe(settled.set))
        self._approvals.add(pending)
        self._grant_keys[held.id] = key
        try:
            if not self._approvals.attended:
                # Standard error is often kept as a log, and like the audit log it gets no query value.
                headline = view.headline(replace(held, url=held.url.partition("?")[0]))
                warn(f"waiting for a person: {headline}; see `exitgate approvals show {held.id}`")
            with suppress(TimeoutError):
                await asyncio.wait_for(settled.wait(), self._timeout)
        finally:
            del self._grant_keys[held.id]
            self._approvals.settle(held.id, None)
        return pending.answer

    def _grant(self, key: GrantKey, approval: str, seconds: float) -> None:
        self.grants.add(key, approval, seconds)
        for request_id, other in self._grant_keys.items():
            if other == key:
                self._approvals.settle(request_id, None)


def _record(held: HeldRequest, answer: Answer | None) -> ApprovalRecord:
    return {
        "id": held.id,
        "outcome": ("approved" if answer.approve else "denied") if answer else "timeout",
        "by": answer.by if answer else None,
        "via": answer.via if answer else None,
        "seconds": answer.seconds if answer else None,
        "waited_ms": round(max(0, time.time() - held.since) * 1000, 1),
        "body_sha256": held.body_sha256,
    }


_MOST_OPERATIONS = 1000


def present(attempt: Attempt, body: Spool, timeout: float) -> HeldRequest:
    request, decision, sent = attempt.request, attempt.decision, attempt.flow.request
    assert request and decision and sent
    target, redact = request.target, attempt.redact
    url = f"{target.scheme}://{target.authority}{request.path}{'?' if request.query else ''}{request.query}"
    # Only what would be sent on, which a client's token for the gate is not.
    fields = [] if target.scheme == "tcp" else end_to_end(sent.headers.fields)
    fields += [(b"(trailer) " + name, value) for name, value in harmless_trailers(attempt.flow.body.trailers)]
    start = redact(_text(body.read(0, 2 * SHOWN_BODY_BYTES)))
    # The client chooses the order, and could push what needs approval off the screen.
    overrides = (f"may be taken for {method}" for method in request.overrides)
    operations = list(dict.fromkeys([*decision.at_issue, *overrides, *request.operations]))
    if len(operations) > _MOST_OPERATIONS:
        operations[_MOST_OPERATIONS:] = [f"and {len(operations) - _MOST_OPERATIONS:,} more"]
    return HeldRequest(
        id=attempt.flow.id,
        client=attempt.client,
        job=attempt.job_id,
        method=redact(request.method),
        url=redact(url),
        service=decision.service.name if decision.service else None,
        secrets=list(_secrets_of(attempt)),
        operations=[redact(str(operation)) for operation in operations],
        why=redact(attempt.why),
        headers=[redact(_header_line(name, value, redact)) for name, value in fields],
        body=start[:SHOWN_BODY_BYTES],
        body_bytes=body.size,
        body_whole=len(start) <= SHOWN_BODY_BYTES and body.size <= 2 * SHOWN_BODY_BYTES,
        body_sha256=body.digest.hexdigest() if body.size else None,
        since=time.time(),
        until=time.time() + timeout,
    )


def _secrets_of(attempt: Attempt) -> tuple[str, ...]:
    """To approve a WebSocket is to approve the secrets that its messages may carry too."""
    assert attempt.request and attempt.decision
    rules = message_rules(attempt.request, attempt.decision)
    return tuple(sorted(rules.allowed.union(attempt.secrets))) if rules else attempt.secrets


def _header_line(name: bytes, value: bytes, redact: Callable[[str], str]) -> str:
    """Basic credentials that hold a key are decoded, since it could not be redacted in base64."""
    login = basic(value)
    if login and "{key:" in redact(_text(login[1])):
        value = b"".join(login)
    return _text(b"%b: %b" % (name, value))


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")
