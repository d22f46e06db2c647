"""Which requests are under review, as a test for one exchange and as SQL. Values stay parameters."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Self

from exitgate.audit.records import Record
from exitgate.audit.requests import LoggedExchange
from exitgate.policy.hosts import normalise_host
from exitgate.review.query import times
from exitgate.review.query.jobs import JobFilter
from exitgate.review.wording import word

VERDICTS = ("allow", "deny", "would-deny")
NAMES = ("client", "host", "service", "secret", "verdict", "reason")

_SQL = {
    "client": "list_contains($client, client)",
    "host": "regexp_full_match(host, $host)",
    "service": "list_contains($service, service)",
    "secret": "list_has_any($secret, secrets)",
    "verdict": """list_contains($verdict, verdict)
        OR (list_contains($verdict, 'would-deny') AND verdict = 'deny' AND NOT enforced)""",
    "reason": "list_contains($reason, reason) OR list_contains($reason, response_reason)",
}


@dataclass(frozen=True, slots=True)
class RequestFilter:
    """A request must meet every name in `wanted`, by any one of its values. `until` is not included."""

    since: datetime | None = None
    until: datetime | None = None
    wanted: dict[str, tuple[str, ...]] = field(default_factory=dict)
    zone: tzinfo | None = None
    """The one in which the times were typed."""
    jobs: JobFilter = field(default_factory=JobFilter)
    """`matches` leaves this to `JobRecords`, since one exchange does not tell its job's labels."""

    @classmethod
    def typed(
        cls, since: str | None, until: str | None, zone: str | None, wanted: dict[str, tuple[str, ...]]
    ) -> Self:
        """From a person's words. Raises ValueError."""
        if since is None and until is None and zone is None:
            return cls(wanted=wanted)
        named = times.zone_named(zone)
        now = datetime.now(named)
        start = None if since is None else times.parse(since, now).start
        end = None if until is None else times.parse(until, now).end
        made = cls(start, end, wanted, named)
        if start and end and start >= end:
            raise ValueError(f"There is no time {made.period()}: the start must come before the end.")
        return made

    def __bool__(self) -> bool:
        return bool(self.since or self.until or self.wanted or self.jobs)

    def matches(self, exchange: LoggedExchange) -> bool:
        request, response = exchange.request or {}, exchange.response or {}
        if self.since or self.until:
            time = datetime.fromisoformat((request or response)["time"])
            if (self.since and time < self.since) or (self.until and time >= self.until):
                return False
        for name, values in self.wanted.items():
            if name == "host":
                if request.get("host") is None or not re.fullmatch(self._hosts(), request["host"]):
                    return False
            elif not any(value in values for value in _facts(name, request, response)):
                return False
        return True

    def sql(self) -> tuple[str, dict[str, object]]:
        """A condition on the view `requests`, and its parameters."""
        condition, parameters = self.period_sql()
        for name, values in self.wanted.items():
            condition += f" AND ({_SQL[name]})"
            parameters[name] = self._hosts() if name == "host" else list(values)
        of_jobs, job_parameters = self.jobs.sql()
        return f"{condition} AND {of_jobs}", parameters | job_parameters

    def period_sql(self) -> tuple[str, dict[str, object]]:
        condition = "true"
        parameters: dict[str, object] = {}
        for name, sign, bound in (("since", ">=", self.since), ("until", "<", self.until)):
            if bound:
                condition += f" AND time {sign} ${name}"
                parameters[name] = bound.astimezone(UTC).replace(tzinfo=None)
        return condition, parameters

    def period(self) -> str:
        """The bounds as they were understood, or "" if there are none."""
        bounds = (("from", self.since), ("until", self.until))
        parts = [f"{label} {time.astimezone(self.zone):%Y-%m-%d %H:%M:%S}" for label, time in bounds if time]
        return f"{' '.join(parts)} ({self.zone})" if parts else ""

    def describe(self) -> str:
        named = (f"{name} {' or '.join(map(word, values))}" for name, values in self.wanted.items())
        return ", ".join(filter(None, (self.period(), *named, *self.jobs.describe())))

    def _hosts(self) -> str:
        return "|".join(".*".join(map(re.escape, host.split("*"))) for host in self.wanted["host"])


def host_pattern(text: str) -> str:
    """A host, a pattern with `*` or a pasted URL, as the log would spell its host."""
    text = re.sub(r"^[A-Za-z]+://([^/?#]*).*", r"\1", text.strip())
    text = re.sub(r"^\[(.*)\](:\d+)?$|^([^:]*):\d+$", r"\1\3", text)
    wild, name = ("*.", text[2:]) if text.startswith("*.") else ("", text)
    with suppress(ValueError):
        return wild + normalise_host(name)
    return text if "{" in text else text.lower()


def _facts(name: str, request: Record, response: Record) -> Iterator[object]:
    yield request.get(name)
    if name == "secret":
        yield from request.get("secrets") or ()
    elif name == "reason":
        yield response.get("reason")
    elif name == "verdict" and request.get("verdict") == "deny" and request.get("enforced") is False:
        yield "would-deny"
