"""Where the gate listens inside the sandbox's network, which has a loopback interface and nothing else.

Every name resolves to ADDRESS, so a client that ignores proxy variables still arrives at the gate.
127.0.0.1 stays the sandbox's own, except at ports where the policy itself names it.
"""

import errno
import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, ip_address
from itertools import count
from typing import Self

ADDRESS = IPv4Address("127.77.0.1")
MAX_CAPTURED = 128
# Above the ports that the kernel hands out, and far from those that development servers choose.
_FIRST_PROXY_PORT = 61977

type Endpoint = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Listeners:
    resolver: socket.socket
    proxy: socket.socket
    captured: Sequence[socket.socket]


@dataclass(frozen=True, slots=True)
class Capture:
    proxy_port: int
    endpoints: Sequence[Endpoint]
    left_out: int
    """How many of the policy's ports are past the limit, and so are served by way of the proxy alone."""

    @classmethod
    def plan(cls, ports: Iterable[int] = (), loopback: Iterable[tuple[str, int]] = ()) -> Self:
        own = sorted((_loopback_address(host), port) for host, port in loopback)
        named = [(str(ADDRESS), port) for port in sorted(ports)]
        wanted = list(dict.fromkeys([(str(ADDRESS), 80), (str(ADDRESS), 443), *own, *named]))
        taken = {port for _, port in wanted[:MAX_CAPTURED]}
        proxy_port = next(port for port in count(_FIRST_PROXY_PORT) if port not in taken)
        return cls(proxy_port, wanted[:MAX_CAPTURED], len(wanted[MAX_CAPTURED:]))

    @property
    def proxy_url(self) -> str:
        return f"http://{ADDRESS}:{self.proxy_port}"

    def bind(self) -> list[socket.socket]:
        """In the order of `Listeners`. To be called inside the sandbox's network namespace."""
        resolver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        resolver.bind((str(ADDRESS), 53))
        listeners = map(_listen, [(str(ADDRESS), self.proxy_port), *self.endpoints])
        return [resolver, *filter(None, listeners)]


def _loopback_address(host: str) -> str:
    try:
        address = ip_address(host)
    except ValueError:
        return "127.0.0.1"
    return str(getattr(address, "ipv4_mapped", None) or address)


def _listen(endpoint: Endpoint) -> socket.socket | None:
    family = socket.AF_INET6 if ":" in endpoint[0] else socket.AF_INET
    try:
        return socket.create_server(endpoint, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        if family == socket.AF_INET6 and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
            return None  # Without IPv6, no client can dial it either.
        raise
