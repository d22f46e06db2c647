"""The certificates that a sandbox is told to trust. Cheap to import, for the launcher's sake."""

import os
from pathlib import Path

from exitgate.errors import StartError
from exitgate.state import State


def ensure_ca(state: State) -> bytes:
    """The CA's public certificate as PEM. The CA is made if there is none."""
    pem = state.read(state.ca_path)
    if pem is None:
        from exitgate.network.certificates import make_ca

        pem = make_ca(state)
    if b"PRIVATE KEY" in pem:
        raise StartError(
            f"{state.ca_path} holds a private key, and every sandbox can read that file. "
            f"Keep the key in {state.ca_key_path} only."
        )
    if b"-----BEGIN CERTIFICATE-----" not in pem:
        raise StartError(f"{state.ca_path} is damaged: it holds no certificate. {how_to_renew(state)}")
    return pem


def how_to_renew(state: State) -> str:
    return (
        f"Delete {state.ca_path} and start exitgate again to get a new CA, "
        "then give the new file to any client that keeps a copy."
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
