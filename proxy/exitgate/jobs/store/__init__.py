"""What a store of jobs and budgets does. It is given only sealed bytes, and its calls block."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from exitgate.errors import StartError


class StoreUnavailable(StartError):
    """The store is locked, full, damaged or out of reach. The message is for the operator."""


class StoredJob(NamedTuple):
    id: str
    expires: float
    facts: bytes
    secrets: bytes


class Charge(NamedTuple):
    counter: str
    amount: int
    """Below zero, a refund."""
    limit: int | None
    """The most that the counter may reach. None for a refund."""
    until: float
    """Then the counter is forgotten. For a rate that was refused, it then has room again."""
    window: float = 0
    """For a rate, which only a shared store holds: no span of so many seconds has more than `limit`."""


def make_charges(spent: Counter[str], charges: Sequence[Charge]) -> Charge | None:
    """All of them, or none. Gives one that did not fit, if any."""
    for charge in charges:
        if charge.limit is not None and spent[charge.counter] + charge.amount > charge.limit:
            return charge
    for charge in charges:
        spent[charge.counter] = max(0, spent[charge.counter] + charge.amount)
    return None


class Store(Protocol):
    """Each call is atomic, and raises `StoreUnavailable` if it cannot be done within about a second."""

    def now(self) -> float:
        """The store's time, in Unix seconds. It does not block."""

    def add_job(self, job: StoredJob) -> None: ...

    def job(self, job_id: str) -> StoredJob | None:
        """None if there is none, or it has expired."""

    def jobs(self) -> list[StoredJob]: ...

    def job_ids(self) -> set[str]: ...

    def revoke(self, job_id: str) -> bool:
        """False if there was no such job."""

    def sweep(self) -> str:
        """Drops what has expired, and proves that the store would take a revocation.

        Gives a mark, which changes whenever a job leaves the store before it has expired.
        """

    def spend(self, batch: Sequence[Sequence[Charge]]) -> list[Charge | None]:
        """Makes all of an item's charges, or none. Gives for each item a charge that did not fit, if any."""

    def spent(self, counters: Sequence[str]) -> list[int]: ...

    def warnings(self, key: bytes) -> list[str]:
        """What an operator should change. `key` is the one that this gate seals with."""

    def close(self) -> None: ...
