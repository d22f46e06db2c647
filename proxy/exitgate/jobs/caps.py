"""What a model call takes from caps on cost: first its greatest cost, and at its end the real one.

A cap has one counter, of what is spent and reserved together, and that alone admits a call. So a call whose
end never reaches the store stays counted. Beside it, a counter for each few seconds has what is reserved, and
a call keeps entering itself in those. If its gate is killed it stops, and what it reserved counts as spent.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from exitgate.jobs.budgets import RESERVED_SECONDS, reserved_counter
from exitgate.jobs.store import Charge
from exitgate.policy.money import MAX_COST, spell_cost
from exitgate.reasons import OVER_BUDGET, Reason, Refusal

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5


class Cap(NamedTuple):
    counter: str
    most: int
    until: float
    name: str
    """As in "the run's cap of $5.00 (--max-cost)"."""
    periodic: bool = False


class Counters(Protocol):
    def now(self) -> float: ...

    def spend(self, charges: Sequence[Charge]) -> asyncio.Future[Charge | None]:
        """Makes all of them, or gives one that did not fit. Calls take effect in their order."""

    async def spent(self, counters: Sequence[str]) -> list[int]: ...


class Ledger:
    """Counters, and the calls at this gate that wait for room in them."""

    def __init__(self, counters: Counters) -> None:
        self.counters = counters
        self.queues: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()
        """By client or job. Only the first in each asks the store, however many wait."""


class Reservation:
    """One call's, in one ledger."""

    def __init__(self, ledger: Ledger, greatest_cost: int) -> None:
        self._queues, self._counters = ledger.queues, ledger.counters
        self._amount = min(greatest_cost, MAX_COST)
        self._caps: Sequence[Cap] = ()
        """Those that have counted it."""
        self._entries: set[Charge] = set()
        """In the counters of what is reserved."""
        self._renewal: asyncio.TimerHandle | None = None

    async def make(self, sender: str | None, caps_in_force: Callable[[], Sequence[Cap]]) -> None:
        """Waits for as long as only reservations are in the way. Raises a `Refusal` if the money is spent."""
        if not self._amount:  # It needs no room, but counts if it turns out to cost something.
            self._caps = caps_in_force()
            return
        if sender not in self._queues and await self._try(caps_in_force()):
            return
        async with self._queues.setdefault(sender, asyncio.Lock()):
            pause = _FIRST_PAUSE
            while not (await self._has_room(caps_in_force()) and await self._try(caps_in_force())):
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_PAUSE)

    def settle(self, cost: int | None) -> None:
        """It is sent once. If the store does not take it, or the cost is not known, the greatest stands."""
        if self._renewal:
            self._renewal.cancel()
        change = 0 if cost is None else min(cost, MAX_COST) - self._amount
        charges = [Charge(cap.counter, change, None, cap.until) for cap in self._caps if change]
        charges += [entry._replace(amount=-entry.amount) for entry in self._entries]
        self._caps, self._entries = (), set()
        if charges:
            self._counters.spend(charges)

    async def _try(self, caps: Sequence[Cap]) -> bool:
        # The counter must be under the cap before the charge, and may be over it afterwards.
        charges = [Charge(cap.counter, self._amount, cap.most - 1 + self._amount, cap.until) for cap in caps]
        entries = self._entries_due(caps)
        outcome = self._counters.spend([*charges, *entries])

        def note(_: object = None) -> None:
            if not outcome.exception() and outcome.result() is None:
                self._caps, self._entries = caps, entries

        try:
            await asyncio.shield(outcome)
        except asyncio.CancelledError:  # The request has ended, and the store may yet make its charges.
            outcome.add_done_callback(note)
            outcome.add_done_callback(lambda _: self.settle(0))
            raise
        note()
        if self._caps:
            self._renew()
        return outcome.result() is None

    async def _has_room(self, caps: Sequence[Cap]) -> bool:
        now, room = self._counters.now(), True
        for cap in caps:
            counted, reserved = await self._counters.spent([cap.counter, reserved_counter(cap.counter, now)])
            if counted - reserved >= cap.most:
                raise _exhausted(cap, max(0, counted - reserved), now)
            room = room and counted < cap.most
        return room

    def _entries_due(self, caps: Sequence[Cap]) -> set[Charge]:
        """For these few seconds and the next."""
        start = self._counters.now() // RESERVED_SECONDS * RESERVED_SECONDS
        return {
            Charge(reserved_counter(cap.counter, time), self._amount, None, time + RESERVED_SECONDS)
            for cap in caps
            for time in (start, start + RESERVED_SECONDS)
        }

    def _renew(self) -> None:
        due = self._entries_due(self._caps)
        new, self._entries = due - self._entries, due
        if new:
            self._counters.spend(list(new)).add_done_callback(partial(self._forget_if_failed, new))
        self._renewal = asyncio.get_running_loop().call_later(RESERVED_SECONDS / 5, self._renew)

    def _forget_if_failed(self, entries: set[Charge], outcome: asyncio.Future[Charge | None]) -> None:
        if outcome.exception():
            self._entries -= entries


def _exhausted(cap: Cap, spent: int, now: float) -> Refusal:
    why = f"{OVER_BUDGET} {cap.name}: {spell_cost(spent)} is spent."
    if cap.periodic:
        why += f" It starts again in {math.ceil(cap.until - now):,} s."
    return Refusal(Reason.BUDGET_EXHAUSTED, why, fields=[(b"X-Should-Retry", b"false")])
