import pytest

from exitgate.credentials.keyring import Keyring
from exitgate.policy.secrets import EnvSource, SecretSpec


@pytest.fixture
def open_keyring(monkeypatch):
    """Takes NAME=(value, the spec's other fields)."""

    def open_(**secrets):
        for name, (value, _) in secrets.items():
            monkeypatch.setenv(name, value)
        specs = {name: SecretSpec(name, EnvSource(name), **rest) for name, (_, rest) in secrets.items()}
        return Keyring.open(specs, bytes(32))

    return open_
