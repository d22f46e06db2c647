"""Warnings about templates, and about limits that clients or jobs share."""

from collections import defaultdict
from collections.abc import Iterator

from exitgate.policy.hosts import Host
from exitgate.policy.jobs import JOB_PARAM, Budget, names_in
from exitgate.policy.lint.messages import LintMessage, warning
from exitgate.policy.model import Client, Policy, Service
from exitgate.policy.params import declared_params, missing_params
from exitgate.policy.rules import Rule
from exitgate.policy.wording import nearest, quote

_SECONDS = {"hour": 3600, "day": 86400, "month": 31 * 86400}
_MAX_SHOWN = 5
_JOBS_AT_ONCE = 10
"""Only for the numbers that a warning suggests."""


def job_warnings(policy: Policy) -> Iterator[LintMessage]:
    """A policy with no jobs and no budget may be older than these warnings, and must still pass --strict."""
    in_use = any(client.jobs or client.budget for client in policy.clients.values())
    return (message._replace(fails_strict=in_use) for message in _warnings(policy))


def _warnings(policy: Policy) -> Iterator[LintMessage]:
    users: defaultdict[str, list[Client]] = defaultdict(list)
    for client in policy.clients.values():
        for name in client.services:
            users[name].append(client)
    anyones = {name for client in policy.clients.values() for name in declared_params(client)}
    for service in policy.services.values():
        own = {name for client in users[service.name] for name in declared_params(client)}
        for rule in service.rules:
            # A `deny` or an `ask` holds for the clients of other services too.
            yield from _undeclared(rule, anyones if rule.restrictive else own)
    for name, clients in _limited_clients(policy, users).items():
        yield from _shared_limits(policy.services[name], list(clients.values()))
    for test in policy.tests:
        for name in missing_params(policy, test.request):
            message = f"a rule for this test's host has ${{{name}}}: add `params: {{{name}: VALUE}}`"
            yield LintMessage(test.file, test.line, message)


def _undeclared(rule: Rule, declared: set[str]) -> Iterator[LintMessage]:
    for name in names_in(rule.text):
        if name in declared:
            continue
        if rule.template is None:
            effect = "is plain text, since no client has `jobs`"
        elif rule.restrictive:
            effect = "matches any value, since no client has that param"
        else:
            effect = "matches nothing, since no client of this service has that param"
        fix = ": give a client `jobs`" if name == JOB_PARAM else ": add it to a client's `jobs.params`"
        yield warning(rule, f"${{{name}}} in {quote(rule.text)} {effect}{nearest(name, declared) or fix}")


def _limited_clients(policy: Policy, users: dict[str, list[Client]]) -> dict[str, dict[str, Client]]:
    """By service. Its limits hold on its hosts for the clients of other services too."""
    limited: defaultdict[str, dict[str, Client]] = defaultdict(dict)
    for service in policy.services.values():
        clients = {client.name: client for client in users[service.name]}
        for entry in service.hosts if clients and (service.allow or service.ask) else ():
            for binding in policy.bindings(Host(entry.pattern)):
                if binding.entry.port == entry.port and (binding.service.rate or binding.service.max_upload):
                    limited[binding.service.name] |= clients
    return limited


def _shared_limits(service: Service, clients: list[Client]) -> Iterator[LintMessage]:
    lines: list[str] = []
    unbounded = []
    for client in clients:
        fix = list(_budget_lines(service, client, len(clients)))
        if fix:
            unbounded.append(client.name)
        if fix and len(unbounded) <= _MAX_SHOWN:
            lines += [f"  {quote(client.name)}:", *fix]
    if not unbounded:
        return
    limits = ["`rate`"] * bool(service.rate) + ["`max_upload`"] * bool(service.max_upload)
    more = f" and {len(unbounded) - _MAX_SHOWN:,} more" if len(unbounded) > _MAX_SHOWN else ""
    message = (
        f"the service {quote(service.name)} has one {' and '.join(limits)} for all, so one client or job can "
        f"use up the others' share: set a `budget` for {', '.join(unbounded[:_MAX_SHOWN])}{more}, such as"
    )
    yield LintMessage(service.file, service.line, message, details=("clients:", *lines))


def _budget_lines(service: Service, client: Client, clients: int) -> Iterator[str]:
    if clients > 1:
        per = (client.budget and client.budget.per) or "day"
        limits = _lacking(service, client.budget, _SECONDS[per], clients)
        if limits:
            yield f"    budget: {{{limits}, per: {per}}}"
    if client.jobs:
        limits = _lacking(service, client.jobs.budget, client.jobs.max_ttl, clients * _JOBS_AT_ONCE)
        if limits:
            yield f"    jobs: {{budget: {{{limits}}}}}"


def _lacking(service: Service, budget: Budget | None, seconds: float, sharers: int) -> str:
    """The limits that the budget needs, each as an even share of what the service takes in that time."""
    budget, rate = budget or Budget(), service.rate
    total = max(rate.count, int(rate.count * seconds / rate.seconds)) if rate else 1000
    share = min(max(1, total // sharers), 100_000_000)
    limits = []
    if rate and (budget.requests is None or budget.requests > max(1, total - 1)):
        limits.append(f"requests: {share}")
    if service.max_upload and budget.upload is None and budget.requests is None:
        limits.append(f"upload: {min(-(-share * service.max_upload // 10**6), 10**9)}MB")
    return ", ".join(limits)
