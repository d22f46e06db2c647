"""From files and `--allow` to a Policy. Loading reads no secret and uses no network."""

import gc
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType

from exitgate.policy.entries import HostEntry, parse_entry
from exitgate.policy.files import Files
from exitgate.policy.hosts import BadHost, Host, address_of
from exitgate.policy.index import Located, build_index
from exitgate.policy.policy import Policy, PolicyTest, Service
from exitgate.policy.problems import PolicyError, Problems
from exitgate.policy.route import Route
from exitgate.policy.rules import Rule
from exitgate.policy.secrets import SecretSpec

__all__ = ["ALLOW_SERVICE", "PolicyError", "load_policy"]

ALLOW_SERVICE = "--allow"
"""No service in a file can have this name."""


def load_policy(path: Path | None, allow: Sequence[str] = (), route: Route | None = None) -> Policy:
    """Raises PolicyError with every problem that was found. `route` is that of the hosts in `allow`."""
    # Nearly all that a load allocates stays alive: collecting meanwhile only adds a quarter to its time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _load(path, allow, route or Route())
    finally:
        if collecting:
            gc.enable()


def _load(path: Path | None, allow: Sequence[str], route: Route) -> Policy:
    problems = Problems()
    files = Files(problems)
    secrets: list[SecretSpec] = []
    services: list[Located] = []
    tests: list[PolicyTest] = []
    if path is not None:
        # Here, so that `--allow` alone does not pay for importing PyYAML.
        from exitgate.policy.read import Reader

        secrets, in_files, tests = Reader(files, problems).read(path)
        services += in_files
    if allow:
        service = _allow_service(allow, route, problems)
        services.append((service, ALLOW_SERVICE))
        words = sorted(map(str, (*service.hosts, *route.private)))
        files.digest.update(" ".join([ALLOW_SERVICE, *words]).encode())
    index = build_index(services, problems)
    problems.raise_any()
    entries = [entry for service, _ in services for entry in service.hosts]
    loopback = {pattern for pattern in index if _is_loopback(Host(pattern))}
    return Policy(
        secrets=MappingProxyType({spec.name: spec for spec in secrets}),
        services=MappingProxyType({service.name: service for service, _ in services}),
        hash=files.digest.hexdigest(),
        files=tuple(files.named),
        ports=frozenset(entry.port for entry in entries),
        loopback_targets=frozenset((Host(e.pattern), e.port) for e in entries if e.pattern in loopback),
        tests=tuple(tests),
        index=MappingProxyType(index),
    )


def _allow_service(allow: Sequence[str], route: Route, problems: Problems) -> Service:
    hosts: dict[HostEntry, None] = {}
    for text in allow:
        try:
            hosts[parse_entry(text)] = None
        except BadHost as error:
            problems.add(ALLOW_SERVICE, str(error))
    return Service(ALLOW_SERVICE, tuple(hosts), allow=(Rule("all", "allow", None, 0),), route=route)


def _is_loopback(host: Host) -> bool:
    return host == "localhost" or bool((address := address_of(host)) and address.is_loopback)
