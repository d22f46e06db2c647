"""From files, or a mapping, and `--allow` to a Policy. Loading reads no secret and uses no network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

from exitgate import collector
from exitgate.policy.host_index import RangesAndPartials
from exitgate.policy.hosts import BadHost, Host, HostEntry, is_loopback, parse_entry
from exitgate.policy.loader.files import PolicyFiles, PolicyText, Role, expand
from exitgate.policy.loader.index import PolicySections, build_index, build_quiet_index
from exitgate.policy.loader.presence import IsThere, with_present_secrets
from exitgate.policy.loader.problems import PolicyError, Problem, Problems
from exitgate.policy.model import Policy, Route, Service
from exitgate.policy.rules import Rule

__all__ = [
    "ALLOW_SERVICE",
    "PolicyError",
    "PolicyText",
    "ceiling_loader",
    "dump_policy",
    "load_policy",
    "under",
]

ALLOW_SERVICE = "--allow"
"""No service in a file can have this name."""


@collector.paused()
def load_policy(
    source: Path | PolicyText | Mapping[str, Any] | None,
    allow: Sequence[str] = (),
    route: Route | None = None,
    *,
    profile: Path | None = None,
    is_there: IsThere | None = None,
    role: Role = "alone",
) -> Policy:
    """Raises PolicyError with every problem that was found. `route` is that of the hosts in `allow`.

    An agent's `profile` is added to the policy. Without `is_there`, each secret has its first source.
    """
    if isinstance(source, Mapping):
        source = dump_policy(source)
    problems = Problems()
    files = PolicyFiles(problems)
    try:
        nothing = source is None and profile is None
        parts = PolicySections() if nothing else _read(source, profile, files, problems, role)
        parts = with_present_secrets(parts, is_there) if is_there else parts
        file = expand(source).absolute() if isinstance(source, Path) else None
        return _assemble(parts, allow, route or Route(), files, problems, file=file, profile=profile)
    except PolicyError as error:
        shown = _without_others_text(error, source) if role == "team" else error
        shown.files = tuple(files.named)
        raise shown from None


def ceiling_loader(file: Path | None) -> Callable[[], Policy] | None:
    """For `--within`. The path is made absolute, since the working directory may change before a reload."""
    return None if file is None else partial(load_policy, expand(file).absolute(), role="ceiling")


def under(policy: Policy, load_ceiling: Callable[[], Policy] | None) -> Policy:
    """The policy within its ceiling, if it has one. Raises PolicyError if it does not fit."""
    if load_ceiling is None:
        return policy
    from exitgate.policy.loader.ceiling import within

    return within(policy, load_ceiling())


def _without_others_text(error: PolicyError, source: Path | PolicyText | None) -> PolicyError:
    """An error quotes its line, so a team could read the gate's keys by naming them in `include`."""
    if not isinstance(source, Path):
        return error
    main = expand(source).resolve()

    def shown(problem: Problem) -> Problem:
        if isinstance(problem.where, str):
            return problem
        file = problem.where.source.path.resolve()
        if file == main or (file.is_relative_to(main.parent) and file.suffix in (".yaml", ".yml")):
            return problem
        return Problem(
            str(problem.where), "this is not valid. To see why, run `exitgate check` with no --within"
        )

    problems = tuple(map(shown, error.problems))
    return error if problems == error.problems else PolicyError(problems)


def dump_policy(mapping: Mapping[str, Any]) -> PolicyText:
    """A snapshot of the mapping, whose relative paths start at the present working directory.

    Raises PolicyError if it is not plain data. Whether it is a valid policy shows when it is loaded.
    """
    from exitgate.policy.loader.mapping import to_yaml

    return PolicyText(to_yaml(mapping), Path.cwd())


def _read(
    source: Path | PolicyText | None, profile: Path | None, files: PolicyFiles, problems: Problems, role: Role
) -> PolicySections:
    # Here, so that `--allow` alone does not pay for importing PyYAML.
    from exitgate.policy.loader.reader import PolicyReader

    return PolicyReader(files, problems).read(source, profile, role)


def _assemble(
    parts: PolicySections,
    allow: Sequence[str],
    route: Route,
    files: PolicyFiles,
    problems: Problems,
    *,
    file: Path | None,
    profile: Path | None,
) -> Policy:
    services, clients = parts.services, parts.clients
    if allow:
        service = _allow_service(allow, route, problems)
        services = [*services, (service, ALLOW_SERVICE)]
        clients = [replace(client, services=client.services | {ALLOW_SERVICE}) for client in clients]
        words = sorted(map(str, (*service.hosts, *route.private)))
        files.digest.update(" ".join([ALLOW_SERVICE, *words]).encode())
    index = build_index(services, problems)
    problems.raise_any()
    entries = [entry for service, _ in services for entry in service.hosts]
    served = [entry for service, _ in services if not service.only_quiet for entry in service.hosts]
    loopback = {pattern for pattern in index if "/" not in pattern and is_loopback(Host(pattern))}
    return Policy(
        secrets=MappingProxyType({spec.name: spec for spec in parts.secrets}),
        unused_sources=tuple(parts.unused_sources),
        services=MappingProxyType({service.name: service for service, _ in services}),
        clients=MappingProxyType({client.name: client for client in clients}),
        shared=parts.shared,
        uses_store=any(client.jobs or client.budget for client in clients),
        scanning=parts.scanning,
        sandbox=parts.sandbox,
        agent=parts.agent,
        file=file,
        profile=profile,
        hash=files.digest.hexdigest(),
        files=tuple(files.named),
        ports=frozenset(entry.port for entry in served),
        loopback_targets=frozenset((Host(e.pattern), e.port) for e in served if e.pattern in loopback),
        tests=tuple(parts.tests),
        defined_at=parts.defined_at,
        prices=parts.prices,
        flaws=tuple(map(str, problems.flaws)),
        index=MappingProxyType(index),
        ranges_and_partials=RangesAndPartials(e for e in entries if e.host is None) or None,
        quiet_index=MappingProxyType(build_quiet_index(services)),
    )


def _allow_service(allow: Sequence[str], route: Route, problems: Problems) -> Service:
    hosts: dict[HostEntry, None] = {}
    for text in allow:
        try:
            hosts[parse_entry(text)] = None
        except BadHost as error:
            problems.add(ALLOW_SERVICE, str(error))
    return Service(ALLOW_SERVICE, tuple(hosts), allow=(Rule("all", "allow", None, 0),), route=route)
