"""Holds model calls to the caps on cost: the run's, the job's and the client's."""

import asyncio
import math
import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from exitgate.gate.attempt import Attempt
from exitgate.jobs.budgets import budgets_of, counter_of
from exitgate.jobs.caps import Cap, Counters, Ledger, Reservation
from exitgate.jobs.store.memory import MemoryCounters
from exitgate.policy.model import Policy
from exitgate.policy.money import spell_cost
from exitgate.reasons import OVER_BUDGET, AllReserved, Reason, Refusal

if TYPE_CHECKING:
    from exitgate.gate.model_call import ModelCall

WAIT_SECONDS = 60
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@\[\]-]{0,127}")


class GateCaps:
    def __init__(self, max_cost: int | None, policy: Callable[[], Policy]) -> None:
        self._policy = policy
        """Gives the one in force."""
        self._ledgers: dict[Counters, Ledger] = {}
        self._memory = MemoryCounters()
        self._of_run = []
        if max_cost is not None:
            name = f"the run's cap of {spell_cost(max_cost)} (--max-cost)"
            self._of_run.append(Cap("run", max_cost, math.inf, name))

    async def reserve(self, attempt: Attempt, store: Counters | None) -> None:
        attempt.settle_cost(0)  # Under a new policy it starts again, with that one's prices and caps.
        call = attempt.model_call
        if call is None:
            return
        caps_in: dict[Counters, Callable[[], list[Cap]]] = {self._memory: lambda: self._of_run}
        if store:
            caps_in[store] = partial(self._of_budgets, attempt, store)
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                for counters, caps in caps_in.items():
                    if not caps():
                        continue
                    if call.greatest_cost is None:
                        raise _no_price(call, caps()[0])
                    ledger = self._ledgers.setdefault(counters, Ledger(counters))
                    attempt.reservations += (Reservation(ledger, call.greatest_cost),)
                    await attempt.reservations[-1].make(attempt.sender, caps)
        except TimeoutError:
            raise AllReserved from None

    def _of_budgets(self, attempt: Attempt, store: Counters) -> list[Cap]:
        caps = []
        for limit in budgets_of(self._policy(), attempt.client, attempt.job.job if attempt.job else None):
            if limit.unit == "cost":
                counter, until = counter_of(limit, store.now())
                caps.append(Cap(counter, limit.most, until, str(limit), periodic=bool(limit.per)))
        return caps


def _no_price(call: "ModelCall", cap: Cap) -> Refusal:
    """The model's name is the client's text, so it stays out of the sentence, which is logged."""
    why = f"{OVER_BUDGET} {cap.name}, for all that the gate can tell: "
    if not call.model:
        why += "it names no model, or its path or body cannot be read for certain, so it has no price."
        return Refusal(Reason.BUDGET_EXHAUSTED, why)
    name = f'"{call.model}"' if _PLAIN_NAME.fullmatch(call.model) else "MODEL"
    where = (
        "the ceiling's `prices`, since the team's cannot set one"
        if call.prices.only_ceiling_can_price
        else "`prices`"
    )
    fix = (
        f"prices:  # US dollars a million tokens: put in the model's own\n  {name}: {{input: 3, output: 15}}"
    )
    return Refusal(Reason.BUDGET_EXHAUSTED, f"{why}its model has no price. Add it to {where}.", fix=fix)
