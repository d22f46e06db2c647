"""Applying the credential rules to a flow: its head, and its body where a secret or a signature needs it."""

import asyncio
import hashlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import import_module

from exitgate.credentials.aws import sigv4
from exitgate.credentials.aws.sigv4 import Signing, check_mints_nothing
from exitgate.credentials.inject import body
from exitgate.credentials.inject.head import HeadPlan, plan_head
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.sources import Secret
from exitgate.gate.flow import Flow
from exitgate.gate.masking import MaskingFilter, ResponseFilter
from exitgate.http.fields import Fields, body_kind, end_to_end, without
from exitgate.limits import BUFFERED_BODY_BYTES, LARGE_BODY_BYTES
from exitgate.policy.decide import Decision, PolicyRequest
from exitgate.policy.model import Policy
from exitgate.reasons import Reason, Refusal


@dataclass(frozen=True, slots=True)
class InjectionPlan:
    names: tuple[str, ...]
    """Of the secrets that the request is to carry."""
    _decision: Decision
    _head: HeadPlan
    _body: body.BodyPlan | None
    _signing: sigv4.Signing | None

    @property
    def removed(self) -> tuple[str, ...]:
        return self._head.removed

    async def body_to_fill(self, flow: Flow) -> bytes | None:
        """It is read again, since a body that waits for a person is kept on disk."""
        return await flow.body.read(LARGE_BODY_BYTES) if self._body and self._body.secrets else None

    def inject(self, flow: Flow, content: bytes | None, values: Mapping[str, Secret]) -> None:
        assert flow.request
        flow.request.data.path, fields = self._head.apply(values)
        flow.request.headers.fields = tuple(fields)
        if self._body and content is not None:
            flow.body.replace(self._body.apply(content, values))
        if self._signing:
            sign(flow, self._signing, values)

    def filter(self, keyring: Keyring, sent: Fields) -> ResponseFilter:
        """`sent` is the head as the client sent it."""
        if masked := self._decision.masked:
            return MaskingFilter(keyring.masker(masked), sent, drops_cookies=self._head.drops_cookies)
        return ResponseFilter()


async def plan(
    policy: Policy, keyring: Keyring, flow: Flow, request: PolicyRequest, decision: Decision
) -> InjectionPlan:
    assert flow.request
    fields = flow.request.headers.fields
    head, signed = plan_head(policy, keyring, request, decision, flow.request.data.path, fields)
    in_body = None
    if request.target.scheme != "tcp" and body.wants_body(decision.guarded, fields):
        in_body = await _plan_body(keyring, flow, request, decision)
    if signed and in_body and in_body.secrets:
        why = f"A request that the gate signs cannot also carry {', '.join(in_body.secrets)} in its body."
        raise Refusal(Reason.SECRET_NOT_ALLOWED, why)
    if signed:
        signed = await prepare(flow, signed, may_mint=decision.other_credentials)
    names = {*head.secrets, *(in_body.secrets if in_body else ()), *(signed.keys.names if signed else ())}
    return InjectionPlan(tuple(sorted(names)), decision, head, in_body, signed)


async def _plan_body(
    keyring: Keyring, flow: Flow, request: PolicyRequest, decision: Decision
) -> body.BodyPlan | None:
    assert flow.request
    fields = flow.request.headers.fields
    has_files = body_kind(fields) == "multipart"
    limit = LARGE_BODY_BYTES if has_files else BUFFERED_BODY_BYTES
    content = await flow.body.read(limit)
    if content is None and has_files and decision.other_credentials:
        return None
    if content is None:
        why = f"A body that may hold a secret is read whole, and this is over {limit >> 20} MiB."
        raise Refusal(Reason.TOO_LARGE, why)
    return body.plan_body(
        keyring,
        content,
        fields,
        allowed=decision.secrets,
        guarded=decision.guarded,
        other_credentials=decision.other_credentials,
        client=request.client,
    )


_SIGNER = "exitgate.credentials.aws.signer"


async def prepare(flow: Flow, signing: Signing, *, may_mint: bool) -> Signing:
    """All that takes time."""
    assert flow.request
    if not hasattr(sys.modules.get(_SIGNER), "sign"):
        await asyncio.to_thread(import_module, _SIGNER)
    if signing.service.lower() == "sts" and not may_mint:
        check_mints_nothing(flow.request.data.path, flow.request.headers.fields, await _body(flow))
    if signing.payload:
        return signing
    return replace(signing, payload=(await asyncio.to_thread(hashlib.sha256, await _body(flow))).hexdigest())


async def _body(flow: Flow) -> bytes:
    body = await flow.body.read(LARGE_BODY_BYTES)
    if body is None:
        why = (
            "To be signed, a body with no X-Amz-Content-SHA256 is read whole, "
            f"and this is over {LARGE_BODY_BYTES >> 20} MiB."
        )
        raise Refusal(Reason.TOO_LARGE, why)
    return body


def sign(flow: Flow, signing: Signing, values: Mapping[str, Secret]) -> None:
    from exitgate.credentials.aws import signer

    request = flow.request
    assert request
    fields = request.headers.fields
    made = signer.sign(signing, request.data.method, request.data.path, end_to_end(fields), values)
    request.headers.fields = (*without(fields, {name.lower() for name, _ in made}), *made)
