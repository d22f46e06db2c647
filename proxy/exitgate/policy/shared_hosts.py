"""What all the services of one host come to, worked out once for a policy.

A shared gate may have a service for each of a thousand clients on one host. A request should not pay for
those that can say nothing about it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from exitgate.policy.hosts import Target
from exitgate.policy.matching import bindings_for
from exitgate.policy.model import Client, HostBinding, Policy, Service
from exitgate.policy.secrets import SecretSpec


class HostSecrets(NamedTuple):
    """The secrets that a host may know, whichever clients they are for."""

    services: Sequence[Service]
    names: frozenset[str]
    in_head: Sequence[SecretSpec]
    """One for each way in which they go in a request's head, with no place in a body or a message."""
    injected_headers: tuple[str, ...]


class SharedHost:
    def __init__(self, named: list[HostBinding], specs: Mapping[str, SecretSpec]) -> None:
        self._named = named
        self._specs = specs
        self._restricting = {at for at, binding in enumerate(named) if _restricts(binding.service)}
        self._positions: defaultdict[str, list[int]] = defaultdict(list)
        for at, binding in enumerate(named):
            self._positions[binding.service.name].append(at)
        self._secrets: dict[tuple[str, int] | None, HostSecrets] = {}

    @classmethod
    def of(cls, policy: Policy, named: list[HostBinding]) -> "SharedHost":
        key = tuple(named)
        host = policy.shared_hosts.get(key)
        if not isinstance(host, cls):
            host = policy.shared_hosts[key] = cls(named, policy.secrets)
        return host

    def bearing_on(self, client: Client) -> list[HostBinding]:
        """The client's own bindings, and all that can restrict its HTTP requests, in the same order."""
        own = (at for name in self._positions.keys() & client.services for at in self._positions[name])
        return [self._named[at] for at in sorted(self._restricting.union(own))]

    def secrets(self, target: Target | None) -> HostSecrets:
        """Those of the services for this scheme and port. With no target, those of all."""
        key = (target.scheme, target.port) if target else None
        if key not in self._secrets:
            bindings = bindings_for(target, self._named) if target else self._named
            services = [binding.service for binding in bindings if binding.service.secrets]
            names = frozenset(name for service in services for name in service.secrets)
            specs = (self._specs[name].in_head_only() for name in sorted(names))
            ways = {(spec.places, spec.signing is not None): spec for spec in specs}
            headers = tuple(each.header for service in services for each in service.inject)
            self._secrets[key] = HostSecrets(services, names, list(ways.values()), headers)
        return self._secrets[key]


def _restricts(service: Service) -> bool:
    """Whether it has anything but secrets that holds for the requests of clients that do not have it."""
    has_limit = service.rate or service.scan or service.max_upload is not None
    return bool(service.deny or service.ask or service.capture or service.other_credentials or has_limit)
