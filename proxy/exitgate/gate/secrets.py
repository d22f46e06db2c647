"""Applying the credential rules to a flow: its head, and its body where a secret or a signature needs it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypedDict

from exitgate.credentials import body, copies, inject, sigv4
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.sources import Secret
from exitgate.engine.flow import Flow
from exitgate.engine.messages import declared_length
from exitgate.gate import signing
from exitgate.gate.masking import Masking, Untouched
from exitgate.limits import BUFFERED_BODY_BYTES
from exitgate.policy.decide import Decision, Request
from exitgate.policy.policy import Policy
from exitgate.policy.secrets import SecretSpec
from exitgate.reasons import Reason, Refusal


class _Rules(TypedDict):
    allowed: frozenset[str]
    guarded: tuple[SecretSpec, ...]
    other_credentials: bool
    client: str | None


@dataclass(frozen=True, slots=True)
class Plan:
    _decision: Decision
    _head: inject.Plan
    _body: body.BodyPlan | None
    _signing: sigv4.Signing | None

    @property
    def names(self) -> tuple[str, ...]:
        in_body = self._body.secrets if self._body else ()
        return tuple(
            sorted({*self._head.secrets, *in_body, *(self._signing.keys.names if self._signing else ())})
        )

    def inject(self, flow: Flow, values: Mapping[str, Secret]) -> None:
        assert flow.request
        flow.request.data.path, fields = self._head.apply(values)
        flow.request.headers.fields = tuple(fields)
        if self._body and self._body.secrets:
            flow.replace_body(self._body.apply(values))
        if self._signing:
            signing.sign(flow, self._signing, values)

    def filter(self, keyring: Keyring) -> Masking | Untouched:
        if guarded := self._decision.guarded:
            return Masking(keyring.masker(guarded), drops_cookies=self._head.drops_cookies)
        return Untouched()


async def plan(policy: Policy, keyring: Keyring, flow: Flow, request: Request, decision: Decision) -> Plan:
    assert flow.request
    # A raw tunnel's CONNECT is addressed to the gate: none of it goes on.
    fields = () if request.target.scheme == "tcp" else flow.request.headers.fields
    rules: _Rules = {
        "allowed": decision.secrets,
        "guarded": decision.guarded,
        "other_credentials": decision.other_credentials,
        "client": request.client,
    }
    target, signed = flow.request.data.path, None
    if any(spec.signing for spec in decision.guarded):
        signed = sigv4.plan(keyring, target, fields, allowed=decision.secrets, client=request.client)
    head = inject.plan(
        keyring,
        target,
        sigv4.unsigned(fields) if signed else fields,
        host=request.target.host,
        injections=() if signed else decision.inject,
        guarded_headers=decision.guarded_headers,
        **rules,
    )
    wants_body = body.wants_body(decision.guarded, fields)
    in_body = await _plan_body(keyring, flow, fields, rules) if wants_body else None
    if signed and in_body and in_body.secrets:
        why = f"A request that the gate signs cannot also carry {', '.join(in_body.secrets)} in its body."
        raise Refusal(Reason.SECRET_NOT_ALLOWED, why)
    if signed:
        copies.check(policy, request, fields, signed.keys.key_id)
        signed = await signing.prepare(flow, signed, may_mint=decision.other_credentials)
    return Plan(decision, head, in_body, signed)


async def _plan_body(keyring: Keyring, flow: Flow, fields: inject.Fields, rules: _Rules) -> body.BodyPlan:
    too_long = (declared_length(fields) or 0) > BUFFERED_BODY_BYTES
    if too_long or (content := await flow.read_body(BUFFERED_BODY_BYTES)) is None:
        why = (
            f"A body that may hold a secret is read whole, and this is over {BUFFERED_BODY_BYTES >> 20} MiB."
        )
        raise Refusal(Reason.TOO_LARGE, why)
    return body.plan_body(keyring, content, fields, **rules)
