"""What one request takes from budgets. Everything is paid for before it is sent, and the rest given back."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from exitgate.jobs.budgets import Limit, Unit, counter_of
from exitgate.jobs.store import Charge
from exitgate.jobs.store.background import BackgroundStore
from exitgate.reasons import Reason, Refusal

_NOUNS: dict[Unit, str] = {"requests": "requests", "upload": "bytes of upload"}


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

    async def admit(self, declared: int) -> None:
        """For the request itself, and the bytes that it says its body has."""
        await self._pay({"requests": 1, "upload": declared})

    async def cover(self, upload: int) -> None:
        """Before the body, with its next piece, reaches this many bytes."""
        await self._pay({"upload": upload})

    def settle(self, *, forwarded: bool, sent: int) -> None:
        unused = {"requests": 0 if forwarded else 1, "upload": self._covered["upload"] - sent}
        refunds = [
            Charge(account.counter, -min(paid, unused[account.unit]), None, account.until)
            for account, paid in self._paid.items()
            if unused[account.unit] > 0
        ]
        self._paid = {}
        if refunds:
            self._store.spend(refunds)

    async def _pay(self, totals: dict[Unit, int]) -> None:
        due = {unit: total - self._covered[unit] for unit, total in totals.items()}
        now = self._store.store.now()
        charges: dict[Charge, Limit] = {}
        for limit in self.limits:
            if due.get(limit.unit, 0) > 0:
                counter, until = counter_of(limit, now)
                charges[Charge(counter, due[limit.unit], limit.most, until)] = limit
        if charges and (refused := await self._store.spend(list(charges))):
            raise _exhausted(charges[refused], refused.until - now)
        for charge, limit in charges.items():
            account = _Account(limit.unit, charge.counter, charge.until)
            self._paid[account] = self._paid.get(account, 0) + charge.amount
        for unit, amount in due.items():
            self._covered[unit] += max(0, amount)


def _exhausted(limit: Limit, seconds_left: float) -> Refusal:
    amount = f"{limit.most:,} {_NOUNS[limit.unit]}"
    if limit.job:
        why = f"This request would go over the job's budget of {amount} (clients.{limit.client}.jobs.budget)."
        return Refusal(Reason.BUDGET_EXHAUSTED, why)
    why = (
        f"This request would go over the client's budget of {amount} each {limit.per} "
        f"(clients.{limit.client}.budget). It starts again in {math.ceil(seconds_left):,} s."
    )
    return Refusal(Reason.BUDGET_EXHAUSTED, why)
