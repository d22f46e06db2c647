"""The certificates that a sandbox is told to trust. Cheap to import, for the launcher's sake."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from exitgate.errors import StartError
from exitgate.state import State


@dataclass(frozen=True, slots=True)
class CaContents:
    """The bytes of ca.pem and ca.key. None for a file that is absent."""

    pem: bytes | None
    key_pem: bytes | None = field(repr=False)


def read_ca(state: State) -> CaContents:
    return CaContents(state.read(state.ca_path), state.read(state.ca_key_path))


def pin_ca(state: State) -> CaContents:
    """The CA of this moment, for a gate that starts after its sandbox."""
    ensure_ca(state)
    return read_ca(state)


def ensure_ca(state: State) -> bytes:
    """The CA's public certificate as PEM, or two during a rotation. The CA is made if there is none."""
    pem = state.read(state.ca_path)
    if pem is None:
        from exitgate.network.certificates import make_ca

        pem = make_ca(state)
    check_ca(state, pem)
    return pem


def check_ca(state: State, pem: bytes) -> None:
    if b"PRIVATE KEY" in pem:
        raise StartError(
            f"{state.ca_path} holds a private key, and every sandbox can read that file. "
            f"Keep the key in {state.ca_key_path} only."
        )
    if b"-----BEGIN CERTIFICATE-----" not in pem:
        raise StartError(f"{state.ca_path} is damaged: it holds no certificate. {how_to_renew(state)}")


def how_to_renew(state: State) -> str:
    return (
        f"Run `exitgate ca replace --state {shlex.quote(str(state.directory))}` to get a new CA, "
        "then give the new ca.pem to any client that keeps a copy."
    )


def system_roots() -> Path:
    """The system's bundle of root certificates, or certifi's if the system has none."""
    import ssl

    paths = ssl.get_default_verify_paths()
    if paths.cafile:
        return Path(paths.cafile).absolute()
    # Falling back here would trust more roots than were asked for.
    if named := os.environ.get(paths.openssl_cafile_env):
        raise StartError(f"{paths.openssl_cafile_env} names {named}, which is not a file")

    import certifi

    return Path(certifi.where())
