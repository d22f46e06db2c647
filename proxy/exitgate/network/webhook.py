"""Where `--notify` sends, and the key that signs it. No message quotes either: a URL may be secret."""

import base64
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from exitgate.errors import UserError
from exitgate.network.trust import system_roots
from exitgate.policy.hosts import Target, is_loopback, parse_authority

_SECRET = re.compile(rb"whsec_([A-Za-z0-9+/]{32,86})={0,2}")
"""From 24 to 64 bytes."""


@dataclass(frozen=True, slots=True)
class Webhook:
    target: Target = field(repr=False)
    path: str = field(repr=False)
    """With its query."""
    key: bytes = field(repr=False)
    tls: ssl.SSLContext


def load_webhook(url: str, secret_file: Path, ca: Path | None) -> Webhook:
    target, path = _parse_url(url.strip())
    if target.scheme == "http" and not is_loopback(target.host):
        raise UserError("--notify takes http:// only on loopback, since anyone on the way could read it.")
    return Webhook(target, path, _read_key(secret_file), _tls_context(ca))


def _parse_url(url: str) -> tuple[Target, str]:
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or "@" in parts.netloc or not re.fullmatch("[!-~]+", url):
            raise ValueError
        target = parse_authority(parts.netloc, "https" if parts.scheme == "https" else "http")
    except ValueError:
        raise UserError(
            "--notify must look like https://HOST[:PORT]/PATH, in ASCII, with no spaces, user or password."
        ) from None
    return target, (parts.path or "/") + (f"?{parts.query}" if parts.query else "")


def _read_key(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            found = _SECRET.fullmatch(opened.read(1000).strip())
    except OSError as error:
        # Its name is left out, in case the secret itself was given in its place.
        raise UserError(f"Cannot read --notify-secret-file: {error.strerror}.") from None
    if not found or len(found[1]) % 4 == 1:
        raise UserError(
            "--notify-secret-file must hold whsec_ and then 24 to 64 bytes in base64. "
            'Make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return base64.b64decode(found[1] + b"==")


def _tls_context(ca: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(system_roots())
    if ca:
        try:
            context.load_verify_locations(ca)
        except ssl.SSLError:
            raise UserError("--notify-ca holds no certificate in PEM.") from None
        except OSError as error:
            raise UserError(f"Cannot read --notify-ca: {error.strerror}.") from None
    return context
