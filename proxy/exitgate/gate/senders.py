"""Who sent a request: a client, one of its jobs, or anybody. And what is in force for them."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from exitgate.gate.attempt import Attempt
from exitgate.gate.flow import Flow
from exitgate.gate.normalise import identify
from exitgate.gate.settings import GateSettings, Snapshot
from exitgate.policy.jobs import Params
from exitgate.policy.request import PolicyRequest
from exitgate.reasons import Refusal

if TYPE_CHECKING:
    from exitgate.gate.caps import GateCaps
    from exitgate.gate.jobs import GateJobs, JobLogin


class Senders:
    def __init__(self, settings: GateSettings) -> None:
        self._settings = settings
        self.jobs: GateJobs | None = None
        """From the first policy on that uses the store."""
        self._caps: GateCaps | None = None
        self.follow(Snapshot(settings.policy, settings.keyring))

    def follow(self, snapshot: Snapshot) -> None:
        if (snapshot.policy.uses_store or self._settings.store) and not self.jobs:
            from exitgate.gate.jobs import GateJobs

            self.jobs = GateJobs(self._settings)
        if (self.jobs or self._settings.max_cost is not None) and not self._caps:
            from exitgate.gate.caps import GateCaps

            self._caps = GateCaps(self._settings.max_cost, lambda: self.snapshot.policy)
        if self.jobs:
            self.jobs.follow(snapshot)
        self.snapshot = snapshot
        policy = snapshot.policy
        policies = [policy, policy.ceiling.policy] if policy.ceiling else [policy]
        self.services_expire = any(service.expires for each in policies for service in each.services.values())
        """Whether time alone can change a decision."""

    async def close(self) -> None:
        if self.jobs:
            await self.jobs.store.close()

    async def tidy(self) -> None:
        if self.jobs:
            await self.jobs.live.tidy()

    def share_of(self, login: bytes) -> str | None:
        """The client or job whose share a connection uses, if this Proxy-Authorization proves any."""
        if self._settings.client:
            return None
        if self.jobs and (job := self.jobs.login(login)):
            return f"{job.client}/{job.id}"
        with suppress(Refusal):
            return identify(self.snapshot, login)
        return None

    def is_new_job(self, flow: Flow) -> bool:
        """Whether `look_up_job` must come before `identify`."""
        login = self._job_login(flow)
        return bool(self.jobs and login and not self.jobs.live.has_met(login.token))

    async def look_up_job(self, flow: Flow) -> None:
        if self.jobs and (login := self._job_login(flow)):
            await self.jobs.look_up(login)

    def identify(self, flow: Flow) -> str | None:
        """The client, or None if the policy has none. Raises a `Refusal` unless the sender is let in."""
        if self.jobs and (login := self._job_login(flow)):
            return self.jobs.job(login).job.client
        return self._settings.client or identify(self.snapshot, flow.login)

    async def admit(self, attempt: Attempt) -> None:
        login = self._job_login(attempt.flow)
        if self.jobs and login:
            await self.jobs.look_up(login)
        self._note(attempt, login)

    def note(self, attempt: Attempt) -> None:
        """As `identify`, into the attempt. The requests of a job that has ended are still logged as its."""
        self._note(attempt, self._job_login(attempt.flow))

    def _note(self, attempt: Attempt, login: "JobLogin | None") -> None:
        if self.jobs and login:
            attempt.client, attempt.job_id = login.client, login.id
            attempt.job = self.jobs.job(login)
            attempt.snapshot = self.in_force(attempt)
            self.jobs.log(attempt.job)
        else:
            attempt.job_id = self._settings.job.id if self._settings.job else None
            attempt.client = self.identify(attempt.flow)

    def in_force(self, attempt: Attempt) -> Snapshot:
        """A job's has the job's keyring."""
        return self.jobs.view(attempt.job).snapshot if self.jobs and attempt.job else self.snapshot

    def params(self, attempt: Attempt) -> Params:
        return self.jobs.view(attempt.job).params if self.jobs and attempt.job else ()

    def with_params(self, attempt: Attempt) -> PolicyRequest:
        """A new policy may declare others."""
        assert attempt.request
        params = self.params(attempt)
        return (
            attempt.request if params == attempt.request.params else replace(attempt.request, params=params)
        )

    async def charge(self, attempt: Attempt) -> None:
        if self._caps:
            await self._caps.reserve(attempt, self.jobs.store if self.jobs else None)
        if self.jobs:
            await self.jobs.charge(attempt)

    def _job_login(self, flow: Flow) -> "JobLogin | None":
        return self.jobs.login(flow.login) if self.jobs else None
