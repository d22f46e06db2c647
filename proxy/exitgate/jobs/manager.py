"""Starting, listing and revoking jobs, for `exitgate jobs`, `exitgate.Jobs` and the control listener."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from exitgate.audit.records import spell_time
from exitgate.clock import Stopwatch
from exitgate.credentials import sources
from exitgate.credentials.job_keyring import job_placeholders, needed_secrets
from exitgate.errors import UserError
from exitgate.jobs.budgets import Limit, budgets_of, counter_of, reserved_counter
from exitgate.jobs.job import ID, Job, check_labels, new_id, new_token
from exitgate.jobs.sealing import Sealer
from exitgate.jobs.store import Store
from exitgate.network.listen import parse_proxy_url
from exitgate.policy.jobs import MAX_TTL, JobSettings, check_params
from exitgate.policy.model import Policy
from exitgate.policy.money import DOLLAR
from exitgate.policy.quantities import parse_duration
from exitgate.policy.wording import quote

_SWEEP_SECONDS = 60


@dataclass(frozen=True, slots=True)
class NewJob:
    job: Job
    token: str = field(repr=False)
    placeholders: Mapping[str, str]


class JobManager:
    """Its calls block. They raise UserError for bad input, and StoreUnavailable."""

    def __init__(self, store: Store, key: bytes) -> None:
        self._store = store
        self._key = key
        self._sealer = Sealer(key)
        self._since_sweep: Stopwatch | None = None

    def start(
        self,
        policy: Policy,
        client: str,
        *,
        params: Mapping[str, str],
        ttl: str | float | None,
        labels: Mapping[str, str],
        secrets: Mapping[str, str],
    ) -> NewJob:
        """With no `ttl`, it lives for the client's `max_ttl`."""
        settings = _settings_of(policy, client)
        checked = check_params(client, settings, params)
        seconds = _life(client, settings, ttl)
        values = _check_secrets(client, needed_secrets(policy, client), secrets)
        now = self._now()
        job = Job(new_id(), client, checked, check_labels(labels), now, now + seconds)
        _check_in_the_clear(job, values)
        token = new_token(self._key, client, job.id)
        placeholders = job_placeholders(policy, self._key, client, job.id)
        self._store.add_job(self._sealer.seal(job, token, values))
        return NewJob(job, token.decode(), placeholders)

    def _now(self) -> float:
        """A sweep sets the store's clock, and drops what has expired where no gate is running."""
        if self._since_sweep is None or self._since_sweep.elapsed > _SWEEP_SECONDS:
            self._store.sweep()
            self._since_sweep = Stopwatch()
        return self._store.now()

    def jobs(self) -> list[Job]:
        """The live ones, the oldest first."""
        return sorted(filter(None, map(self._sealer.open, self._store.jobs())), key=lambda job: job.started)

    def job(self, job_id: str) -> Job | None:
        stored = self._store.job(job_id) if re.fullmatch(ID, job_id) else None
        return self._sealer.open(stored) if stored else None

    def revoke(self, job_id: str) -> bool:
        """False if no such job lives."""
        return bool(re.fullmatch(ID, job_id)) and self._store.revoke(job_id)

    def describe(self, policy: Policy | None, job: Job) -> dict[str, Any]:
        """As JSON. With a policy it also has what is spent of each limit of the job's budget."""
        described: dict[str, Any] = {
            "id": job.id,
            "client": job.client,
            "params": dict(job.params),
            "labels": dict(job.labels),
            "started": spell_time(job.started),
            "expires": spell_time(job.expires),
        }
        if policy and (limits := [each for each in budgets_of(policy, job.client, job) if not each.per]):
            described["budget"] = {limit.unit: self._budget_line(limit) for limit in limits}
        return described

    def _budget_line(self, limit: Limit) -> dict[str, float]:
        now = self._store.now()
        counter, _ = counter_of(limit, now)
        counted, reserved = self._store.spent([counter, reserved_counter(counter, now)])
        if limit.unit == "cost":
            return {"limit": limit.most / DOLLAR, "spent": max(0, counted - reserved) / DOLLAR}
        return {"limit": limit.most, "spent": counted}


def parse_job_proxy(text: str) -> str:
    """Where a job finds the gate. Raises ValueError."""
    url = parse_proxy_url(text)
    if "@" in url:
        raise ValueError("leave out the name and token, since the job gets its own.")
    if not re.fullmatch(r"http://[\w.:\[\]-]+/?", url, re.ASCII | re.IGNORECASE):
        raise ValueError("write it as http://HOST:PORT.")
    return url.removesuffix("/")


def parse_job_ca(text: str) -> str:
    """Where a job finds the CA certificate. Raises ValueError."""
    if not (text and text.isprintable()):
        raise ValueError("give a path, in printable text.")
    return text


def _settings_of(policy: Policy, client: str) -> JobSettings:
    found = policy.clients.get(client)
    if found and found.jobs:
        return found.jobs
    names = sorted(name for name, each in policy.clients.items() if each.jobs)
    others = f"Those with `jobs` are {', '.join(names[:20])}." if names else "No client has `jobs`."
    problem = f"The client {client} has a `token`" if found else f"There is no client {quote(client)}"
    raise UserError(f"{problem}. {others}")


def _life(client: str, settings: JobSettings, ttl: str | float | None) -> float:
    if ttl is None:
        return settings.max_ttl
    try:
        seconds = parse_duration(str(ttl), MAX_TTL)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= settings.max_ttl:
        raise UserError(
            "The ttl must be a time such as 90s, 30m or 2h, "
            f"and at most the max_ttl of {client}, which is {settings.max_ttl:.0f}s."
        )
    return seconds


def _check_secrets(client: str, needed: frozenset[str], given: Mapping[str, str]) -> dict[str, str]:
    """No message names an unknown secret, since a value may have been put in a name's place."""
    takes = f"A job of {client} is given " + (", ".join(sorted(needed)) or "none")
    if given.keys() - needed:
        raise UserError(f"One of the secrets is not known. {takes}.")
    if missing := sorted(needed - given.keys()):
        raise UserError(f"The secret {missing[0]} is missing. {takes}.")
    return {name: _value(name, text) for name, text in given.items()}


def _check_in_the_clear(job: Job, secrets: Mapping[str, str]) -> None:
    texts = [text for pair in (*job.params, *job.labels.items()) for text in pair]
    for name, value in secrets.items():
        if any(value in text for text in texts):
            raise UserError(
                f"A param or a label holds the secret {name}. Those are stored and listed as text."
            )


def _value(name: str, text: object) -> str:
    if not isinstance(text, str):
        raise UserError(f"The secret {name} must be text.")
    try:
        return sources.value(text.encode(errors="surrogatepass"), None).reveal().decode()
    except sources.SourceError as problem:
        raise UserError(f"The secret {name} {problem}.") from None
