"""What one request takes from budgets. Everything is paid for before it is sent, and the rest given back."""

import asyncio
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from exitgate.jobs.budgets import Limit, Unit, counter_of
from exitgate.jobs.store import Charge
from exitgate.jobs.store.background import BackgroundStore
from exitgate.policy.model import Service
from exitgate.reasons import OVER_BUDGET, Reason, Refusal, rate_limited

_RATE = "rate/"


class _Account(NamedTuple):
    unit: Unit
    counter: str
    until: float


class Meter:
    def __init__(self, store: BackgroundStore) -> None:
        self.limits: Sequence[Limit] = ()
        """Those of the policy in force."""
        self._store = store
        self._covered: dict[Unit, int] = {"requests": 0, "upload": 0}
        self._paid: dict[_Account, int] = {}
        self._rated: set[str] = set()
        """The services whose rates have counted it. Under a new policy it may come under others."""
        self._sent = 0
        """The furthest that the body has got. A retry starts again, and may not get as far."""

    async def admit(self, declared: int, rated: Sequence[Service]) -> None:
        """For the request itself, and the bytes that it says its body has. A rate is never given back."""
        uncounted = [service for service in rated if service.name not in self._rated]
        await self._pay({"requests": 1, "upload": declared}, uncounted)
        self._rated.update(service.name for service in uncounted)

    async def cover(self, upload: int) -> None:
        """Before the body, with its next piece, reaches this many bytes."""
        await self._pay({"upload": upload})
        self._sent = max(self._sent, upload)

    def settle(self, *, forwarded: bool) -> None:
        unused = {"requests": 0 if forwarded else 1, "upload": self._covered["upload"] - self._sent}
        refunds = [
            Charge(account.counter, -min(paid, unused[account.unit]), None, account.until)
            for account, paid in self._paid.items()
            if unused[account.unit] > 0
        ]
        self._paid = {}
        if refunds:
            self._store.spend(refunds)

    async def _pay(self, totals: dict[Unit, int], rated: Sequence[Service] = ()) -> None:
        due = {unit: total - self._covered[unit] for unit, total in totals.items()}
        now = self._store.now()
        charges: dict[Charge, Limit] = {}
        for limit in self.limits:
            if due.get(limit.unit, 0) > 0:
                counter, until = counter_of(limit, now)
                charges[Charge(counter, due[limit.unit], limit.most, until)] = limit
        rates = [
            Charge(_RATE + each.name, 1, each.rate.count, 0, each.rate.seconds) for each in rated if each.rate
        ]
        refused = await self._spend([*charges, *rates]) if charges or rates else None
        if refused and refused.window:
            service = next(each for each in rated if _RATE + each.name == refused.counter)
            raise rate_limited(service.name, str(service.rate), refused.until - now)
        if refused:
            raise _exhausted(charges[refused], refused.until - now)
        for charge, limit in charges.items():
            account = _Account(limit.unit, charge.counter, charge.until)
            self._paid[account] = self._paid.get(account, 0) + charge.amount
        for unit, amount in due.items():
            self._covered[unit] += max(0, amount)

    async def _spend(self, charges: list[Charge]) -> Charge | None:
        outcome = self._store.spend(charges)
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:  # The request has ended, and the store may yet make its charges.
            outcome.add_done_callback(partial(self._give_back, charges))
            raise

    def _give_back(self, charges: list[Charge], outcome: asyncio.Future[Charge | None]) -> None:
        if not outcome.exception() and outcome.result() is None:
            self._store.spend(
                [each._replace(amount=-each.amount, limit=None) for each in charges if not each.window]
            )


def _exhausted(limit: Limit, seconds_left: float) -> Refusal:
    again = f" It starts again in {math.ceil(seconds_left):,} s." if limit.per else ""
    return Refusal(Reason.BUDGET_EXHAUSTED, f"{OVER_BUDGET} {limit}.{again}")
