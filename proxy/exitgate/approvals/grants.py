"""Approvals that hold for a time. They cover a request that differs only in its headers and its body."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from exitgate.clock import Stopwatch
from exitgate.policy.decide import decide
from exitgate.policy.model import Policy, Service
from exitgate.policy.request import PolicyRequest

type GrantKey = tuple[PolicyRequest, tuple[str, ...]]


def grant_key(request: PolicyRequest, secrets: tuple[str, ...]) -> GrantKey:
    """Client, method, whole URL, overrides, operations and secrets."""
    return replace(request, time=None), secrets


@dataclass(slots=True)
class Grant:
    approval: str
    """The id of its approval record."""
    seconds: float
    age: Stopwatch = field(default_factory=Stopwatch)
    revoked: bool = False

    @property
    def holds(self) -> bool:
        return not self.revoked and self.age.elapsed < self.seconds


class Grants:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._granted: dict[GrantKey, Grant] = {}

    def add(self, key: GrantKey, approval: str, seconds: float) -> None:
        self._granted[key] = Grant(approval, seconds)

    def covering(self, key: GrantKey) -> Grant | None:
        grant = self._granted.get(key)
        return grant if grant and grant.holds else None

    def follow(self, policy: Policy) -> None:
        """Revokes the grants whose terms the new policy changes."""
        for (request, _), grant in self._granted.items():
            if terms(policy, request) != terms(self._policy, request):
                grant.revoked = True
        self._policy = policy

    def drop_ended(self) -> bool:
        """Whether there were any."""
        ended = [key for key, grant in self._granted.items() if not grant.holds]
        for key in ended:
            self._granted.pop(key).revoked = True
        return bool(ended)


def terms(policy: Policy, request: PolicyRequest) -> Hashable:
    """What the policy says of a request, whichever lines it says that on."""
    decision = decide(policy, request)
    # A joint decision names only one of the two services.
    parts = (policy.ceiling.team, policy.ceiling.policy) if policy.ceiling else ()
    return (
        decision.service and _without_positions(decision.service),
        tuple((rule.kind, rule.text) for rule in decision.rules),
        decision.route,
        tuple(policy.secrets[name] for name in sorted(decision.secrets)),
        *(terms(part, request) for part in parts),
    )


def _without_positions(service: Service) -> Hashable:
    rules = (*service.allow, *service.ask, *service.deny, *service.other_credentials)
    settings = replace(service, allow=(), ask=(), deny=(), other_credentials=(), file=None, line=0)
    return settings, tuple((rule.kind, rule.text) for rule in rules)
