"""Counters that last as long as the process, for `run --max-cost`. Only the event loop uses them."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence

from exitgate.jobs.store import Charge, make_charges


class MemoryCounters:
    def __init__(self) -> None:
        self._spent: Counter[str] = Counter()
        self._ends: dict[str, float] = {}

    def now(self) -> float:
        return time.monotonic()

    def spend(self, charges: Sequence[Charge]) -> asyncio.Future[Charge | None]:
        for ended in [counter for counter, end in self._ends.items() if end < self.now()]:
            del self._spent[ended], self._ends[ended]
        self._ends |= {charge.counter: charge.until for charge in charges}
        outcome: asyncio.Future[Charge | None] = asyncio.get_running_loop().create_future()
        outcome.set_result(make_charges(self._spent, charges))
        return outcome

    async def spent(self, counters: Sequence[str]) -> list[int]:
        return [self._spent[counter] for counter in counters]
