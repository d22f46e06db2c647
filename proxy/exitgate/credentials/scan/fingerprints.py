"""Names for keys that do not give them away. The derivation is a stored format: logs and policies hold it."""

import hmac

from exitgate.credentials.scan.escapes import Unescaped
from exitgate.credentials.scan.kinds import known_keys_in


def fingerprint(key: bytes, value: bytes) -> str:
    """`key` is the state directory's, so nobody without it can test a guess at the value."""
    own_key = hmac.digest(key, b"exitgate fingerprint 1", "sha256")
    return hmac.digest(own_key, value, "sha256")[:8].hex()


def fingerprints_of(key: bytes, text: str) -> set[str]:
    """Those that a pasted value may have been found under, and those of the well-known keys in it."""
    whole = text.strip().encode(errors="surrogateescape")
    values = {whole, Unescaped(whole).text}
    values |= {value.strip(b"\"'") for value in values}
    values |= {found.value for found in known_keys_in(text)}
    return {fingerprint(key, value) for value in values if value}
