"""One lease for each slow source of a policy. Secrets that name the same source share it."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from exitgate.credentials.sources import SourceGuard
from exitgate.policy.secrets import (
    EnvSource,
    FileSource,
    JobSource,
    SecretSpec,
    SlowSource,
    field_of,
    is_per_job,
    whole,
)

if TYPE_CHECKING:
    from exitgate.credentials.sources.lease import Lease


class Leases:
    def __init__(self, specs: Mapping[str, SecretSpec], earlier: "Leases | None", guard: SourceGuard) -> None:
        """Begins to fetch whatever `earlier` does not hold."""
        sharing: defaultdict[SlowSource, list[SecretSpec]] = defaultdict(list)
        for spec in specs.values():
            source = whole(spec.source)
            if not isinstance(source, EnvSource | FileSource | JobSource) and not is_per_job(source):
                sharing[source].append(spec)
        self.by_secret: dict[str, Lease] = {}
        self._all: dict[SlowSource, Lease] = {}
        for source, group in sharing.items():
            fields = frozenset(field_of(spec.source) for spec in group)
            lease = (earlier._all.get(source) if earlier else None) or _begin(source, fields, guard)
            lease.fields = fields
            self._all[source] = lease
            self.by_secret |= {spec.name: lease for spec in group}

    async def renew(self, names: Collection[str]) -> None:
        """Waits only for those that have expired."""
        leases = {self.by_secret[name] for name in names if name in self.by_secret}
        if leases:
            await renew(leases)


async def renew(leases: Collection["Lease"]) -> None:
    await _renew(leases)
    # One may have run out during the wait for another.
    await _renew([lease for lease in leases if lease.expired and not lease.failing])


async def _renew(leases: Collection["Lease"]) -> None:
    for lease in leases:
        lease.refresh_if_due()
    for lease in leases:
        if lease.expired:
            await lease.settle()


def _begin(source: SlowSource, fields: frozenset[str | None], guard: SourceGuard) -> "Lease":
    # Here, so that a policy with no slow source does not pay for the import.
    from exitgate.credentials.sources.lease import Lease

    return Lease(source, fields, guard)
