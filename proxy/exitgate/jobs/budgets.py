"""From a policy's budgets to the store's counters. The counters' names are a stored format."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple

from exitgate.jobs.job import Job
from exitgate.policy.jobs import Budget, Period
from exitgate.policy.model import Policy
from exitgate.policy.money import spell_cost

type Unit = Literal["requests", "upload", "cost"]

RESERVED_SECONDS = 5
_NOUNS: dict[Unit, str] = {"requests": "requests", "upload": "bytes of upload"}


class Limit(NamedTuple):
    """One line of one budget."""

    client: str
    job: Job | None
    """None if it is for all of the client's traffic."""
    per: Period | None
    unit: Unit
    most: int

    def __str__(self) -> str:
        amount = spell_cost(self.most) if self.unit == "cost" else f"{self.most:,} {_NOUNS[self.unit]}"
        if self.job:
            return f"the job's budget of {amount} (clients.{self.client}.jobs.budget)"
        return f"the client's budget of {amount} each {self.per} (clients.{self.client}.budget)"


def budgets_of(policy: Policy, client: str | None, job: Job | None) -> list[Limit]:
    found = policy.clients.get(client or "")
    if found is None:
        return []
    of_job = _limits(found.name, job, found.jobs.budget) if job and found.jobs else []
    return of_job + _limits(found.name, None, found.budget)


def _limits(client: str, job: Job | None, budget: Budget | None) -> list[Limit]:
    if budget is None:
        return []
    lines: dict[Unit, int | None] = {
        "requests": budget.requests,
        "upload": budget.upload,
        "cost": budget.cost,
    }
    return [Limit(client, job, budget.per, unit, most) for unit, most in lines.items() if most is not None]


def counter_of(limit: Limit, now: float) -> tuple[str, float]:
    """The name of the counter that holds at this time, and when it ends."""
    if limit.job:
        return f"job/{limit.job.id}/{limit.unit}", limit.job.expires
    assert limit.per
    period, end = _period(limit.per, int(now // 3600))
    return f"client/{limit.client}/{period}/{limit.unit}", end


def reserved_counter(counter: str, now: float) -> str:
    """The name of the counter that has the part of a cost counter that is only reserved at this time."""
    return f"{counter}/reserved/{int(now // RESERVED_SECONDS)}"


@lru_cache(maxsize=8)
def _period(per: Period, hours: int) -> tuple[str, float]:
    hour = datetime.fromtimestamp(hours * 3600, UTC)
    match per:
        case "hour":
            return f"{hour:%Y-%m-%dT%H}", (hour + timedelta(hours=1)).timestamp()
        case "day":
            return f"{hour:%Y-%m-%d}", (hour.replace(hour=0) + timedelta(days=1)).timestamp()
        case "month":
            next_month = (hour.replace(day=1, hour=0) + timedelta(days=32)).replace(day=1)
            return f"{hour:%Y-%m}", next_month.timestamp()
