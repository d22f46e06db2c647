"""A loaded policy. Nothing in it changes, so a request that holds one holds a snapshot."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from exitgate.policy.agent import AgentSettings
from exitgate.policy.capture import Capture
from exitgate.policy.host_index import RangesAndPartials
from exitgate.policy.hosts import Host, HostEntry, patterns_of
from exitgate.policy.jobs import Budget, JobSettings
from exitgate.policy.quantities import Rate
from exitgate.policy.request import PolicyRequest
from exitgate.policy.rules import Rule
from exitgate.policy.sandbox import SandboxSettings
from exitgate.policy.scan_patterns import ScanSettings
from exitgate.policy.secrets import Injection, SecretSource, SecretSpec
from exitgate.reasons import Reason

if TYPE_CHECKING:
    from exitgate.policy.prices import Price


@dataclass(frozen=True, slots=True)
class Route:
    """How the gate may reach a host."""

    connect_to: tuple[Host, int] | None = None
    ca_file: Path | None = None
    private: tuple[IPv4Network | IPv6Network, ...] = ()
    """Non-public addresses that may be dialled. A host entry that is an IP literal adds itself."""
    roots: frozenset[bytes] = field(default=frozenset(), repr=False, compare=False)
    """What `ca_file` held when the policy was loaded, in DER."""
    in_range: bool = False
    """The host is an address that a range in `hosts` covers, so it need not be public."""

    def still_reaches(self, earlier: "Route") -> bool:
        """Whether a connection made by the earlier route may go on. A CA's rotation begins by adding one."""
        return self == earlier and self.roots >= earlier.roots


type ScanMode = Literal["log", "redact", "deny"]
type Verdict = Literal["allow", "ask", "deny"]

SCAN_MODES: tuple[ScanMode | None, ...] = (None, "log", "redact", "deny")
"""From the least strict to the strictest."""


def strictest_scan(modes: Iterable[ScanMode | None]) -> ScanMode | None:
    return max(modes, key=SCAN_MODES.index, default=None)


@dataclass(frozen=True, slots=True)
class HostOverride:
    """What a preset says of only some of its hosts."""

    hosts: frozenset[str]
    deny: tuple[Rule, ...]
    other_credentials: tuple[Rule, ...]
    no_secrets: bool


@dataclass(frozen=True, slots=True)
class Service:
    name: str
    hosts: tuple[HostEntry, ...]
    allow: tuple[Rule, ...] = ()
    ask: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    secrets: tuple[str, ...] = ()
    other_credentials: tuple[Rule, ...] = ()
    route: Route = field(default_factory=Route)
    tcp: bool = False
    literal_slash: bool = False
    file: Path | None = None
    """None for `--allow`."""
    line: int = 0
    rate: Rate | None = None
    max_upload: int | None = None
    """Bytes in one request."""
    expires: datetime | None = None
    """The first moment at which it no longer holds."""
    inject: tuple[Injection, ...] = ()
    from_profile: bool = False
    quiet: tuple[Rule, ...] = ()
    capture: tuple[Capture, ...] = ()
    overrides: tuple[HostOverride, ...] = ()
    scan: ScanMode | None = None
    absent_secrets: tuple[str, ...] = ()
    """The optional secrets for want of which it has lost its `allow` rules."""

    def on_host(self, entry: HostEntry) -> "Service":
        """The service as it holds for one of its hosts."""
        for override in self.overrides:
            if entry.pattern in override.hosts:
                return replace(
                    self,
                    deny=self.deny + override.deny,
                    other_credentials=self.other_credentials + override.other_credentials,
                    secrets=() if override.no_secrets else self.secrets,
                    inject=() if override.no_secrets else self.inject,
                )
        return self

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*self.allow, *self.ask, *self.deny, *self.quiet, *self.other_credentials)

    def expired(self, time: float | None) -> bool:
        return self.expires is not None and time is not None and time >= self.expires.timestamp()

    @property
    def only_denies(self) -> bool:
        return bool(self.deny) and not (self.allow or self.ask or self.absent_secrets)

    @property
    def only_quiet(self) -> bool:
        """Such a service is not in the policy's `index`, so requests fare as if it were not there."""
        if not self.quiet or self.absent_secrets or self.scan:
            return False
        return (
            not (self.allow or self.ask or self.deny or self.secrets or self.rate) and self.max_upload is None
        )


