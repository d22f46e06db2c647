"""The one place where host names are normalised. Matchers take only what comes out of here."""

from dataclasses import dataclass
from typing import Literal, NewType

Host = NewType("Host", str)
"""Lower case, punycode, no final dot; or an IP address in its canonical form, with no brackets."""

Scheme = Literal["http", "https", "tcp"]
DEFAULT_PORTS: dict[str, int] = {"http": 80, "https": 443}


@dataclass(frozen=True, slots=True)
class Target:
    """Where a request is bound."""

    scheme: Scheme
    host: Host
    port: int

    @property
    def authority(self) -> str:
        """As a Host header spells it: IPv6 in brackets, and no default port."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS.get(self.scheme) else f"{host}:{self.port}"
