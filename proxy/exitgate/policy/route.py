"""How the gate may reach a host."""

from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

from exitgate.policy.hosts import Host


@dataclass(frozen=True, slots=True)
class Route:
    connect_to: tuple[Host, int] | None = None
    ca_file: Path | None = None
    private: tuple[IPv4Network | IPv6Network, ...] = ()
    """Non-public addresses that may be dialled. A host entry that is an IP literal adds itself."""
    roots: frozenset[bytes] = field(default=frozenset(), repr=False, compare=False)
    """What `ca_file` held when the policy was loaded, in DER."""

    def still_reaches(self, earlier: "Route") -> bool:
        """Whether a connection made by the earlier route may go on. A CA's rotation begins by adding one."""
        return self == earlier and self.roots >= earlier.roots