@dataclass(frozen=True, slots=True)
class Client:
    name: str
    token: SecretSource | None
    """None if it has `jobs`, each with a token of its own."""
    services: frozenset[str]
    jobs: JobSettings | None = None
    budget: Budget | None = None

    @property
    def caps_cost(self) -> bool:
        """In its own budget, or in that of its jobs."""
        budgets = (self.budget, self.jobs.budget if self.jobs else None)
        return any(budget and budget.cost is not None for budget in budgets)


@dataclass(slots=True, eq=False)
class HostBinding:
    """One host entry of one service, with the route that holds for it."""

    entry: HostEntry
    service: Service
    route: Route


@dataclass(frozen=True, slots=True)
class PolicyTest:
    """One item of `tests`. What is None is not checked."""

    text: str
    request: PolicyRequest
    expect: Verdict
    service: str | None
    secrets: frozenset[str] | None
    file: Path
    line: int
    reason: Reason | None = None
    quiet: bool | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Ceiling:
    """The two parts of a policy that was loaded with `--within`, each as it was loaded alone."""

    policy: "Policy"
    team: "Policy"
    secret_names: Mapping[str, set[str]]
    """For each of the ceiling's secrets, the names that the team has for it."""
    only_masked: Mapping[str, Sequence[SecretSource]]
    """For each of them, the sources that the team does not use. A host may still echo their values."""

    @property
    def name(self) -> str:
        return self.policy.file.name if self.policy.file else "--within"

    def team_names(self, secrets: Iterable[str]) -> frozenset[str]:
        return frozenset(name for secret in secrets for name in self.secret_names.get(secret, ()))

    def masked_names(self, secrets: Collection[str]) -> frozenset[str]:
        """The names under which the keyring has the values of these secrets of the ceiling's."""
        unused = (self.keyring_name(secret) for secret in secrets if secret in self.only_masked)
        return self.team_names(secrets).union(unused)

    @staticmethod
    def keyring_name(secret: str) -> str:
        """No secret's name has a colon."""
        return f"ceiling:{secret}"


@dataclass(frozen=True, slots=True, eq=False)
class Policy:
    secrets: Mapping[str, SecretSpec]
    unused_sources: tuple[SecretSpec, ...]
    """A copy of a secret for each source that `or` or `optional` passed over. A later run may use it."""
    services: Mapping[str, Service]
    clients: Mapping[str, Client]
    shared: bool
    """Only the `clients` may use it, even if there are none. Otherwise a request's client does not matter."""
    sandbox: SandboxSettings
    agent: AgentSettings | None
    """From the profile that was added, if one was."""
    file: Path | None
    """The user's own, which includes any others. None if there is none, or it is a mapping."""
    profile: Path | None
    hash: str
    files: tuple[Path, ...]
    """The policy, its includes, presets and CA files: absolute, as named, with symlinks not resolved."""
    ports: frozenset[int]
    loopback_targets: frozenset[tuple[Host, int]]
    tests: tuple[PolicyTest, ...]
    flaws: tuple[str, ...]
    """Errors that only take access away. `check` fails on them, and a gate warns and goes on."""
    index: Mapping[str, tuple[HostBinding, ...]] = field(repr=False)
    """By host pattern, and then in order of service name."""
    ranges_and_partials: RangesAndPartials | None = field(default=None, repr=False)
    quiet_index: Mapping[str, Sequence[HostBinding]] = field(default_factory=dict, repr=False)
    """Likewise, for the services that have `quiet` rules."""

    prices: Mapping[str, "Price"] = field(default_factory=dict)
    """By the model's name in lower case."""
    uses_store: bool = False
    """Some client has `jobs` or a `budget`."""
    scanning: ScanSettings = field(default_factory=ScanSettings)
    ceiling: Ceiling | None = field(default=None, repr=False)
    defined_at: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For a ceiling's errors: the file and line of keys such as `secrets.NAME` and `sandbox.ro`."""
    shared_hosts: dict[tuple[HostBinding, ...], object] = field(default_factory=dict, init=False, repr=False)
    """Where `SharedHost` keeps what it has worked out."""

    def bindings(self, host: Host) -> list[HostBinding]:
        """Those that match the name on any port or scheme: the most specific first, and then by name."""
        return self._find(self.index, host)

    def quiet_bindings(self, host: Host) -> list[HostBinding]:
        return self._find(self.quiet_index, host)

    def _find(self, index: Mapping[str, Sequence[HostBinding]], host: Host) -> list[HostBinding]:
        found = [binding for pattern in patterns_of(host) for binding in index.get(pattern, ())]
        if self.ranges_and_partials is not None:
            for pattern in self.ranges_and_partials.covering(host):
                found += index.get(pattern, ())
            found.sort(key=lambda binding: (-binding.entry.specificity, binding.service.name))
        return found
