"""Which addresses the gate may dial. Pure: no I/O.

An IPv6 address that carries IPv4 ones is judged as itself and as each of those, and the strictest answer
stands. The tables are spelled out because `ipaddress.is_global` changes between Python's patch releases
and counts multicast as global.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_network

from exitgate.policy.hosts import Network
from exitgate.policy.model import Route

type Address = IPv4Address | IPv6Address
type Listeners = Collection[tuple[Address, int]]

OWN_LISTENER = "one of the gate's own listeners, or its store"


def _table(kinds: dict[str, list[str]]) -> dict[Network, str]:
    return {ip_network(network): kind for kind, networks in kinds.items() for network in networks}


# No range, in `private` or in `hosts`, covers these.
_NAMED_SINGLY = _table(
    {
        "a cloud metadata address": [
            "169.254.169.254",  # nearly every cloud
            "fd00:ec2::/64",  # AWS: instance metadata, and pod identity on EKS
            "fd20:ce::254",  # Google Cloud
            "168.63.129.16",  # Azure's wire server, which lies in a public range
            "100.100.100.200",  # Alibaba
            "fd00:100::100:200",  # Alibaba
            "192.0.0.192",  # Oracle
            "fd00:c1::a9fe:a9fe",  # Oracle
            "fd00:a9fe:a9fe::1",  # Akamai
            "fd00:42::42",  # Scaleway
        ],
        "a link-local address": ["169.254.0.0/16", "fe80::/10"],
    }
)
_NOT_PUBLIC = _table(
    {
        "a loopback address": ["127.0.0.0/8", "::1"],
        "an address of this machine": ["0.0.0.0/8", "::"],
        "a private address": ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"],
        "a carrier-grade NAT address": ["100.64.0.0/10"],
        "a multicast address": ["224.0.0.0/4", "ff00::/8"],
        "a documentation address": [
            *("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"),
            *("2001:db8::/32", "3fff::/20"),
        ],
        "a reserved address": ["192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "240.0.0.0/4", "2001::/23"],
    }
)
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
_NAT64_LOCAL = IPv6Network("64:ff9b:1::/48")
_COMPATIBLE = IPv6Network("::/96")
_TRANSLATED = IPv6Network("::ffff:0:0:0/96")
_ISATAP_MARKS = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")


def refusal(address: Address, port: int, route: Route, own: Listeners) -> str | None:
    """None if the address may be dialled, else what it is: a phrase such as "a loopback address"."""
    address = plain(address)
    readings = [address, *_carried(address)]
    if any(_is_own(reading, port, own) for reading in readings):
        return OWN_LISTENER
    named = set(_named(route))
    if address in named:
        return None
    unnamed = [reading for reading in readings if reading not in named]
    for reading in unnamed:
        if kind := _named_singly(reading):
            return _phrase(kind, reading, address)
    if route.connect_to or _within(address, route.private):
        return None
    # A range opens its own addresses, and none that they lead to: a `deny` for those did not match.
    if route.in_range and not address.is_unspecified:
        unnamed.remove(address)
    for reading in unnamed:
        if (kind := _not_public(reading)) and not _within(reading, route.private):
            return _phrase(kind, reading, address)
    return None


def plain(address: Address) -> Address:
    """What a socket really dials: an IPv4-mapped address is the IPv4 one, and a zone is dropped."""
    if isinstance(address, IPv4Address):
        return address
    return address.ipv4_mapped or IPv6Address(address.packed)


@lru_cache(maxsize=1024)
def literal(host: str) -> Address | None:
    """The address that a host spells, or None for a name."""
    try:
        return plain(IPv6Address(host) if ":" in host else IPv4Address(host))
    except ValueError:
        return None


def _carried(address: Address) -> Iterator[IPv4Address]:
    if isinstance(address, IPv4Address) or address.is_loopback or address.is_unspecified:
        return
    raw = address.packed
    if _within(address, (_NAT64, _NAT64_LOCAL, _COMPATIBLE, _TRANSLATED)) or raw[8:12] in _ISATAP_MARKS:
        yield IPv4Address(raw[12:])
    if address in _NAT64_LOCAL:
        # The site picks a prefix of 48, 56, 64 or 96 bits, and the IPv4 address skips the ninth byte.
        rest = raw[:8] + raw[9:]
        yield from (IPv4Address(rest[start : start + 4]) for start in (6, 7, 8))
    if address.sixtofour:
        yield address.sixtofour
    if address.teredo:
        yield from address.teredo


def _is_own(address: Address, port: int, own: Listeners) -> bool:
    """A wildcard listener's other addresses cannot be known here: the caller adds those to `own`."""
    for listener in (plain(bound) for bound, bound_port in own if bound_port == port):
        # Dialling the unspecified address reaches this machine.
        if address == listener or address.is_unspecified or (listener.is_unspecified and address.is_loopback):
            return True
    return False


def _named(route: Route) -> Iterator[Address]:
    yield from (plain(network.network_address) for network in route.private if network.num_addresses == 1)
    if route.connect_to and (address := literal(route.connect_to[0])):
        yield address


@lru_cache(maxsize=1024)
def _named_singly(address: Address) -> str | None:
    return _kind(address, _NAMED_SINGLY)


@lru_cache(maxsize=1024)
def _not_public(address: Address) -> str | None:
    if kind := _kind(address, _NOT_PUBLIC):
        return kind
    if isinstance(address, IPv6Address) and not _within(address, (_GLOBAL_UNICAST, _NAT64)):
        return "a reserved address"
    return None


def _kind(address: Address, table: dict[Network, str]) -> str | None:
    return next((kind for network, kind in table.items() if address in network), None)


def _within(address: Address, networks: Iterable[Network]) -> bool:
    return any(address in network for network in networks)


def _phrase(kind: str, reading: Address, address: Address) -> str:
    return kind if reading == address else f"{kind} wrapped in IPv6"
