"""Which service a learnt rule goes into.

A rule holds on all of its service's hosts, with all of its secrets and for all of its clients. So it takes
the place of `allow: all` only where that is exactly what was seen, and otherwise gets a service of its own.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from exitgate.policy.decide import Decision, decide
from exitgate.policy.hosts import Target
from exitgate.policy.loader.index import build_index, sets_route
from exitgate.policy.loader.problems import Problems
from exitgate.policy.model import HostBinding, Policy, Route, Service
from exitgate.policy.params import declared_params
from exitgate.policy.request import PolicyRequest
from exitgate.policy.rules import Rule
from exitgate.reasons import Reason
from exitgate.review.learn.observations import BARRED, ObservedRequest


@dataclass(frozen=True, slots=True)
class RuleTarget:
    origin: Target
    parent: str | None
    """The service that says how the host is reached."""
    secrets: frozenset[str]
    client: str | None = None
    in_parent: bool = False


class NotLearnable(Exception):
    """No rule is learned for the request. The message ends the sentence "Not learnt, because ..."."""


def allows_all(rule: Rule) -> bool:
    return rule.methods is None and not rule.paths


def is_wide(service: Service) -> bool:
    return any(map(allows_all, service.allow))


class RuleTargetFinder:
    def __init__(self, policy: Policy, own_clients: Collection[str]) -> None:
        """`own_clients` are those of the file that is being written, and not of its includes."""
        self._policy = policy
        self._own_clients = own_clients
        services = [
            (replace(service, allow=tuple(rule for rule in service.allow if not allows_all(rule))), name)
            for name, service in policy.services.items()
        ]
        self._learnt_as_http: set[tuple[str, int]] = set()
        self._routes: dict[Target, Route] = {}
        self._narrow = replace(policy, index=build_index(services, Problems()))

    def kept(self, request: PolicyRequest) -> Decision:
        """The verdict of the rules that stay as they are."""
        return decide(self._narrow, request)

    def find(self, observed: ObservedRequest) -> RuleTarget | None:
        """None if the request needs no new rule."""
        if observed.barred:
            raise NotLearnable(BARRED)
        request, decision = observed.request, decide(self._policy, observed.request)
        secrets, kept = observed.secrets & decision.secrets, self.kept(request)
        if kept.reason is None and secrets <= kept.secrets:
            return None
        self._check_params(request)
        if decision.model_rule:
            raise NotLearnable("a rule for these WebSockets would go round a `model` rule")
        if decision.reason and (decision.unread or request.operations) and not decision.denied_outright:
            # A rule for the method and path would allow every ref, field or tool.
            raise NotLearnable(
                "a rule inside their protocol judges them; add the one that their denial gives"
            )
        if decision.reason is Reason.DENIED_BY_RULE:
            raise NotLearnable(BARRED)
        if decision.reason is Reason.UNKNOWN_CLIENT:
            raise NotLearnable("the policy has no such client")
        if decision.reason and not decision.waivable:
            raise NotLearnable("an `ask` rule, or another client's service, covers them")
        parent = self._parent(request, decision, secrets)
        route = parent.service.route if parent else Route()
        if self._routes.setdefault(request.target, route) != route:
            raise NotLearnable(
                "other requests reach that host by another route, and a host can have only one"
            )
        if parent is None:
            return RuleTarget(request.target, None, frozenset(), self._client(request))
        if parent.route != decision.route:
            secrets = frozenset()
        service = parent.service
        alone = len(service.hosts) == 1 and parent.entry.host and secrets == set(service.secrets)
        client = self._policy.clients.get(request.client or "")
        usable = client is None or service.name in client.services
        if alone and usable and is_wide(service) and decision.reason is None:
            return RuleTarget(request.target, service.name, secrets, in_parent=True)
        return RuleTarget(request.target, service.name, secrets, self._client(request))

    def _check_params(self, request: PolicyRequest) -> None:
        """Without them, one job's values would be learnt as rules for every job."""
        if declared_params(self._policy.clients.get(request.client or "")) - dict(request.params).keys():
            raise NotLearnable("no `job` record in these logs gives the params that their client has")

    def _parent(
        self, request: PolicyRequest, decision: Decision, secrets: frozenset[str]
    ) -> HostBinding | None:
        target = request.target
        on_port = [b for b in self._policy.bindings(target.host) if b.entry.port == target.port]
        self._check_protocol(target, decision, on_port)
        serving = [b for b in on_port if b.entry.serves(target) and not b.service.only_denies]
        # Services that name the same host must agree on its route.
        route = next((b.route for b in serving if b.entry.host and sets_route(b)), decision.route)

        def fit(binding: HostBinding) -> tuple[bool, ...]:
            service, listed = binding.service, set(binding.service.secrets)
            permits = any(rule in service.allow for rule in decision.rules)
            owns_route = bool(service.allow), sets_route(binding)
            return *owns_route, secrets <= listed, permits, is_wide(service), secrets == listed

        return max((b for b in serving if b.route == route), key=fit, default=None)

    def _check_protocol(self, target: Target, decision: Decision, on_port: list[HostBinding]) -> None:
        """A host and port is either HTTP or raw TCP. Observations come in order of scheme, so HTTP first."""
        rivals = [b for b in on_port if b.service.tcp != (target.scheme == "tcp")]
        if any(b.entry.host for b in rivals):
            raise NotLearnable("the policy has that port for the other of HTTP and raw TCP")
        if target.scheme != "tcp":
            self._learnt_as_http.add((target.host, target.port))
        elif (rivals and decision.reason) or (target.host, target.port) in self._learnt_as_http:
            raise NotLearnable("a raw tunnel would go round the rules for HTTP on that port")

    def _client(self, request: PolicyRequest) -> str | None:
        if self._policy.clients and request.client not in self._own_clients:
            raise NotLearnable("they need a new service, and their client is defined in an included file")
        return request.client if self._policy.clients else None
