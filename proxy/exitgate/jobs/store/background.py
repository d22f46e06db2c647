"""A store as the event loop uses it: from other threads, and never with a wait of over `WAIT_SECONDS`."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from exitgate import faults
from exitgate.jobs.store import Charge, Store, StoreUnavailable
from exitgate.reasons import Reason, Refusal
from exitgate.terminal import escape_terminal, warn

WAIT_SECONDS = 1.2
_IDLE_SECONDS, _GATHER_SECONDS = 0.0001, 0.01

type Lane = Literal["watch", "look up", "spend", "caps", "approvals"]
"""Each has a thread, so that a flood of one kind of call holds up no other."""
type _Spending = tuple[Sequence[Charge], asyncio.Future[Charge | None]]


def unavailable() -> Refusal:
    why = "The gate cannot use its store, and refuses what depends on it until it can."
    return Refusal(Reason.STORE_UNAVAILABLE, why, fields=[(b"Retry-After", b"1")])


class BackgroundStore:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._threads: dict[Lane, ThreadPoolExecutor] = {}
        self._waiting: list[_Spending] = []
        self._spender: asyncio.Task[None] | None = None
        self._complaints: dict[Lane, str] = {}
        self.failures = 0

    async def call[T](self, lane: Lane, work: Callable[[], T]) -> T:
        """Raises a `Refusal`. Standard error gets the cause, once."""
        if lane not in self._threads:
            self._threads[lane] = ThreadPoolExecutor(1, thread_name_prefix=f"store {lane}")
        running = self._threads[lane].submit(work)
        try:
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    await asyncio.wrap_future(running)
            except TimeoutError:  # If it is done, it was the loop that was late.
                if running.cancelled() or not running.done():
                    raise StoreUnavailable(f"the store gave no answer in {WAIT_SECONDS} s") from None
            result = running.result()
        except StoreUnavailable as error:
            if str(error) not in self._complaints.values():
                warn(escape_terminal(str(error)))
            self._complaints[lane] = str(error)
            self.failures += 1
            raise unavailable() from None
        self._complaints.pop(lane, None)
        return result

    def now(self) -> float:
        return self.store.now()

    async def spent(self, counters: Sequence[str]) -> list[int]:
        return await self.call("caps", lambda: self.store.spent(counters))

    def spend(self, charges: Sequence[Charge]) -> asyncio.Future[Charge | None]:
        """The charge that did not fit, if any. What is asked while the store is busy goes in one batch."""
        outcome: asyncio.Future[Charge | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((charges, outcome))
        if self._spender is None or self._spender.done():
            self._spender = asyncio.create_task(self._spend_all())
        return outcome

    async def _spend_all(self) -> None:
        while self._waiting:
            await _until_idle()
            batch, self._waiting = self._waiting, []
            try:
                await self._spend(batch)
            except Exception as error:
                failure = error if isinstance(error, Refusal) else faults.report(error)
                # Those that came meanwhile would wait as long again.
                batch, self._waiting = batch + self._waiting, []
                for _, outcome in batch:
                    if not outcome.done():
                        outcome.set_exception(failure)
                        outcome.exception()  # Nobody waits for a refund.

    async def _spend(self, batch: Sequence[_Spending]) -> None:
        refused = await self.call("spend", lambda: self.store.spend([charges for charges, _ in batch]))
        for (_, outcome), charge in zip(batch, refused, strict=True):
            if not outcome.done():
                outcome.set_result(charge)

    async def close(self) -> None:
        """After the last refunds."""
        if self._spender:
            await self._spender
        for thread in self._threads.values():
            thread.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(self.store.close)


async def _until_idle() -> None:
    """Lets a busy loop go on for a moment. A batch costs much the same however large it is."""
    began = time.perf_counter()
    while (now := time.perf_counter()) - began < _GATHER_SECONDS:
        await asyncio.sleep(0)
        if time.perf_counter() - now < _IDLE_SECONDS:
            return
