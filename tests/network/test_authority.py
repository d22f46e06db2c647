import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from exitgate.errors import StartError
from exitgate.network import authority as module
from exitgate.network import rotation
from exitgate.network.authority import CaExpired, CertificateAuthority
from exitgate.state import State


class Clock:
    def __init__(self):
        self.now = datetime.now(UTC)

    def __call__(self):
        return self.now


@pytest.fixture
def state(tmp_path):
    return State.open(tmp_path / "state")


def strict_handshake(state, leaf, name):
    chain = state.directory.parent / "leaf.pem"
    key = leaf.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    chain.write_bytes(leaf.certificate.public_bytes(Encoding.PEM) + key)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(chain)
    checking = ssl.create_default_context(cafile=state.ca_path)
    checking.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = checking.wrap_bio(down, up, server_hostname=name)
    for side in (client, serving.wrap_bio(up, down, server_side=True)):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()


@pytest.mark.parametrize(
    "host",
    ["api.test", "xn--bcher-kva.test", "a_b.test", ".".join(["a" * 61] * 4) + ".test", "127.0.0.1", "::1"],
)
def test_a_strict_client_accepts_a_leaf_for_its_host_alone(state, host):
    leaf = CertificateAuthority.open(state).leaf(host)
    strict_handshake(state, leaf, host)
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        strict_handshake(state, leaf, "other.test")


def test_the_ca_is_kept_private_and_signs_leaves_only(state, tmp_path):
    authority = CertificateAuthority.open(state)
    ca = authority.certificate
    assert CertificateAuthority.open(state).certificate == ca
    assert state.ca_path.read_bytes() == ca.public_bytes(Encoding.PEM)
    assert state.ca_key_path.stat().st_mode & 0o777 == 0o600
    assert ca.public_key().curve.name == "secp256r1"
    assert ca.extensions.get_extension_for_class(x509.BasicConstraints).value.path_length == 0
    assert ca.not_valid_before_utc < datetime.now(UTC) - timedelta(hours=1)
    assert authority.leaf("a.test").key.public_key() != ca.public_key()
    assert CertificateAuthority.open(State.open(tmp_path / "other")).certificate.subject != ca.subject


@pytest.mark.parametrize("days", [6.99, 8, -2])
def test_a_leaf_is_issued_again_when_the_clock_nears_either_of_its_ends(state, days):
    clock = Clock()
    authority = CertificateAuthority.open(state, clock)
    first = authority.leaf("a.test")
    clock.now += timedelta(hours=1)
    assert authority.leaf("a.test") is first
    clock.now += timedelta(days=days, hours=-1)
    fresh = authority.leaf("a.test").certificate
    assert fresh.not_valid_before_utc < clock.now < fresh.not_valid_after_utc - timedelta(days=1)


def test_an_expired_ca_says_how_to_mend_it_while_running_and_at_start(state):
    clock = Clock()
    authority = CertificateAuthority.open(state, clock)
    end = authority.certificate.not_valid_after_utc
    clock.now = end - timedelta(minutes=1)
    assert authority.leaf("a.test").certificate.not_valid_after_utc == end
    clock.now = end
    with pytest.raises(CaExpired, match=r"expired on .*exitgate ca replace"):
        authority.leaf("a.test")
    with pytest.raises(CaExpired):
        CertificateAuthority.open(state, clock)


def test_a_ca_from_the_future_points_at_the_clock(state):
    with pytest.raises(StartError, match="clock"):
        CertificateAuthority.open(state, lambda: datetime(2001, 1, 1, tzinfo=UTC))


def test_the_least_recently_used_leaf_makes_room(state, monkeypatch):
    monkeypatch.setattr(module, "MAX_LEAVES", 2)
    authority = CertificateAuthority.open(state)
    a, b, _, _ = (authority.leaf(host) for host in ("a.test", "b.test", "a.test", "c.test"))
    assert authority.leaf("a.test") is a
    assert authority.leaf("b.test") is not b


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("ca.pem", lambda path, other: path.write_bytes(b""), "damaged"),
        ("ca.pem", lambda path, other: path.write_bytes(path.read_bytes()[:200]), "damaged"),
        ("ca.key", lambda path, other: path.write_bytes(path.read_bytes()[:100]), "damaged"),
        ("ca.key", lambda path, other: path.unlink(), "missing"),
        ("ca.key", lambda path, other: other.ca_key_path.replace(path), "not the key of"),
    ],
)
def test_a_spoilt_ca_is_named_and_the_advice_mends_it(state, tmp_path, name, spoil, cause):
    other = State.open(tmp_path / "other")
    CertificateAuthority.open(other)
    CertificateAuthority.open(state)
    spoil(state.directory / name, other)
    with pytest.raises(StartError, match=rf"{cause}.*exitgate ca replace"):
        CertificateAuthority.open(state)
    rotation.replace(state)
    strict_handshake(state, CertificateAuthority.open(state).leaf("a.test"), "a.test")
