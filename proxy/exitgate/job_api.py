"""`exitgate.Jobs`, on which `exitgate jobs` is built. It reads none of the policy's secrets."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

from exitgate.audit.records import spell_time
from exitgate.errors import UserError
from exitgate.jobs.manager import JobManager, NewJob, parse_job_ca, parse_job_proxy
from exitgate.jobs.store.opening import open_shared_store, open_store
from exitgate.network.trust import ensure_ca
from exitgate.policy.agent import find_profile
from exitgate.policy.fingerprint import Fingerprint, fingerprint
from exitgate.policy.loader import PolicyText, dump_policy, load_policy
from exitgate.policy.loader.files import expand
from exitgate.policy.model import Policy
from exitgate.sandbox.environment import DEFAULT_PROXY, gate_variables, job_variables
from exitgate.sandbox.spec import JobSpec
from exitgate.server import options
from exitgate.state import State, default_directory

type _StrPath = str | os.PathLike[str]


@runtime_checkable
class _LoadedPolicy(Protocol):
    origin: Path | PolicyText | None
    agent: str | None


@dataclass(frozen=True, slots=True)
class StartedJob:
    """What `Jobs.start` gives. At the end of a `with` block, the job is revoked."""

    id: str
    expires: str
    env: dict[str, str] = field(repr=False)
    """It holds the job's token, which cannot be had again."""
    _revoke: Callable[[str], bool] = field(repr=False, compare=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._revoke(self.id)


@dataclass(frozen=True, slots=True)
class JobStatus:
    """A live job, with the fields of `exitgate jobs list --json`."""

    id: str
    client: str
    params: dict[str, str]
    labels: dict[str, str]
    started: str
    expires: str
    budget: dict[str, dict[str, float]] | None = None
    """`limit` and `spent`, for each line of its budget, `cost` in dollars. None with no budget or policy."""


class Jobs:
    """The jobs of a state directory, or of the store that replicas share. Any thread may use it.

    Only `start` needs the policy, so that a job can be found and revoked while that is broken.
    """

    def __init__(
        self,
        policy: _LoadedPolicy | _StrPath | Mapping[str, Any] | None = None,
        *,
        state: _StrPath | None = None,
        store: str | None = None,
        store_password_file: _StrPath | None = None,
        store_ca: _StrPath | None = None,
    ) -> None:
        self._shared = options.store_address(store, store_password_file, store_ca)
        self._policy = None if policy is None else _FollowedPolicy(policy)
        self._directory = expand(Path(state or default_directory())).absolute()
        self._lock = threading.Lock()
        self._opened: JobManager | None = None
        self._key_checked = False

    def start(
        self,
        client: str,
        *,
        params: Mapping[str, str] | None = None,
        ttl: str | float | None = None,
        labels: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        proxy: str = DEFAULT_PROXY,
        ca: _StrPath | None = None,
    ) -> StartedJob:
        """As `exitgate jobs start`. `proxy` and `ca` say where the job finds the gate and its certificate."""
        if self._policy is None:
            raise UserError("Starting a job takes a policy.")
        url = options.parsed("--proxy", proxy, parse_job_proxy)
        job, policy = JobSpec.of(params, ttl, labels, secrets), self._policy.current()
        self._check_key()
        ca_path = self._own_ca if ca is None else options.parsed("--ca", os.fspath(ca), parse_job_ca)
        new = self._manager.start(
            policy, client, params=job.params, ttl=job.ttl, labels=job.labels, secrets=job.secrets
        )
        return StartedJob(**started(new, url, ca_path), _revoke=self.revoke)

    def list(self) -> list[JobStatus]:
        """The live jobs, the oldest first."""
        self._check_key()
        jobs = self._manager.jobs() if self._has_store() else []
        policy = self._policy_if_sound() if jobs else None
        return [JobStatus(**self._manager.describe(policy, job)) for job in jobs]

    def get(self, job_id: str) -> JobStatus | None:
        """None if no such job lives."""
        self._check_key()
        job = self._manager.job(job_id) if self._has_store() else None
        return JobStatus(**self._manager.describe(self._policy_if_sound(), job)) if job else None

    def revoke(self, job_id: str) -> bool:
        """False if no such job lives."""
        return self._has_store() and self._manager.revoke(job_id)

    def _check_key(self) -> None:
        """Not for a revocation, which works with any key."""
        if self._shared and not self._key_checked:
            with closing(open_shared_store(self._shared)) as store:
                store.check_key(State(self._directory))
            self._key_checked = True

    def _has_store(self) -> bool:
        return bool(self._shared) or State(self._directory).store_path.exists()

    def _policy_if_sound(self) -> Policy | None:
        with suppress(UserError):
            return self._policy.current() if self._policy else None
        return None

    @property
    def _manager(self) -> JobManager:
        with self._lock:
            if self._opened is None:
                state = State.open(self._directory)
                store = open_store(state, self._shared)
                weakref.finalize(self, store.close)
                self._opened = JobManager(store, state.placeholder_key())
            return self._opened

    @cached_property
    def _own_ca(self) -> str:
        state = State.open(self._directory)
        ensure_ca(state)
        return str(state.ca_path)


class _FollowedPolicy:
    """Loaded on first need, and again when one of its files has changed."""

    def __init__(self, policy: _LoadedPolicy | _StrPath | Mapping[str, Any]) -> None:
        self._agent = None
        if isinstance(policy, _LoadedPolicy):
            self._origin, self._agent = policy.origin, policy.agent
        elif isinstance(policy, Mapping):
            self._origin = dump_policy(policy)
        else:
            self._origin = expand(Path(policy)).absolute()
        self._lock = threading.Lock()
        self._policy: Policy | None = None
        self._seen: Fingerprint = ()

    def current(self) -> Policy:
        with self._lock:
            # Taken before loading, so that a change during the loading is noticed next time.
            seen = fingerprint(self._policy.files if self._policy else ())
            if self._policy is None or seen != self._seen:
                profile = find_profile(self._agent) if self._agent else None
                self._policy, self._seen = load_policy(self._origin, profile=profile), seen
            return self._policy


def started(new: NewJob, proxy: str, ca: str) -> dict[str, Any]:
    """What `exitgate jobs start` prints, and the control listener answers."""
    url = proxy.replace("://", f"://{new.job.client}:{new.token}@", 1)
    return {
        "id": new.job.id,
        "expires": spell_time(new.job.expires),
        "env": job_variables(new.job.id, new.job.params) | gate_variables(url, ca, new.placeholders),
    }
