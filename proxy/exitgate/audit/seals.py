"""Ed25519 signatures on records, and the files that hold public keys.

A signature is its line's last member and covers every byte before it. Those include `prev`, so it vouches
for all of the chain up to there.
"""

import re
from base64 import b64decode, b64encode
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from exitgate.errors import UserError
from exitgate.state import State
from exitgate.terminal import escape_terminal

_CONTEXT = b"exitgate audit seal 1\n"
_SIGNED = re.compile(rb'(.*),"sig":"([A-Za-z0-9+/]{85}[AQgw]==)"\}', re.DOTALL)
_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----")


class Signer:
    def __init__(self, seed: bytes) -> None:
        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        self.key = _spell(self._private.public_key())
        """The public key, as records spell it."""

    def sign(self, line: bytes, context: bytes = _CONTEXT) -> bytes:
        """The line of a JSON object, with `sig` added."""
        body = line.removesuffix(b"}")
        return b'%b,"sig":"%b"}' % (body, b64encode(self._private.sign(context + body)))

    def publish(self, state: State) -> None:
        """Adds the public key to the state directory's. Earlier keys stay, since old logs need them."""
        pem = self._private.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        with state.locked():
            known = state.read(state.seal_public_path) or b""
            if pem not in known:
                state.write(state.seal_public_path, known + pem, 0o644)


def is_signed(line: bytes, key: str, context: bytes = _CONTEXT) -> bool:
    parts = _SIGNED.fullmatch(line)
    if not parts:
        return False
    try:
        public = Ed25519PublicKey.from_public_bytes(b64decode(key, validate=True))
        public.verify(b64decode(parts[2]), context + parts[1])
    except (InvalidSignature, ValueError):
        return False
    return True


def read_keys(path: Path) -> set[str]:
    """The public keys in a PEM file."""
    name = escape_terminal(str(path))
    try:
        with path.open("rb") as file:
            keys = [serialization.load_pem_public_key(pem) for pem in _PEM.findall(file.read(1 << 20))]
    except OSError as error:
        raise UserError(f"Cannot read the public key {name}: {error.strerror}.") from None
    except (ValueError, UnsupportedAlgorithm):
        keys = []
    found = {_spell(key) for key in keys if isinstance(key, Ed25519PublicKey)}
    if found:
        return found
    raise UserError(f"{name} holds no Ed25519 public key. It should be the seal.pub of a state directory.")


def keys_of(state: State) -> set[str]:
    """The keys that this directory's gates have sealed with. Nothing is made."""
    if state.seal_public_path.exists():
        return read_keys(state.seal_public_path)
    seed = state.existing_seal_key()
    return {Signer(seed).key} if seed else set()


def _spell(key: Ed25519PublicKey) -> str:
    return b64encode(key.public_bytes_raw()).decode()
