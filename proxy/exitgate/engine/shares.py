"""Each client's share of the gate: turns on the event loop, memory for what is held whole, and buffers.

Memory is reserved where its amount is known beforehand, and a request then waits for it. Buffers are small,
but there are some for each connection and stream, so they are measured, and the largest are given up.
"""

from typing import Protocol
from weakref import WeakValueDictionary

from exitgate.engine.transport.scheduler import Contention, Scheduler
from exitgate.limits import Limits
from exitgate.quota import Quota, Reservation
from exitgate.reasons import Reason, Refusal

_MEASURE_SECONDS = 0.04
"""Buffers are measured after this much of a client's work, since only work can fill them."""


class Buffering(Protocol):
    @property
    def is_busy(self) -> bool: ...

    def buffered_bytes(self) -> int: ...

    def drop(self, why: Refusal) -> None: ...


class ClientShare(Scheduler):
    def __init__(self, name: str, memory: Quota, most_buffered: int, contention: Contention) -> None:
        super().__init__(contention)
        self.name = name
        self.connections: set[Buffering] = set()
        self._memory = memory
        self._most_buffered = most_buffered
        self._measured_at = 0.0

    def reservation(self) -> Reservation:
        return Reservation(self._memory, self.name)

    def between_turns(self) -> None:
        if self.seconds - self._measured_at < _MEASURE_SECONDS:
            return
        self._measured_at = self.seconds
        sizes = {connection: connection.buffered_bytes() for connection in self.connections}
        total = sum(sizes.values())
        self.crowded = total > self._most_buffered // 4
        if total <= self._most_buffered:
            return
        why = (
            f"This client's connections held over {self._most_buffered >> 20} MiB that nobody was reading "
            "(--max-memory), and the fullest were closed."
        )
        # Closing one that is idle breaks nothing.
        for connection in sorted(sizes, key=lambda each: (each.is_busy, -sizes[each])):
            if total > self._most_buffered:
                total -= sizes[connection]
                connection.drop(Refusal(Reason.RATE_LIMITED, why))


class ClientShares:
    def __init__(self, limits: Limits) -> None:
        self._memory = Quota(limits.max_memory, "the gate's memory (--max-memory)")
        self._most_buffered = limits.max_memory // 2
        self._contention = Contention()
        self._shares: WeakValueDictionary[str, ClientShare] = WeakValueDictionary()

    def of(self, address: str, client: str | None) -> ClientShare:
        """Until a connection has named its client, it counts as its address's."""
        name = f"client {client}" if client else f"address {address}"
        share = self._shares.get(name)
        if share is None:
            share = self._shares[name] = ClientShare(
                name, self._memory, self._most_buffered, self._contention
            )
        return share
