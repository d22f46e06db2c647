"""The gate's use of the store: which job a request is from, and what it takes from budgets.

This is imported only with `--store`, or for a policy that has `jobs` or a `budget`.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from exitgate.audit.records import JobRecord, spell_time
from exitgate.credentials.job_keyring import job_keyring
from exitgate.gate.attempt import Attempt
from exitgate.gate.normalise import PROXY_AUTHENTICATE, name_and_token
from exitgate.gate.settings import GateSettings, Snapshot
from exitgate.http.fields import declared_length
from exitgate.jobs.budgets import budgets_of
from exitgate.jobs.job import id_in
from exitgate.jobs.live import LiveJob, LiveJobs
from exitgate.jobs.meter import Meter
from exitgate.jobs.store.background import BackgroundStore
from exitgate.jobs.store.opening import open_store
from exitgate.policy.jobs import JOB_PARAM, Params
from exitgate.policy.model import Policy
from exitgate.reasons import Reason, Refusal


class JobLogin(NamedTuple):
    """A token that was made for this job, which may have ended since."""

    client: str
    id: str
    token: bytes


class JobView(NamedTuple):
    """A job under one policy."""

    snapshot: Snapshot
    """With the job's keyring."""
    params: Params


class GateJobs:
    def __init__(self, settings: GateSettings) -> None:
        self._settings = settings
        self.store = BackgroundStore(open_store(settings.state, settings.store))
        self.live = LiveJobs(self.store, settings.placeholder_key, settings.audit)

    def login(self, proxy_login: bytes) -> JobLogin | None:
        """None if this is no job's login. The store is not asked."""
        settings = self._settings
        if settings.client:
            client, token = settings.client, (settings.job and settings.job.token) or b""
        else:
            client, token = name_and_token(proxy_login)
        job_id = id_in(settings.placeholder_key, client, token)
        return JobLogin(client, job_id, token) if job_id else None

    async def look_up(self, login: JobLogin) -> None:
        if not self.live.has_met(login.token):
            await self.live.look_up(login.id, login.token)

    def job(self, login: JobLogin) -> LiveJob:
        """Raises a `Refusal` unless the job lives, under the policy in force."""
        live, client = self.live.get(login.token), self._shared.policy.clients.get(login.client)
        if not (client and client.jobs):
            why = "The policy no longer has jobs for this job's client."
        elif live and self.store.now() < min(live.job.expires, live.job.started + client.jobs.max_ttl):
            return live
        else:
            why = "This job has ended: it was revoked, or its time is up."
        raise Refusal(Reason.UNKNOWN_CLIENT, why, fields=PROXY_AUTHENTICATE)

    def follow(self, shared: Snapshot) -> None:
        self._shared = shared
        self._views: WeakKeyDictionary[LiveJob, JobView] = WeakKeyDictionary()

    def view(self, live: LiveJob) -> JobView:
        """The same one until the policy changes: the gate judges a request again whenever it differs."""
        view = self._views.get(live)
        if view is None:
            view = self._views[live] = self._make_view(live)
        return view

    def _make_view(self, live: LiveJob) -> JobView:
        policy, keyring, job = self._shared.policy, self._shared.keyring, live.job
        client = policy.clients.get(job.client)
        if not (client and client.jobs):  # It is being refused, and its secrets must still be redacted.
            return JobView(Snapshot(policy, live.keyring or keyring), ())
        declared = [(name, value) for name, value in job.params if name in client.jobs.params]
        params = tuple(sorted([*declared, (JOB_PARAM, job.id)]))
        key = self._settings.placeholder_key
        live.keyring = job_keyring(keyring, key, job.client, params, live.secrets, live.keyring)
        return JobView(Snapshot(policy, live.keyring), params)

    @asynccontextmanager
    async def serving_run(self) -> AsyncIterator[None]:
        """For `exitgate run`: logs its job before any request, and ends it while the log is still open.

        If the store fails, the first request logs the job, and the launcher revokes it.
        """
        login = self.login(b"")
        assert login
        with suppress(Refusal):
            await self.look_up(login)
            self.log(self.job(login))
        yield
        with suppress(Refusal):
            await self.store.call("watch", partial(self.store.store.revoke, login.id))
            await self.live.watch()

    def log(self, live: LiveJob) -> None:
        """The `job` record, if this gate has not written it yet."""
        if live.logged:
            return
        job, redact = live.job, self.view(live).snapshot.keyring.redact

        def redacted(pairs: Mapping[str, str]) -> dict[str, str]:
            return {redact(name): redact(value) for name, value in pairs.items()}

        record: JobRecord = {
            "job": job.id,
            "client": job.client,
            "params": redacted(dict(job.params)),
            "labels": redacted(job.labels),
            "started": spell_time(job.started),
            "expires": spell_time(job.expires),
        }
        self._settings.audit.write_or_refuse("job", record)
        live.logged = True

    def follow_budgets(self, policy: Policy, attempt: Attempt, *, rated: bool = False) -> None:
        """Holds the rest of the request to this policy's budgets."""
        limits = budgets_of(policy, attempt.client, attempt.job.job if attempt.job else None)
        limits = [limit for limit in limits if limit.unit != "cost"]  # Those are in gate/caps.py.
        if (limits or rated) and not attempt.meter:
            attempt.meter = Meter(self.store)
            attempt.flow.body.pay = attempt.meter.cover
        if attempt.meter:
            attempt.meter.limits = limits

    async def charge(self, attempt: Attempt) -> None:
        """With a shared store, the services' rates too."""
        assert attempt.flow.request and attempt.target and attempt.decision
        limited = attempt.decision.limited_services if self._settings.store else ()
        rated = [service for service in limited if service.rate]
        self.follow_budgets(attempt.snapshot.policy, attempt, rated=bool(rated))
        if attempt.meter:
            fields = () if attempt.target.scheme == "tcp" else attempt.flow.request.headers.fields
            await attempt.meter.admit(declared_length(fields) or 0, rated)
