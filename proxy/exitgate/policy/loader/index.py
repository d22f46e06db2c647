"""The last step of loading: services by host pattern. One host entry has one route, in every service."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from ipaddress import ip_network
from types import MappingProxyType
from typing import NamedTuple

from exitgate.policy.agent import AgentSettings
from exitgate.policy.hosts import Host, address_of
from exitgate.policy.loader.problems import FilePosition, Problems
from exitgate.policy.model import Client, HostBinding, PolicyTest, Route, Service
from exitgate.policy.sandbox import SandboxSettings
from exitgate.policy.scan_patterns import ScanSettings
from exitgate.policy.secrets import SecretSpec
from exitgate.policy.wording import quote

type LocatedService = tuple[Service, FilePosition | str]


class PolicySections(NamedTuple):
    """What reading gives, before it is indexed into a Policy."""

    secrets: Sequence[SecretSpec] = ()
    services: Sequence[LocatedService] = ()
    clients: Sequence[Client] = ()
    tests: Sequence[PolicyTest] = ()
    shared: bool = False
    sandbox: SandboxSettings = SandboxSettings()
    agent: AgentSettings | None = None
    unused_sources: Sequence[SecretSpec] = ()
    defined_at: Mapping[str, str] = MappingProxyType({})
    scanning: ScanSettings = ScanSettings()


def build_index(services: Sequence[LocatedService], problems: Problems) -> dict[str, tuple[HostBinding, ...]]:
    by_pattern: defaultdict[str, list[HostBinding]] = defaultdict(list)
    for service, _ in sorted(services, key=lambda located: located[0].name):
        for entry in () if service.only_quiet else service.hosts:
            by_pattern[entry.pattern].append(HostBinding(entry, service.on_host(entry), service.route))
    where = {service.name: position for service, position in services}
    for pattern, bindings in by_pattern.items():
        if len(bindings) > 1:
            _lend_routes(bindings)
            _agree(bindings, where, problems)
        if "/" in pattern or address_of(Host(pattern)):
            _open_addresses(bindings)
    return {pattern: tuple(bindings) for pattern, bindings in by_pattern.items()}


def build_quiet_index(services: Sequence[LocatedService]) -> dict[str, list[HostBinding]]:
    by_pattern: dict[str, list[HostBinding]] = {}
    for service, _ in services:
        for entry in service.hosts if service.quiet else ():
            by_pattern.setdefault(entry.pattern, []).append(HostBinding(entry, service, Route()))
    return by_pattern


def _lend_routes(bindings: list[HostBinding]) -> None:
    """A profile cannot know how the user's network reaches a host, so the user's own services say."""
    routes = {(b.entry.port, b.entry.scheme): b.route for b in bindings if b.route != Route()}
    for binding in bindings:
        if binding.service.from_profile and binding.route == Route():
            binding.route = routes.get((binding.entry.port, binding.entry.scheme), binding.route)


def _agree(bindings: list[HostBinding], where: dict[str, FilePosition | str], problems: Problems) -> None:
    """Services that say how to reach one entry must agree. One that only adds `ask` rules takes theirs."""
    owners: dict[tuple[int, str], HostBinding] = {}
    on_port: dict[int, HostBinding] = {}
    for binding in sorted(filter(sets_route, bindings), key=lambda binding: binding.service.file is None):
        entry = binding.entry
        first = on_port.setdefault(entry.port, binding)
        if first.service.tcp == binding.service.tcp:
            first = owners.setdefault((entry.port, entry.scheme), binding)
        clash = _clash(first, binding)
        if clash:
            fix = "give both the same" if binding.service.file else "add the rule to that service instead"
            problems.add(
                where[binding.service.name],
                f"{quote(binding.service.name)} and the service {quote(first.service.name)} "
                f"({where[first.service.name]}) both allow {entry} but differ in {clash}: {fix}",
            )
    for binding in bindings:
        if binding.service.ask:
            binding.route = owners.get((binding.entry.port, binding.entry.scheme), binding).route


def sets_route(binding: HostBinding) -> bool:
    """Whether the service has a say in how its host entry is reached."""
    service = binding.service
    return bool(
        service.allow or (service.ask and (service.secrets or service.tcp or service.route != Route()))
    )


def _clash(one: HostBinding, other: HostBinding) -> str:
    keys = [
        k for k in ("connect_to", "ca_file", "private") if getattr(one.route, k) != getattr(other.route, k)
    ]
    return " and ".join(f"`{key}`" for key in keys + ["tcp"] * (one.service.tcp != other.service.tcp))


def _open_addresses(bindings: list[HostBinding]) -> None:
    """An entry that is an address or a range needs no `private`."""
    entry = bindings[0].entry
    network = ip_network(entry.pattern)
    for binding in bindings:
        # Naming an address only to deny it must not open it, not even to report-only.
        if not (binding.service.allow or binding.service.ask):
            continue
        if entry.network:
            # Not in `private`, where a range of one address could open a metadata address.
            binding.route = replace(binding.route, in_range=True)
        elif network not in binding.route.private:
            binding.route = replace(binding.route, private=(*binding.route.private, network))
