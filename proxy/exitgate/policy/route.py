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
    roots: bytes = field(default=b"", repr=False)
    """What `ca_file` held when the policy was loaded, in DER."""
