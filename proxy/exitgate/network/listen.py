"""A gate's sockets, and binding the address that `--listen` names."""

import errno
import socket
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, ip_address
from pathlib import Path
from urllib.parse import urlsplit

from exitgate.errors import StartError, UserError


@dataclass(frozen=True, slots=True)
class GateSockets:
    """Where a gate listens."""

    proxy: Sequence[socket.socket]
    captured: Sequence[socket.socket] = ()
    """For clients that take the gate for the origin."""
    admin: socket.socket | None = None
    own: Sequence[tuple[str, int]] = ()
    """The listeners that the gate could dial, and must not. A sandbox's are in another network."""
    known_as: Sequence[str] = ()
    """The addresses that clients use, if those are not the sockets' own."""
    host_at: Callable[[tuple[str, int]], str | None] = lambda dialled: None
    """The host that a captured client means by the address and port that it dialled, if they tell."""
    stand_ins: IPv4Network | None = None
    """The addresses that a sandbox's resolver gives out."""
    published: Sequence[str] = ()
    """A sandbox's published ports, for the log."""
    control: socket.socket | None = None

    @property
    def control_port(self) -> int | None:
        return (
            self.control.getsockname()[1] if self.control and self.control.family != socket.AF_UNIX else None
        )

    def close(self) -> None:
        for sock in (*self.proxy, *self.captured, *filter(None, [self.admin, self.control])):
            sock.close()


def bind(address: str, *, private: bool = False) -> socket.socket:
    """`HOST:PORT`, `[IPV6]:PORT` or `unix:PATH`. A `private` Unix socket is for its owner alone."""
    try:
        if address.startswith("unix:"):
            return _bind_unix(Path(address.removeprefix("unix:")), private)
        host, _, port = address.rpartition(":")
        if not (host and port.isascii() and port.isdigit() and int(port) < 65536):
            raise UserError(f"{address!r} is not an address to listen on: write HOST:PORT or unix:PATH.")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        cause = (
            "another program is listening there"
            if error.errno == errno.EADDRINUSE
            else error.strerror or error
        )
        raise StartError(f"cannot listen on {address}: {cause}.") from None


def _bind_unix(path: Path, private: bool) -> socket.socket:
    if path.exists() and stat.S_ISSOCK(path.lstat().st_mode):
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:  # Left by a gate that was killed.
                path.unlink()
    elif path.exists():
        raise StartError(f"cannot listen on unix:{path}: it exists and is not a socket.")
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.bind(str(path))
        if private:  # Nobody can connect before it listens.
            path.chmod(0o600)
        sock.listen()
    except OSError:
        sock.close()
        raise
    return sock


def describe(sock: socket.socket) -> str:
    name = sock.getsockname()
    return f"unix:{name}" if sock.family == socket.AF_UNIX else format_address(name)


def format_address(address: tuple[str, int]) -> str:
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_local(sock: socket.socket) -> bool:
    return sock.family == socket.AF_UNIX or ip_address(sock.getsockname()[0]).is_loopback


def parse_proxy_url(text: str) -> str:
    url = text if "://" in text else f"http://{text}"
    try:
        parts = urlsplit(url)
        sound = parts.scheme == "http" and parts.hostname and parts.port and parts.path in ("", "/")
    except ValueError:
        sound = False
    if not sound or any(map(str.isspace, url)):
        raise ValueError("write it as http://HOST:PORT.")
    return url
