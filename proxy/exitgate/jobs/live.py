"""The jobs that a gate has met. Each is read from the store once, and then watched for its end."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from exitgate.audit.records import JobEndRecord
from exitgate.audit.writer import AuditLog
from exitgate.clock import Stopwatch
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.sources import Secret
from exitgate.jobs.job import Job
from exitgate.jobs.sealing import Sealer
from exitgate.jobs.store.background import BackgroundStore, unavailable
from exitgate.reasons import Refusal
from exitgate.terminal import warn

_TIDY_SECONDS = 60


@dataclass(slots=True, eq=False, weakref_slot=True)
class LiveJob:
    job: Job
    secrets: Mapping[str, Secret] = field(repr=False)
    mark: str | None
    """A mark of the store's, from before the job was last seen there."""
    logged: bool = False
    keyring: Keyring | None = field(default=None, repr=False)
    """Its latest, which knows the values that its secrets have had."""


class LiveJobs:
    def __init__(self, store: BackgroundStore, key: bytes, audit: AuditLog) -> None:
        self._store = store
        self._sealer = Sealer(key)
        self._audit = audit
        self._by_token: dict[bytes, LiveJob] = {}
        self._lookups: dict[bytes, asyncio.Task[None]] = {}
        self._mark: str | None = None
        self._key = key
        self._revoked: dict[bytes, float] = {}
        """With their expiries. They stay ended here, even if the store should lose a revocation."""
        self.blind = False
        """The last look at the store failed, so any job may have been revoked."""
        self.warnings: list[str] = []
        self._since_tidy: Stopwatch | None = None

    def has_met(self, token: bytes) -> bool:
        return token in self._by_token or token in self._revoked

    def get(self, token: bytes) -> LiveJob | None:
        """Raises a `Refusal` while the store cannot be watched."""
        if self.blind:
            raise unavailable()
        return self._by_token.get(token)

    async def look_up(self, job_id: str, token: bytes) -> None:
        """Afterwards `get` has the job, if it lives. All of one job's requests share a look-up."""
        if self.blind:
            raise unavailable()
        if token not in self._lookups:
            task = self._lookups[token] = asyncio.create_task(self._look_up(job_id, token))
            task.add_done_callback(lambda _: task.cancelled() or task.exception())  # All may have left.
        await asyncio.shield(self._lookups[token])

    async def _look_up(self, job_id: str, token: bytes) -> None:
        mark = self._mark
        try:
            stored = await self._store.call("look up", partial(self._store.store.job, job_id))
        finally:
            del self._lookups[token]
        job = self._sealer.open(stored) if stored else None
        secrets = self._sealer.open_secrets(stored, token) if stored else None
        if job and secrets is not None:
            self._by_token.setdefault(token, LiveJob(job, secrets, mark))

    async def watch(self) -> None:
        """One look at the store, after which the jobs that have ended are gone."""
        before = dict(self._by_token)
        try:
            mark, ids = await self._store.call(
                "watch", partial(self._look, {j.mark for j in before.values()})
            )
        except Exception as error:
            self.blind, self._since_tidy = True, None
            for live in self._by_token.values():
                live.mark = None  # The store may come back as it was some time ago.
            if isinstance(error, Refusal):
                return
            raise
        self.blind, self._mark, now = False, mark, self._store.now()
        for token, live in before.items():
            if live.job.expires <= now:
                self._end(token, "expired")
            elif ids is not None and live.job.id not in ids:
                self._end(token, "revoked")
            live.mark = mark

    async def tidy(self) -> None:
        """Now and then, and after each outage. It is apart from `watch`, which nothing may hold up."""
        if self.blind or (self._since_tidy and self._since_tidy.elapsed < _TIDY_SECONDS):
            return
        self._since_tidy, now = Stopwatch(), self._store.now()
        self._revoked = {token: end for token, end in self._revoked.items() if end > now}
        with suppress(Refusal):
            warnings = await self._store.call("look up", partial(self._store.store.warnings, self._key))
            for text in warnings:
                if text not in self.warnings:
                    warn(f"warning: {text}")
            self.warnings = warnings

    def _look(self, marks: set[str | None]) -> tuple[str, set[str] | None]:
        mark = self._store.store.sweep()
        return mark, self._store.store.job_ids() if marks - {mark} else None

    def _end(self, token: bytes, outcome: Literal["revoked", "expired"]) -> None:
        live = self._by_token.pop(token, None)
        if live and outcome == "revoked":
            self._revoked[token] = live.job.expires
        if live and live.logged:
            record: JobEndRecord = {"job": live.job.id, "outcome": outcome}
            self._audit.write_best_effort("job_end", record)
