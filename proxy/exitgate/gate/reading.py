"""The decision on a request, with its body read as far as a rule inside the protocol needs."""

import asyncio
from dataclasses import replace

from exitgate.engine.flow import Flow
from exitgate.engine.messages import declared_length
from exitgate.limits import BUFFERED_BODY_BYTES, LARGE_BODY_BYTES
from exitgate.policy.decide import Decision, Request, decide
from exitgate.policy.operations import Operation, Protocol
from exitgate.policy.policy import Policy
from exitgate.protocols import git
from exitgate.protocols.message import Message, Unreadable
from exitgate.protocols.reader import read
from exitgate.reasons import Reason, Refusal

_QUICK_BYTES = 16 * 1024


async def look_inside(
    policy: Policy, flow: Flow, request: Request, blind: Decision
) -> tuple[Request, Decision]:
    """`blind` assumed the worst of the body. It stands if the body cannot be read and it allows even that."""
    if blind.denied_outright:
        return request, blind
    try:
        operations = [
            found for protocol in sorted(blind.unread) for found in await _read(protocol, flow, request)
        ]
    except Refusal:
        if blind.verdict == "allow":
            return request, blind
        raise
    request = replace(request, operations=tuple(operations))
    return request, decide(policy, request)


async def _read(protocol: Protocol, flow: Flow, request: Request) -> list[Operation]:
    assert flow.request
    try:
        body = await _body(protocol, flow, request)
        message = Message(request.method, request.path, request.query, flow.request.headers.fields, body)
        if len(body) + len(request.query) < _QUICK_BYTES:
            return read(protocol, message)
        with flow.deciding():
            return await asyncio.to_thread(read, protocol, message)
    except Unreadable as cause:
        why = f"A {protocol} rule must judge this request, and it cannot be read, because {cause}."
        raise Refusal(Reason.BAD_REQUEST, why) from None


async def _body(protocol: Protocol, flow: Flow, request: Request) -> bytes:
    assert flow.request
    if protocol == "git":
        return await flow.read_start(BUFFERED_BODY_BYTES) if git.needs_body(request.path) else b""
    limit = LARGE_BODY_BYTES if protocol == "model" else BUFFERED_BODY_BYTES
    if (declared_length(flow.request.headers.fields) or 0) > limit or (
        body := await flow.read_body(limit)
    ) is None:
        why = f"A {protocol} rule must judge this request, and its body is over {limit >> 20} MiB."
        raise Refusal(Reason.TOO_LARGE, why)
    return body
