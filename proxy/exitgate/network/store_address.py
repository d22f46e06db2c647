"""Where the store that replicas share is: `--store` and its two companions."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from exitgate.errors import UserError
from exitgate.policy.hosts import Host, parse_authority

_URL = re.compile(r"(rediss?)://(?:([^/@]*)@)?([^/?#@]+)(?:/([0-9]{0,5}))?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class StoreAddress:
    host: Host
    port: int
    database: int
    tls: bool
    user: str | None
    password_file: Path | None
    ca_file: Path | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"redis{'s' * self.tls}://{host}:{self.port}/{self.database}"


def parse_store(url: str | None, password_file: Path | None, ca_file: Path | None) -> StoreAddress | None:
    """Raises UserError, which does not quote the URL: it may hold a password."""
    if url is None:
        if password_file or ca_file:
            raise UserError("--store-password-file and --store-ca go with --store, which is missing.")
        return None
    parts = _URL.fullmatch(url.strip())
    try:
        if parts is None:
            raise ValueError
        scheme, user, authority, database = parts.groups("")
        has_port = re.search(r":[0-9]+\Z", authority)
        target = parse_authority(authority if has_port else f"{authority}:6379", "tcp")
    except ValueError:
        raise UserError(
            "Write --store as redis://[USER@]HOST[:PORT][/DATABASE], or rediss:// for TLS."
        ) from None
    if ":" in user:
        raise UserError("Other users can read a command line. Move the password to --store-password-file.")
    if user and not password_file:
        raise UserError("--store names a user, whose password must be in --store-password-file.")
    tls = scheme.lower() == "rediss"
    if ca_file and not tls:
        raise UserError("--store-ca is for TLS. Write rediss:// in --store.")
    return StoreAddress(
        target.host, target.port, int(database or 0), tls, unquote(user) or None, password_file, ca_file
    )
