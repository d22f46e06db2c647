"""The decision on a request, with its body read as far as a rule inside the protocol needs."""

import asyncio
import json
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from exitgate.gate.flow import Flow
from exitgate.limits import BUFFERED_BODY_BYTES, LARGE_BODY_BYTES
from exitgate.policy.decide import Decision, PolicyRequest, decide
from exitgate.policy.model import Policy
from exitgate.policy.operations import ModelTerms, Operation, ProtocolName
from exitgate.protocols import git
from exitgate.protocols.message import ProtocolRequest, UnreadableRequest
from exitgate.protocols.reader import read_if_quick, refusal_for
from exitgate.quota import Quota
from exitgate.reasons import Reason, Refusal

if TYPE_CHECKING:
    from exitgate.gate.model_call import ModelCall

type _Answer = list[list[Any]] | dict[str, str]
"""A parser process gives the operations, or why the request is unreadable."""


class Parsers:
    def __init__(self) -> None:
        self._imported: set[ProtocolName] = set()
        # A client leaves as many free as it holds, so this is two processes, and one for each client.
        self._processes = Quota(3, "the gate's parser processes")

    async def read(self, protocol: ProtocolName, message: ProtocolRequest, client: str) -> list[Operation]:
        """Raises Unreadable, or a `Refusal` if the gate cannot do it at present."""
        if protocol not in self._imported:
            await asyncio.to_thread(import_module, f"exitgate.protocols.{protocol}")
            self._imported.add(protocol)
        operations = read_if_quick(protocol, message)
        if operations is not None:
            return operations
        await self._processes.take(client, 1)
        try:
            found = await _read_in_process(protocol, message)
        except (OSError, ValueError):
            why = f"The process that reads large {protocol} requests failed. Nothing was sent: try again."
            raise Refusal(Reason.INTERNAL_ERROR, why) from None
        finally:
            self._processes.give_back(client, 1)
        if isinstance(found, dict):
            raise UnreadableRequest(found["cause"], Reason(found["reason"]))
        return [Operation(kind, name, terms and ModelTerms(*terms)) for kind, name, terms in found]


class ModelCalls:
    """Makes a request's `ModelCall`. The first waits while a thread imports the prices."""

    def __init__(self) -> None:
        self._imported: asyncio.Future[object] | None = None

    async def start(
        self, policy: Policy, flow: Flow, request: PolicyRequest, terms: ModelTerms | None
    ) -> "ModelCall":
        self._imported = self._imported or asyncio.ensure_future(asyncio.to_thread(_import_pricing))
        await asyncio.shield(self._imported)
        from exitgate.gate.model_call import ModelCall
        from exitgate.gate.price_table import PriceList
        from exitgate.protocols.model_terms import terms_of

        if terms is None:  # Its body cannot be read, and another rule allows it. It may ask for anything.
            terms = terms_of(request.path, request.query, {}, 0)._replace(model=None, background=True)
        return ModelCall(terms, PriceList(policy, f"https://{request.target.host}{request.path}"), flow)


def _import_pricing() -> None:
    import_module("exitgate.gate.model_call")
    import_module("exitgate.gate.price_table")


async def _read_in_process(protocol: ProtocolName, message: ProtocolRequest) -> _Answer:
    # It imports from where the gate does, but not from the working directory, and gets no other variable.
    env = {"PYTHONPATH": os.pathsep.join(entry for entry in sys.path if entry.startswith("/"))}
    # Some builds of Python find their own library by this. A sandbox may be able to write its other entries.
    if (own_libraries := f"{sys.base_prefix}/lib") in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        env["LD_LIBRARY_PATH"] = own_libraries
    process = subprocess.Popen(  # noqa: ASYNC220 (the loop's own way forks the whole gate)
        [sys.executable, "-P", "-S", "-m", "exitgate.protocols"],
        cwd="/",
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
    try:
        found: _Answer = json.loads(await asyncio.to_thread(_ask, process, protocol, message))
    finally:
        process.kill()
    return found


def _ask(process: subprocess.Popen[bytes], protocol: ProtocolName, message: ProtocolRequest) -> bytes:
    assert process.stdin and process.stdout
    head = message.method, message.path, message.query, tuple(message.fields)
    with suppress(BrokenPipeError), process:
        process.stdin.write(pickle.dumps((protocol, head)))
        process.stdin.write(message.body)
        process.stdin.close()
        return process.stdout.read()
    return b""


async def read_operations(
    parsers: Parsers, policy: Policy, flow: Flow, request: PolicyRequest, blind: Decision
) -> tuple[PolicyRequest, Decision]:
    """`blind` assumed the worst of the body. It stands if the body cannot be read and it allows even that."""
    if blind.denied_outright:
        return request, blind
    operations = list(request.operations)
    try:
        for protocol in sorted(blind.unread):
            operations += await _read(parsers, protocol, flow, request)
    except Refusal:
        if blind.verdict == "allow":
            return request, blind
        raise
    request = replace(request, operations=tuple(operations))
    return request, decide(policy, request)


async def read_terms(parsers: Parsers, flow: Flow, request: PolicyRequest) -> ModelTerms | None:
    """Of a model call whose body no rule needs. None if that cannot be read."""
    try:
        return (await _read(parsers, "model", flow, request))[0].terms
    except Refusal:
        return None


async def _read(
    parsers: Parsers, protocol: ProtocolName, flow: Flow, request: PolicyRequest
) -> list[Operation]:
    assert flow.request
    try:
        body = await _body(protocol, flow, request)
        message = ProtocolRequest(
            request.method, request.path, request.query, flow.request.headers.fields, body
        )
        return await parsers.read(protocol, message, flow.share.name)
    except UnreadableRequest as cause:
        raise refusal_for(protocol, cause) from None


async def _body(protocol: ProtocolName, flow: Flow, request: PolicyRequest) -> bytes:
    if protocol == "git":
        return await flow.body.read_start(BUFFERED_BODY_BYTES) if git.needs_body(request.path) else b""
    limit = LARGE_BODY_BYTES if protocol == "model" else BUFFERED_BODY_BYTES
    body = await flow.body.read(limit)
    if body is None:
        why = f"A {protocol} rule must judge this request, and its body is over {limit >> 20} MiB."
        raise Refusal(Reason.TOO_LARGE, why)
    return body
