"""A gate's life, from its `start` record to its `stop` record."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from exitgate import __version__, faults
from exitgate.audit.records import JobRecord, StartRecord, timestamp
from exitgate.engine.proxy import ProxyServer
from exitgate.gate.approving import Approver
from exitgate.gate.pipeline import Gate
from exitgate.gate.settings import GateSettings, RunJob
from exitgate.network.authority import CertificateAuthority
from exitgate.network.listen import GateSockets, describe
from exitgate.network.resolver import Resolver
from exitgate.server import reload
from exitgate.server.periodic import every, sealed_chain
from exitgate.server.reload import Reloader
from exitgate.server.revocation import Revocations

if TYPE_CHECKING:
    from exitgate.server.control.listener import ControlListener

type MakeGate = Callable[[GateSettings, CertificateAuthority, Resolver, Approver], Gate]


@dataclass(frozen=True, slots=True)
class RunningGate:
    gate: Gate
    server: ProxyServer
    reloader: Reloader


@asynccontextmanager
async def serving(
    settings: GateSettings,
    sockets: GateSockets,
    make_gate: MakeGate | None,
    draining: Callable[[], bool],
    control: "ControlListener | None",
) -> AsyncIterator[RunningGate]:
    asyncio.get_running_loop().set_exception_handler(_report)
    admin = None
    if sockets.admin:
        from exitgate.server.admin import Admin

        # Made first, so that it counts every record, and heard only once the gate is.
        admin = Admin(settings.audit, draining)
    approver = Approver(settings)
    resolver = Resolver(sockets.own, control_port=sockets.control_port)
    gate = (make_gate or Gate)(settings, CertificateAuthority.open(settings.state), resolver, approver)
    server, reloader = ProxyServer(gate, settings.limits, sockets), Reloader(settings, gate, approver.grants)
    async with AsyncExitStack() as ending:
        ending.enter_context(sealed_chain(settings.audit, settings.state, _start_record(settings, sockets)))
        ending.push_async_callback(gate.close)
        if settings.job and settings.job.token:
            await ending.enter_async_context(gate.stored_run_job())
        elif settings.job:
            settings.audit.write_or_queue("job", _plain_run_record(settings, settings.job))
        await ending.enter_async_context(approver.listening())
        ending.push_async_callback(server.stop, grace=0)
        ending.enter_context(every(reload.POLL_SECONDS, reloader.poll))
        # Apart from reloading, which may wait for a slow disk.
        ending.enter_context(every(reload.POLL_SECONDS, Revocations(gate, approver.grants).check))
        ending.enter_context(every(reload.POLL_SECONDS, gate.watch_jobs))
        for sock in sockets.proxy:
            await server.listen(sock, captured=False)
        for sock in sockets.captured:
            await server.listen(sock, captured=True)
        if admin and sockets.admin:
            await ending.enter_async_context(admin.listening(sockets.admin))
        if control:
            await ending.enter_async_context(control.listening(lambda: gate.snapshot))
        yield RunningGate(gate, server, reloader)


def _start_record(settings: GateSettings, sockets: GateSockets) -> StartRecord:
    record: StartRecord = {
        "version": __version__,
        "pid": os.getpid(),
        "policy": settings.policy.hash,
        "report_only": settings.report_only,
        "listen": list(sockets.known_as or map(describe, sockets.proxy)),
        "state": str(settings.state.directory),
        "policy_file": os.path.realpath(settings.policy.file) if settings.policy.file else None,
    }
    if settings.policy.agent:
        record["profile"] = str(settings.policy.profile)
        record["absent_secrets"] = sorted(set(settings.policy.agent.secrets) - settings.policy.secrets.keys())
    if sockets.published:
        record["published"] = list(sockets.published)
    return record


def _plain_run_record(settings: GateSettings, job: RunJob) -> JobRecord:
    redact = settings.keyring.redact
    return {
        "job": job.id,
        "client": settings.client,
        "params": {},
        "labels": {redact(name): redact(value) for name, value in job.labels.items()},
        "started": timestamp(datetime.now(UTC)),
        "expires": None,
    }


def _report(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """In place of asyncio's handler, which prints exceptions' messages."""
    if error := context.get("exception"):
        faults.report(error)
