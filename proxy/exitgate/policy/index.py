"""Services by host pattern. One host entry has one route, whichever service lets a request through."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from ipaddress import ip_network

from exitgate.policy.entries import HostEntry
from exitgate.policy.hosts import address_of
from exitgate.policy.policy import Binding, Service
from exitgate.policy.problems import Problems, Spot, quote
from exitgate.policy.route import Route

type Located = tuple[Service, Spot | str]


def build_index(services: list[Located], problems: Problems) -> dict[str, tuple[Binding, ...]]:
    owners = _owners(services, problems)
    index: defaultdict[str, list[Binding]] = defaultdict(list)
    for service, _ in sorted(services, key=lambda located: located[0].name):
        for entry in service.hosts:
            route = service.route
            if service.allow or service.ask:
                owner, _ = owners.get((entry.pattern, entry.port, entry.scheme), (service, ""))
                route = _with_literal(owner.route, entry)
            index[entry.pattern].append(Binding(entry, service, route))
    return {pattern: tuple(bindings) for pattern, bindings in index.items()}


def _owners(services: Iterable[Located], problems: Problems) -> dict[tuple[str, int, str], Located]:
    """For each host entry, the first service that says how to reach it. The rest must agree."""
    owners: dict[tuple[str, int, str], Located] = {}
    on_port: dict[tuple[str, int], Located] = {}
    for located in services:
        service = located[0]
        # A service that only adds `ask` rules to a host need not repeat how the host is reached.
        if not (
            service.allow or (service.ask and (service.secrets or service.tcp or service.route != Route()))
        ):
            continue
        for entry in service.hosts:
            first = on_port.setdefault((entry.pattern, entry.port), located)
            if first[0].tcp == service.tcp:
                first = owners.setdefault((entry.pattern, entry.port, entry.scheme), located)
            if first is not located:
                _compare(first, located, entry, problems)
    return owners


def _compare(first: Located, second: Located, entry: HostEntry, problems: Problems) -> None:
    (one, spot), (other, where) = first, second
    keys = [
        k for k in ("connect_to", "ca_file", "private") if getattr(one.route, k) != getattr(other.route, k)
    ]
    if one.tcp != other.tcp:
        keys.append("tcp")
    if keys:
        mend = "give both the same" if other.file else "add the rule to that service instead"
        problems.add(
            where,
            f"{quote(other.name)} and the service {quote(one.name)} ({spot}) both allow {entry} "
            f"but differ in {' and '.join(f'`{key}`' for key in keys)}: {mend}",
        )


def _with_literal(route: Route, entry: HostEntry) -> Route:
    address = address_of(entry.host) if entry.host else None
    if address is None or ip_network(address) in route.private:
        return route
    return replace(route, private=(*route.private, ip_network(address)))
