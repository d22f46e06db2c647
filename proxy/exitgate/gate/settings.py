"""All that a gate needs before it listens. Light to import, so that `run` can start its command at once."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from exitgate.approvals.queue import ApprovalQueue
from exitgate.audit.rotated import DEFAULT_BYTES
from exitgate.audit.writer import AuditLog
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.sources import SourceGuard, any_source
from exitgate.errors import UserError
from exitgate.limits import Limits
from exitgate.network.store_address import StoreAddress
from exitgate.network.trust import CaContents
from exitgate.network.upstream_proxy import UpstreamProxy
from exitgate.policy.model import Policy
from exitgate.state import State
from exitgate.terminal import warn

if TYPE_CHECKING:
    from exitgate.network.webhook import Webhook


@dataclass(frozen=True, slots=True)
class Snapshot:
    policy: Policy
    keyring: Keyring


def check_client(policy: Policy, client: str | None) -> None:
    """For the commands that act as one client."""
    names = ", ".join(sorted(policy.clients)[:20])
    if policy.shared and not policy.clients:
        raise UserError("\n".join(policy.flaws))
    if client is None and policy.clients:
        raise UserError(f"The policy has clients. Name one with --client: {names}.")
    if client is not None and client not in policy.clients:
        raise UserError(
            f"--client {client}: the policy has " + (f"only {names}." if names else "no clients.")
        )


_FILE_TIME_LAG_NS = 20_000_000


@dataclass(frozen=True, slots=True)
class PolicySource:
    """Where the policy comes from, at the start and at each reload. Make it before the first `load`."""

    load: Callable[[], Policy]
    check_policy: Callable[[Policy], None] = lambda policy: None
    """Raises UserError if a policy that was loaded again must not be used."""
    guard: SourceGuard = any_source
    """For the secrets of a policy that was loaded again."""
    may_replace: Callable[[Path], bool] = lambda file: True
    """Whether a login may be written back to this file."""
    needs_clients: bool = False
    """A policy that loses its `clients` then serves nobody, where it would otherwise serve everybody."""
    load_ceiling: Callable[[], Policy] | None = None
    """For `--within`. `load` then gives the team's policy alone."""
    first_read_ns: int = field(default_factory=lambda: time.time_ns() - _FILE_TIME_LAG_NS)


@dataclass(frozen=True, slots=True)
class RunJob:
    """The one job that the gate of an `exitgate run` serves."""

    id: str
    labels: Mapping[str, str]
    token: bytes | None = field(default=None, repr=False)
    """None if it is a job in the log alone."""


@dataclass(frozen=True, slots=True)
class GateSettings:
    source: PolicySource
    policy: Policy
    """As it was at the start, like `keyring`."""
    keyring: Keyring
    placeholder_key: bytes = field(repr=False)
    """Read once, since running sandboxes hold what was derived from it."""
    state: State
    audit: AuditLog
    report_only: bool
    via: UpstreamProxy | None
    limits: Limits
    client: str | None
    """The one client that this gate serves, with no token asked."""
    store: StoreAddress | None = field(default=None, kw_only=True)
    """The one that replicas share."""
    notify: "Webhook | None" = field(default=None, kw_only=True)
    job: RunJob | None = field(default=None, kw_only=True)
    max_cost: int | None = field(default=None, kw_only=True)
    """A run's cap, in billionths of a US dollar."""
    pinned_ca: CaContents | None = field(default=None, kw_only=True)
    """The CA that a run's sandbox trusts. Its gate signs with that, through any rotation."""
    approvals: ApprovalQueue = field(default_factory=ApprovalQueue, kw_only=True)
    allow_command: str | None = field(default=None, kw_only=True)
    """`exitgate allow` and its flags, for denials to name. None where it would not work."""

    @classmethod
    def open(
        cls,
        source: PolicySource,
        policy: Policy,
        state: State,
        audit_path: Path | None,
        *,
        report_only: bool,
        via: UpstreamProxy | None = None,
        limits: Limits | None = None,
        client: str | None = None,
        rotate_bytes: int = DEFAULT_BYTES,
    ) -> Self:
        """Reads every secret and opens the log, which is stdout if there is no path."""
        warn_of_flaws(policy)
        key = state.placeholder_key()
        # A gate that serves one client needs nobody's token.
        keyring = Keyring.of(policy, key, tokens=client is None, earlier=None, guard=any_source)
        keyring.require_values()
        state.seal_key()  # A damaged one must stop `run` before its command starts.
        audit = AuditLog.open(audit_path, rotate_bytes)
        return cls(source, policy, keyring, key, state, audit, report_only, via, limits or Limits(), client)


def require_clients(policy: Policy, address: str, flag: str) -> None:
    """For a listener beyond loopback, unless `flag` says that the network is trusted."""
    if not policy.shared:
        raise UserError(
            f"Whoever can reach {address} could use the policy's secrets. "
            f"Give the policy `clients`, or pass {flag} if only your agents can reach it."
        )


def warn_of_flaws(policy: Policy) -> None:
    for flaw in policy.flaws:
        warn(f"warning: the policy is in force, but `exitgate check` refuses it:\n{flaw}")
