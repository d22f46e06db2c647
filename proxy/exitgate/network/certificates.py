"""What the gate's certificates hold. They pass OpenSSL's strict checks, which Python 3.13 turns on."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from exitgate.policy.hosts import Host
from exitgate.state import State

CA_LIFE = timedelta(days=3650)
LEAF_LIFE = timedelta(days=7)
CLOCK_SKEW = timedelta(days=1)
_MAX_COMMON_NAME = 64

type Key = ec.EllipticCurvePrivateKey


@dataclass(frozen=True, slots=True)
class Leaf:
    certificate: x509.Certificate
    key: Key = field(repr=False)


@dataclass(frozen=True, slots=True)
class Ca:
    certificate: x509.Certificate
    key: Key = field(repr=False)


def new_ca(now: datetime) -> Ca:
    key = ec.generate_private_key(ec.SECP256R1())
    return Ca(_self_signed(key, now), key)


def certificates_pem(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def keys_pem(cas: Iterable[Ca]) -> bytes:
    return b"".join(ca.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) for ca in cas)


def make_ca(state: State) -> bytes:
    """Stores a new CA, unless another process just has, and returns the stored certificate."""
    with state.locked():
        if (pem := state.read(state.ca_path)) is not None:
            return pem
        ca = new_ca(datetime.now(UTC))
        pem = certificates_pem([ca.certificate])
        # The certificate goes last: until it is there nobody trusts the key, and a later run starts over.
        state.write(state.ca_key_path, keys_pem([ca]))
        state.write(state.ca_path, pem, 0o644)
        return pem


def make_leaf(host: Host, ca: x509.Certificate, ca_key: Key, now: datetime) -> Leaf:
    key = ec.generate_private_key(ec.SECP256R1())
    ca_id = ca.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    certificate = (
        _draft(key, now, min(now + LEAF_LIFE, ca.not_valid_after_utc))
        .subject_name(_name(host if len(host) <= _MAX_COMMON_NAME else "long name"))
        .issuer_name(ca.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(ca=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(ca_id), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    return Leaf(certificate, key)


def _self_signed(key: Key, now: datetime) -> x509.Certificate:
    # Trust stores find an issuer by name, so two CAs in one store must not share theirs.
    name = _name(f"exitgate CA {os.urandom(8).hex()}")
    return (
        _draft(key, now, now + CA_LIFE)
        .subject_name(name)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(ca=True), critical=True)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )


def _draft(key: Key, now: datetime, until: datetime) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(until)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, "exitgate"),
            x509.NameAttribute(NameOID.COMMON_NAME, common_name),
        ]
    )


def _alternative_name(host: Host) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _usage(*, ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=ca,
        crl_sign=ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
