"""A gate's life, from its `start` record to its `stop` record."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from exitgate import faults
from exitgate.audit.records import SEAL_SECONDS
from exitgate.engine.proxy import ProxyServer
from exitgate.gate.approving import Approver
from exitgate.gate.pipeline import Gate
from exitgate.gate.settings import GateSettings
from exitgate.network.authority import CertificateAuthority
from exitgate.network.listen import GateSockets
from exitgate.network.resolver import Resolver
from exitgate.server import reload
from exitgate.server.ca_watcher import CaWatcher
from exitgate.server.chain import chain
from exitgate.server.periodic import LogSealer, every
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
    approver = _approver(settings, lambda: gate)
    resolver = Resolver(sockets.own, control_port=sockets.control_port, store=settings.store)
    authority = CertificateAuthority.open(settings.state, pinned=settings.pinned_ca)
    gate: Gate = (make_gate or Gate)(settings, authority, resolver, approver)
    if admin:
        admin.metrics.watch_store(lambda: gate.senders.jobs)
    server, reloader = ProxyServer(gate, settings.limits, sockets), Reloader(settings, gate, approver.grants)
    async with AsyncExitStack() as ending:
        ending.enter_context(chain(settings, sockets))
        ending.enter_context(every(SEAL_SECONDS, LogSealer(settings.audit).seal))
        if settings.notify:
            from exitgate.server.notify.notifier import Notifier

            notifier = Notifier(settings.notify, settings.via)
            await ending.enter_async_context(notifier.watching(settings.audit))
            if admin:
                admin.metrics.watch_notifications(notifier.counts)
        ending.push_async_callback(gate.senders.close)
        if settings.job and settings.job.token and gate.senders.jobs:
            await ending.enter_async_context(gate.senders.jobs.serving_run())
        await ending.enter_async_context(approver.listening())
        ending.push_async_callback(server.stop, grace=0)
        # Each has a timer of its own, so that none waits for another's slow disk or store.
        for step in _polls(settings, gate, reloader, approver, authority):
            ending.enter_context(every(reload.POLL_SECONDS, step))
        if settings.store:
            await gate.watch_jobs()  # For the store's clock.
            await gate.senders.tidy()  # So that `exitgate jobs` knows of this gate's key at once.
            await gate.senders.tidy()  # So that commands can tell at once whether they have its key.
        for sock in (*sockets.proxy, *sockets.captured):
            await server.listen(sock, captured=sock in sockets.captured)
        if admin and sockets.admin:
            await ending.enter_async_context(admin.listening(sockets.admin))
        if control:
            await ending.enter_async_context(control.listening(lambda: gate.snapshot))
        yield RunningGate(gate, server, reloader)


def _polls(
    settings: GateSettings,
    gate: Gate,
    reloader: Reloader,
    approver: Approver,
    authority: CertificateAuthority,
) -> Iterator[Callable[[], Awaitable[None] | None]]:
    yield from (reloader.poll, Revocations(gate, approver.grants).check, gate.watch_jobs, gate.senders.tidy)
    if reloader.ceiling:
        yield reloader.ceiling.poll
    if not settings.pinned_ca:
        yield CaWatcher(settings.state, authority).poll


def _approver(settings: GateSettings, gate: Callable[[], Gate]) -> Approver:
    if not settings.store:
        return Approver(settings)
    from exitgate.gate.shared_approving import SharedApprover

    return SharedApprover(settings, lambda: gate().senders.jobs)


def _report(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """In place of asyncio's handler, which prints exceptions' messages."""
    if error := context.get("exception"):
        faults.report(error)
