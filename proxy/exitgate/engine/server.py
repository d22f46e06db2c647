"""The listeners, the connections and exchanges under way, their time limits, and stopping."""

import asyncio
import socket
import time
from collections import Counter
from functools import partial

from exitgate.engine import debugging
from exitgate.engine.exchange import Exchange
from exitgate.engine.flow import Flow
from exitgate.engine.hooks import Addon
from exitgate.engine.listener import Listener
from exitgate.engine.pool import Pool
from exitgate.engine.stream import Stream
from exitgate.engine.tls import ClientTls
from exitgate.engine.visit import Visit
from exitgate.limits import Limits
from exitgate.reasons import Reason, Refusal

_SWEEP_SECONDS = 0.5


class Server:
    def __init__(self, addon: Addon, limits: Limits) -> None:
        debugging.turn_off()
        self.addon = addon
        self.limits = limits
        self.tls = ClientTls()
        self._pool = Pool()
        self._listeners: list[Listener] = []
        self._visits: set[Visit] = set()
        self._exchanges: set[Exchange] = set()
        self._connections: Counter[str] = Counter()
        self._requests: Counter[str] = Counter()
        self._loop = asyncio.get_running_loop()
        self._sweeper = self._loop.call_soon(self._sweep)

    async def listen(self, sock: socket.socket, *, captured: bool) -> None:
        """Serve a bound socket: as a proxy, or as whichever origin its clients take it for."""
        listener = Listener(sock, partial(Visit, self, captured=captured))
        await listener.start()
        self._listeners.append(listener)

    def admit(self, visit: Visit) -> Refusal | None:
        self._visits.add(visit)
        self._connections[visit.peer] += 1
        most = self.limits.max_connections
        if self._connections[visit.peer] <= most:
            return None
        # Even the refused are heard out, and that too has a limit.
        if self._connections[visit.peer] > 2 * most:
            self._loop.call_soon(visit.transport.close)
        return Refusal(Reason.RATE_LIMITED, f"This client has {most} connections open (--max-connections).")

    def leave(self, visit: Visit) -> None:
        self._visits.remove(visit)
        _count_down(self._connections, visit.peer)

    def start_exchange(self, flow: Flow, client: Stream, peer: str) -> None:
        if self._requests[peer] >= (most := self.limits.max_connections):
            why = f"This client has {most} requests under way (--max-connections)."
            flow.failure = Refusal(Reason.RATE_LIMITED, why)
        exchange = Exchange(self.addon, self._pool, self.limits, flow, client)
        self._exchanges.add(exchange)
        self._requests[peer] += 1
        exchange.task.add_done_callback(lambda _: self._finished(exchange, peer))

    def _finished(self, exchange: Exchange, peer: str) -> None:
        self._exchanges.remove(exchange)
        _count_down(self._requests, peer)

    def _sweep(self) -> None:
        self._sweeper = self._loop.call_later(_SWEEP_SECONDS, self._sweep)
        now = time.monotonic()
        for exchange in self._exchanges:
            exchange.sweep()
        for visit in list(self._visits):
            visit.sweep(now)
        self._pool.sweep()
        for link in (*self._visits, *self._pool.links()):
            link.hurry(now, patience=self.limits.idle_timeout)

    async def stop(self, grace: float, hurry: asyncio.Event | None = None) -> None:
        """Take no more connections, give those under way `grace` seconds, and end the rest."""
        for listener in self._listeners:
            await listener.close()
        deadline = time.monotonic() + grace
        while time.monotonic() < deadline and not (hurry and hurry.is_set()):
            for visit in list(self._visits):
                visit.retire()
            if not self._exchanges and not any(visit.unsent for visit in self._visits):
                break
            await asyncio.sleep(0.02)
        while self._exchanges or self._visits:
            for exchange in self._exchanges:
                exchange.end(Refusal(Reason.UPSTREAM_ERROR, "The gate was stopped.", status=503))
            await asyncio.sleep(0.001)
            for visit in list(self._visits):
                visit.close()
                visit.transport.abort()
        for link in self._pool.links():
            link.abort()
        self._sweeper.cancel()


def _count_down(counts: Counter[str], peer: str) -> None:
    counts[peer] -= 1
    if not counts[peer]:
        del counts[peer]
