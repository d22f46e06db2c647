"""The job that a run is. Only a client with `jobs` has one in the store, and only then is that imported."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass

from exitgate.credentials import sources
from exitgate.errors import StartError, UserError
from exitgate.gate.settings import GateSettings, RunJob
from exitgate.jobs.job import check_labels, new_id
from exitgate.policy.jobs import check_params
from exitgate.policy.model import Policy
from exitgate.sandbox.environment import job_variables
from exitgate.sandbox.spec import JobSpec
from exitgate.terminal import warn


@dataclass(frozen=True, slots=True)
class SandboxJob:
    for_gate: RunJob
    placeholders: Mapping[str, str]
    variables: Mapping[str, str]


def check_job(policy: Policy, client: str | None, spec: JobSpec) -> None:
    """What can be said before any secret is fetched."""
    check_labels(spec.labels)
    if client and policy.clients[client].jobs:
        check_params(client, policy.clients[client].jobs, spec.params)
    elif spec.params or spec.secrets or spec.ttl is not None:
        raise UserError("--param, --ttl and --secret go with a --client that has `jobs` in the policy.")


@contextmanager
def running_job(settings: GateSettings, spec: JobSpec) -> Iterator[SandboxJob]:
    policy, client = settings.policy, settings.client
    if not (client and policy.clients[client].jobs):
        yield SandboxJob(RunJob(new_id(), spec.labels), settings.keyring.issued[client], {})
        return
    from exitgate.jobs.manager import JobManager
    from exitgate.jobs.store.opening import open_store

    # The store is closed in between, since the launcher forks.
    with closing(open_store(settings.state, settings.store)) as store:
        new = JobManager(store, settings.placeholder_key).start(
            policy, client, params=spec.params, ttl=spec.ttl, labels=spec.labels, secrets=spec.secrets
        )
    job = new.job
    try:
        # So that they are kept out of the command, the variables and the redacted files, like the others.
        for name, text in spec.secrets.items():
            settings.keyring.remember(name, sources.value(text.encode(), None))
        for_gate = RunJob(job.id, job.labels, new.token.encode())
        yield SandboxJob(for_gate, new.placeholders, job_variables(job.id, job.params))
    finally:
        try:
            with closing(open_store(settings.state, settings.store)) as store:
                store.revoke(job.id)
        except StartError as error:
            warn(f"{error}. The job {job.id} may be listed until it expires, but nobody has its token.")
