"""Warnings about the ways round a cap on cost, which counts only the calls under `model` rules."""

from collections import defaultdict
from collections.abc import Iterator

from exitgate.policy.counted_calls import is_model_call
from exitgate.policy.decide import PolicyRequest, decide
from exitgate.policy.hosts import Host, Target
from exitgate.policy.lint.messages import LintMessage, warning
from exitgate.policy.model import Policy, Service
from exitgate.policy.operations import Operation
from exitgate.policy.patterns import STAR
from exitgate.policy.rules import Rule
from exitgate.policy.wording import quote

_VENDORS = {
    "api.anthropic.com": ("/v1/messages", "/v1/complete"),
    "api.openai.com": ("/v1/responses", "/v1/chat/completions", "/v1/completions"),
    "generativelanguage.googleapis.com": tuple(
        f"/{version}/models/x:{method}"
        for version in ("v1beta", "v1")
        for method in ("generateContent", "streamGenerateContent")
    ),
}
_CALLS = [path for paths in _VENDORS.values() for path in paths]
_BATCHES = ("/v1/messages/batches", "/v1/batches", "/v1beta/models/x:batchGenerateContent")


def cap_warnings(policy: Policy) -> Iterator[LintMessage]:
    """Clients with the same services get the same warnings, so one of them is enough."""
    capped = {}
    for client in policy.clients.values():
        if client.caps_cost:
            capped[frozenset(client.services)] = client.name
    for name in capped.values():
        yield from uncounted_calls(policy, name)


def has_model_rule(policy: Policy, client: str | None) -> bool:
    of_ceiling = policy.ceiling.policy.services.values() if policy.ceiling else ()
    return any(_model_paths(service) for service in (*_services(policy, client), *of_ceiling))


def uncounted_calls(policy: Policy, client: str | None) -> Iterator[LintMessage]:
    """One for each rule or service, with the first example that was found."""
    found: dict[Rule | Service, str] = {}
    for target, paths in _model_apis(policy, client).items():
        tunnel = decide(
            policy, PolicyRequest(Target("tcp", target.host, target.port), "CONNECT", "", (), client)
        )
        if tunnel.verdict != "deny" and tunnel.service:
            found[tunnel.service] = (
                f"the service {quote(tunnel.service.name)} lets model calls to {target.host} pass uncounted "
                "under a cap on cost, in a raw tunnel: list the host as HTTPS, with a `model` rule"
            )
        for rule, what, fix in _uncounted_rules(policy, client, target, paths):
            found.setdefault(
                rule, f"{quote(rule.text)} lets {what} pass uncounted under a cap on cost: {fix}"
            )
    return (warning(about, message) for about, message in found.items())


def _uncounted_rules(
    policy: Policy, client: str | None, target: Target, paths: list[str]
) -> Iterator[tuple[Rule, str, str]]:
    def permitting(method: str, path: str, *operations: Operation) -> list[Rule]:
        request = PolicyRequest(target, method, path, (), client, operations=operations)
        decision = decide(policy, request)
        if decision.verdict == "deny" or is_model_call(request, decision):
            return []
        return [rule for rule in decision.rules if rule.kind in ("allow", "ask")]

    for path in paths:
        for rule in permitting("POST", path):
            yield rule, f"model calls to {target.host}{path}", "deny that path, or give it a `model` rule"
    for path in [*paths, "/v1/realtime"]:
        for rule in permitting("WS", path):
            yield rule, f"model calls in a WebSocket to {target.host}{path}", "allow no WS on that path"
    for path in _BATCHES:
        for rule in permitting("POST", path, Operation("model")):
            yield rule, f"batches of model calls to {target.host}{path}", "deny that path"


def _model_apis(policy: Policy, client: str | None) -> dict[Target, list[str]]:
    """The vendors' own hosts and those of each service with a `model` rule, with paths to try."""
    apis: defaultdict[Target, list[str]] = defaultdict(list)
    for service in _services(policy, client):
        paths = _model_paths(service)
        for entry in service.hosts if paths else ():
            if not entry.network:
                target = Target(entry.scheme, Host(entry.pattern.replace("*", "x")), entry.port)
                apis[target] += [*paths, *_CALLS]
    for host, known in _VENDORS.items():
        apis[Target("https", Host(host), 443)] += known
    return apis


def _services(policy: Policy, client: str | None) -> list[Service]:
    own = policy.clients[client].services if client else policy.services
    return [service for service in policy.services.values() if service.name in own]


def _model_paths(service: Service) -> list[str]:
    rules = (rule for rule in (*service.allow, *service.ask) if rule.protocol == "model")
    return [rule.paths[0].replace(STAR, "x") if rule.paths else "/" for rule in rules]
