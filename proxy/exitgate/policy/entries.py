"""The entries of a service's `hosts`: which names, schemes and ports each one covers."""

import re
from typing import Literal, NamedTuple

from exitgate.policy.hosts import (
    DEFAULT_PORTS,
    MAX_NAME,
    BadHost,
    Host,
    Scheme,
    Target,
    address_of,
    normalise_host,
    split_authority,
)

_PLAIN = re.compile(r"(?:\*\.)?(?:[a-z0-9_-]{1,63}\.)*+[a-z]{1,63}")
"""An entry that is already normalised, as nearly all are."""


class HostEntry(NamedTuple):
    pattern: str
    """A normalised host, `*.` and a normalised name, or `*`."""
    named_scheme: Scheme | None = None
    named_port: int | None = None

    @property
    def scheme(self) -> Scheme:
        return self.named_scheme or "https"

    @property
    def port(self) -> int:
        return self.named_port or DEFAULT_PORTS[self.scheme]

    @property
    def host(self) -> Host | None:
        """The one host that this entry names, unless it is a wildcard."""
        return None if self.pattern[0] == "*" else Host(self.pattern)

    def serves(self, target: Target) -> bool:
        """Whether `allow` and `ask` hold there, given that the name matches."""
        return self.scheme == target.scheme and self.port == target.port

    def bars(self, target: Target) -> bool:
        """Whether `deny` holds there, given that the name matches. A raw tunnel can carry any scheme."""
        on_scheme = target.scheme == "tcp" or self.named_scheme in (None, "https", target.scheme)
        return on_scheme and self.named_port in (None, target.port)

    def __str__(self) -> str:
        authority = Target(self.scheme, Host(self.pattern), self.port).authority
        return f"http://{authority}" if self.scheme == "http" else authority


def parse_entry(text: str) -> HostEntry:
    if _PLAIN.fullmatch(text) and len(text) <= MAX_NAME:
        return HostEntry(text)
    prefix, found, rest = text.strip().rpartition("://")
    scheme = _scheme(prefix.lower()) if found else None
    authority, _, path = rest.partition("/")
    if path and "@" not in rest:
        raise BadHost("a host entry has no path or address range: paths go in `allow`, ranges in `private`")
    if "," in authority or " " in authority:
        raise BadHost("one entry names one host: write several as a list, [a.example, b.example]")
    name, port = split_authority(rest if path else authority)
    return HostEntry(_pattern(name), scheme, port)


def patterns_of(host: Host) -> list[str]:
    """Every pattern that matches the host, the most specific first."""
    patterns: list[str] = [host]
    dot = host.find(".")
    while dot >= 0:
        patterns.append("*" + host[dot:])
        dot = host.find(".", dot + 1)
    patterns.append("*")
    return patterns


def _scheme(text: str) -> Literal["http", "https"]:
    if text == "http":
        return "http"
    if text == "https":
        return "https"
    raise BadHost(
        "the scheme must be http:// or https://; a WebSocket uses those too, and raw TCP takes `tcp: true`"
    )


def _pattern(name: str) -> str:
    if name == "*":
        return name
    below = name.removeprefix("*.")
    if "*" in below or name.startswith("."):
        raise BadHost('a wildcard is "*" alone or a whole first label, as in "*.example.com"')
    host = normalise_host(below)
    if below == name:
        return host
    if address_of(host):
        raise BadHost("an IP address takes no wildcard")
    return f"*.{host}"
